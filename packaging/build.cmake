# What `cmake --install` adds to the program, and the .deb. Nothing installed names the prefix, so the
# tree can be moved.
if(STINT_AGENT)
  return()
endif()

set(MANUAL "${PROJECT_BINARY_DIR}/man")
install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY
  COMMAND \"${PROJECT_SOURCE_DIR}/tools/manual\" \"$<TARGET_FILE:stint>\" man \"${MANUAL}\")")
install(DIRECTORY "${MANUAL}/" DESTINATION share/man/man1)
install(FILES packaging/completion.bash DESTINATION share/bash-completion/completions RENAME stint)

configure_file(packaging/stint.pc.in stint.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/stint.pc" DESTINATION share/pkgconfig)

install(FILES README.md CHANGELOG.md DESTINATION share/doc/stint)
install(FILES LICENSE DESTINATION share/doc/stint RENAME copyright)
install(DIRECTORY docs DESTINATION share/doc/stint)
install(FILES examples/video.c DESTINATION share/stint/examples)
install(TARGETS video DESTINATION lib/stint/examples)

# Firmware is built with its own tools, so the probe is installed as source.
install(DIRECTORY src/probe src/format DESTINATION share/stint/firmware/src
  PATTERN build.cmake EXCLUDE PATTERN lint-flags EXCLUDE)
install(FILES include/stint.h DESTINATION share/stint/firmware/include)
install(DIRECTORY examples/firmware DESTINATION share/stint/firmware/examples
  PATTERN lint-flags EXCLUDE)
install(PROGRAMS tools/ecos-package DESTINATION share/stint/firmware/tools)

# Whichever agents `make agents` has built by the time of installing.
install(CODE "
  file(GLOB built RELATIVE \"${PROJECT_SOURCE_DIR}/build\"
    \"${PROJECT_SOURCE_DIR}/build/agents/*/stint-agent\" \"${PROJECT_SOURCE_DIR}/build/agents/*/*.so\")
  foreach(path IN LISTS built)
    get_filename_component(folder \"\${path}\" DIRECTORY)
    file(INSTALL \"${PROJECT_SOURCE_DIR}/build/\${path}\" USE_SOURCE_PERMISSIONS
      DESTINATION \"\${CMAKE_INSTALL_PREFIX}/lib/stint/\${folder}\")
  endforeach()")

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The stint authors")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "tracer and profiler for embedded and old systems")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
  "Shows which thread ran when, where the time went and why a deadline was missed,
with no kernel rebuild.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
# dpkg-shlibdeps would also want libraries for the CPUs of the agents.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libc6 (>= 2.36), libbpf1, libdeflate0, libdw1, libelf1, \
libglib2.0-0, libjansson4, liblzma5, libncursesw6, libprotobuf-c1, libzstd1, zlib1g")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "openssh-client, libdebuginfod1")
set(CPACK_PACKAGE_DIRECTORY "${PROJECT_BINARY_DIR}/dist")
include(CPack)
