# stint-preload.so, beside stint or the agent. It is linked with no libc, so that it loads on any.
stint_glob(PRELOAD_SOURCES src/preload/*.c src/format/coder.c src/format/event.c
  src/base/atomic_arm.c)
add_library(stint-preload MODULE ${PRELOAD_SOURCES})
set_target_properties(stint-preload PROPERTIES PREFIX "" C_STANDARD 99 C_VISIBILITY_PRESET hidden)
# Cancellation unwinds through its frames, and so does its own walk.
target_compile_options(stint-preload PRIVATE -O2 -fasynchronous-unwind-tables -fno-stack-protector
  -U_FORTIFY_SOURCE -fno-strict-aliasing -ffunction-sections -fdata-sections)
# mlockall() counts its code too, so what seldom runs is made small.
foreach(name area environment exec find heap_detours maps memory objects sandbox start system threads
    unwind_arm unwind_cfi unwind_cpus)
  set_source_files_properties("${PROJECT_SOURCE_DIR}/src/preload/${name}.c"
    PROPERTIES COMPILE_OPTIONS -Os)
endforeach()
# It imports nothing but through data relocations, and so has no PLT. Old loaders rely on how GNU ld
# lays out a PLT's relocations: glibc 2.5 on ARM wants them right after the others, and 2.13 on
# PowerPC wants them counted in DT_RELASZ. LLD does neither.
target_link_options(stint-preload PRIVATE -O2 -nostdlib -Wl,--gc-sections -Wl,--eh-frame-hdr)

if(CMAKE_C_COMPILER_ID STREQUAL "GNU")
  target_link_libraries(stint-preload PRIVATE gcc)
endif()
if(STINT_AGENT)
  target_link_options(stint-preload PRIVATE -s -Wl,-z,norelro)
endif()
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^mips")
  target_link_options(stint-preload PRIVATE -Wl,--hash-style=both)
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(ppc|powerpc)")
  target_compile_options(stint-preload PRIVATE -msecure-plt)
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(arm|mips)")
  add_custom_command(TARGET stint-preload POST_BUILD VERBATIM
    COMMAND "${CMAKE_COMMAND}" "-DLIBRARY=$<TARGET_FILE:stint-preload>"
      "-DCPU=${CMAKE_SYSTEM_PROCESSOR}" -P "${PROJECT_SOURCE_DIR}/src/preload/any_float_abi.cmake")
endif()
# Only the CPUs that glibc had before 2003 have two kinds of condition variable.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|i.86|ppc|powerpc|mips)")
  set(PRELOAD_VERSIONS "${PROJECT_SOURCE_DIR}/src/preload/versions.map")
  target_link_options(stint-preload PRIVATE "-Wl,--version-script=${PRELOAD_VERSIONS}")
  set_target_properties(stint-preload PROPERTIES LINK_DEPENDS "${PRELOAD_VERSIONS}")
endif()

if(NOT STINT_AGENT)
  add_dependencies(stint stint-preload)
  install(TARGETS stint-preload DESTINATION lib/stint)
  install(FILES "${PROJECT_SOURCE_DIR}/include/stint.h" TYPE INCLUDE)
endif()
