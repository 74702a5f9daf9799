# build/fuzz/fuzz-NAME for each entry here; tools/fuzz builds and runs them. Other builds define the
# targets too, so that the linter knows their flags.
if(STINT_AGENT)
  return()
endif()

add_custom_target(fuzzers)
stint_glob(FUZZ_SOURCES tests/fuzz/*.c)
foreach(source IN LISTS FUZZ_SOURCES)
  get_filename_component(name "${source}" NAME_WE)
  add_executable(fuzz-${name} EXCLUDE_FROM_ALL "${source}")
  target_link_libraries(fuzz-${name} PRIVATE stint_host -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz-${name})
endforeach()
