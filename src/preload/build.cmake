# stint-preload.so, beside stint or the agent. It is linked with no libc, so that it loads on any.
stint_glob(PRELOAD_SOURCES src/preload/*.c src/format/coder.c src/format/event.c
  src/base/atomic_arm.c)
# mlockall() counts its code too, so what seldom runs is made small.
foreach(name area environment exec find heap_detours leaks maps memory objects sandbox
    shadow start system threads unwind_arm unwind_cfi unwind_cpus)
  set_source_files_properties("${PROJECT_SOURCE_DIR}/src/preload/${name}.c"
    PROPERTIES COMPILE_OPTIONS -Os)
endforeach()

# Builds LIBRARY.so from those sources, and from the files that match any further arguments.
function(stint_preload_library library)
  if(ARGN)
    stint_glob(more ${ARGN})
  endif()
  add_library(${library} MODULE ${PRELOAD_SOURCES} ${more})
  set_target_properties(${library} PROPERTIES PREFIX "" C_STANDARD 99 C_VISIBILITY_PRESET hidden)
  # Cancellation unwinds through its frames, and so does its own walk.
  target_compile_options(${library} PRIVATE -O2 -fasynchronous-unwind-tables -fno-stack-protector
    -U_FORTIFY_SOURCE -fno-strict-aliasing -ffunction-sections -fdata-sections)
  # It imports nothing but through data relocations, and so has no PLT. Old loaders rely on how GNU ld
  # lays out a PLT's relocations: glibc 2.5 on ARM wants them right after the others, and 2.13 on
  # PowerPC wants them counted in DT_RELASZ. LLD does neither.
  target_link_options(${library} PRIVATE -O2 -nostdlib -Wl,--gc-sections -Wl,--eh-frame-hdr)

  if(CMAKE_C_COMPILER_ID STREQUAL "GNU")
    target_link_libraries(${library} PRIVATE gcc)
  endif()
  if(STINT_AGENT)
    target_link_options(${library} PRIVATE -s -Wl,-z,norelro)
  endif()
  if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^mips")
    target_link_options(${library} PRIVATE -Wl,--hash-style=both)
  else()
    # Linux does not save the frame pointer for a system call there, so a sample of a wait lacks it.
    target_compile_options(${library} PRIVATE -fomit-frame-pointer)
  endif()
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(ppc|powerpc)")
    target_compile_options(${library} PRIVATE -msecure-plt)
  endif()
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(arm|mips)")
    add_custom_command(TARGET ${library} POST_BUILD VERBATIM
      COMMAND "${CMAKE_COMMAND}" "-DLIBRARY=$<TARGET_FILE:${library}>"
        "-DCPU=${CMAKE_SYSTEM_PROCESSOR}" -P "${PROJECT_SOURCE_DIR}/src/preload/any_float_abi.cmake")
  endif()
  # Only the CPUs that glibc had before 2003 have two kinds of condition variable.
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|i.86|ppc|powerpc|mips)")
    set(PRELOAD_VERSIONS "${PROJECT_SOURCE_DIR}/src/preload/versions.map")
    target_link_options(${library} PRIVATE "-Wl,--version-script=${PRELOAD_VERSIONS}")
    set_target_properties(${library} PROPERTIES LINK_DEPENDS "${PRELOAD_VERSIONS}")
  endif()

  if(NOT STINT_AGENT)
    add_dependencies(stint ${library})
    install(TARGETS ${library} DESTINATION lib/stint)
  endif()
endfunction()

stint_preload_library(stint-preload)

# The same with the hooks of calls and the patching of functions, loaded in its place. Those come
# between a function and its caller, and so must leave the floating-point registers alone.
stint_preload_library(stint-preload-calls src/preload/calls/*.[cS] src/base/names.c
  src/base/x86_encoding.c src/format/crc.c src/base/trace_plan.c)
target_compile_definitions(stint-preload-calls PRIVATE PRELOAD_CALLS)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|i.86|aarch64)")
  # zig puts its own list of the CPU's features after -mgeneral-regs-only.
  target_compile_options(stint-preload-calls PRIVATE
    $<IF:$<BOOL:${STINT_ZIG}>,-mno-implicit-float,-mgeneral-regs-only>)
endif()
set_source_files_properties("${PROJECT_SOURCE_DIR}/src/preload/calls/glue.S" PROPERTIES LANGUAGE C
  COMPILE_OPTIONS "-xassembler-with-cpp;-g0")

# The same with the checkers, loaded in its place. It exports memcpy() and its kin, and its own calls
# of those must still need no PLT.
stint_preload_library(stint-preload-checks src/preload/checks/*.c src/format/cache_shape.c)
target_compile_definitions(stint-preload-checks PRIVATE PRELOAD_CHECKS)
target_link_options(stint-preload-checks PRIVATE -Wl,-Bsymbolic)

if(NOT STINT_AGENT)
  install(FILES "${PROJECT_SOURCE_DIR}/include/stint.h" TYPE INCLUDE)
  # `stint cc` carries the source of the hooks.
  stint_glob(REBUILT_FILES src/preload/rebuilt/*.[ch])
  set_source_files_properties("${PROJECT_SOURCE_DIR}/src/cli/cmd_cc.c" PROPERTIES
    OBJECT_DEPENDS "${REBUILT_FILES}"
    COMPILE_DEFINITIONS REBUILT_FOLDER="${PROJECT_SOURCE_DIR}/src/preload/rebuilt")
endif()
