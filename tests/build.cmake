# build/tests/NAME for each cmocka program in unit/ and each helper in tools/; the target
# `test-programs` builds them all.
if(STINT_AGENT)
  return()
endif()

add_custom_target(test-programs)
pkg_check_modules(CMOCKA IMPORTED_TARGET cmocka)
stint_glob(TEST_SOURCES tests/unit/test_*.c tests/tools/*.c)
foreach(source IN LISTS TEST_SOURCES)
  get_filename_component(name "${source}" NAME_WE)
  add_executable(${name} EXCLUDE_FROM_ALL "${source}")
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
  target_link_libraries(${name} PRIVATE stint_host $<TARGET_NAME_IF_EXISTS:PkgConfig::CMOCKA>)
  add_dependencies(test-programs ${name})
endforeach()
