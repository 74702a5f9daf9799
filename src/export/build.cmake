if(STINT_AGENT)
  return()
endif()

stint_table(exporter EXPORTER export ${HOST_SOURCES})

pkg_check_modules(PROTOBUF_C REQUIRED IMPORTED_TARGET libprotobuf-c)
find_program(PROTOC_C protoc-c REQUIRED)
foreach(schema perfetto pprof)
  set(made "${PROJECT_BINARY_DIR}/tables/${schema}.pb-c")
  add_custom_command(OUTPUT "${made}.c" "${made}.h"
    COMMAND "${PROTOC_C}" "--c_out=${PROJECT_BINARY_DIR}/tables" "-I${CMAKE_CURRENT_LIST_DIR}"
      "${schema}.proto"
    DEPENDS "${CMAKE_CURRENT_LIST_DIR}/${schema}.proto" VERBATIM)
  target_sources(stint_host PRIVATE "${made}.c" "${made}.h")
endforeach()
target_link_libraries(stint_host PUBLIC PkgConfig::PROTOBUF_C)
