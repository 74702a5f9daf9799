# Cross-compiles with `zig cc` against musl, for the row of cpus.txt that STINT_ARCH names.
# Sets STINT_ZIG, STINT_ZIG_TARGET and STINT_ZIG_CPU for rules that call zig themselves.
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES STINT_ARCH STINT_ZIG)

file(STRINGS "${CMAKE_CURRENT_LIST_DIR}/cpus.txt" row REGEX "^${STINT_ARCH} ")
if(NOT row)
  message(FATAL_ERROR "STINT_ARCH is '${STINT_ARCH}', which ${CMAKE_CURRENT_LIST_DIR}/cpus.txt does not list")
endif()
separate_arguments(row UNIX_COMMAND "${row}")
list(GET row 1 STINT_ZIG_TARGET)
list(GET row 2 STINT_ZIG_CPU)

find_program(STINT_ZIG zig REQUIRED
  PATHS "$ENV{XDG_CACHE_HOME}/stint/zig/bin" "$ENV{HOME}/.cache/stint/zig/bin")

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR "${STINT_ARCH}")
set(CMAKE_C_COMPILER "${STINT_ZIG}" cc -target "${STINT_ZIG_TARGET}" "-mcpu=${STINT_ZIG_CPU}")
set(CMAKE_C_ARCHIVE_CREATE "\"${STINT_ZIG}\" ar qcs <TARGET> <OBJECTS>")
set(CMAKE_C_ARCHIVE_FINISH "")

# CMake's trial programs are only compiled. To link them, zig would first build a debug musl for
# the CPU, and on ARMv5 it would then miss atomics that an optimised link never needs.
set(CMAKE_C_COMPILER_ID_FLAGS_ALWAYS -c)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
