cmake_minimum_required(VERSION 3.21)
project(stint VERSION 0.1.0 LANGUAGES C)

option(STINT_AGENT "Build only what runs on a board, with a cross toolchain" OFF)
option(STINT_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)
option(STINT_FUZZ "Build the fuzzers; needs clang and STINT_SANITIZE" OFF)
option(STINT_WERROR "Treat warnings as errors" OFF)

set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
include(GNUInstallDirs)
include(cmake/tables.cmake)

add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64 STINT_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wno-missing-field-initializers
  $<$<BOOL:${STINT_WERROR}>:-Werror>)
include_directories(src include "${PROJECT_BINARY_DIR}/tables")

# What both the host and the agent are built from.
stint_glob_deep(TARGET_SOURCES src/base/*.c src/format/*.c src/linux/*.c src/recorder/*.c)
list(FILTER TARGET_SOURCES EXCLUDE REGEX "/switches/bpf/")

if(STINT_AGENT)
  include(cmake/agent.cmake)
else()
  include(cmake/host.cmake)
endif()

# A folder that needs more than its sources compiled says so in a build.cmake of its own.
stint_glob(EXTRA_RULES src/*/build.cmake examples/build.cmake tests/build.cmake tests/*/build.cmake
  bench/build.cmake packaging/build.cmake)
foreach(rules IN LISTS EXTRA_RULES)
  include("${rules}")
endforeach()
