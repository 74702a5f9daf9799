# build/examples/video, the program that `make demo` records.
if(NOT STINT_AGENT)
  add_executable(video "${PROJECT_SOURCE_DIR}/examples/video.c")
  target_link_libraries(video PRIVATE Threads::Threads)
  target_compile_options(video PRIVATE -g)
  set_target_properties(video PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/examples")
endif()
