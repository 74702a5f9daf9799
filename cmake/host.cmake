# stint, and the library that it and the tests are linked from.
set(CMAKE_C_STANDARD 11)
if(NOT CMAKE_BUILD_TYPE)
  add_compile_options(-O2 -g)
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(LIBRARIES REQUIRED IMPORTED_TARGET
  glib-2.0 jansson libzstd zlib liblzma libbpf libdw libelf)
find_library(IBERTY iberty REQUIRED)
find_program(CLANG NAMES clang clang-14 REQUIRED)

set(BPF_OBJECT "${PROJECT_BINARY_DIR}/programs.bpf.o")
add_custom_command(OUTPUT "${BPF_OBJECT}"
  COMMAND "${CLANG}" -target bpf -mcpu=v3 -O2 -g -Wall -Wextra -Werror "-I${PROJECT_SOURCE_DIR}/src"
    -idirafter "/usr/include/${CMAKE_LIBRARY_ARCHITECTURE}"
    -c "${PROJECT_SOURCE_DIR}/src/recorder/switches/bpf/programs.bpf.c" -o "${BPF_OBJECT}"
  DEPENDS src/recorder/switches/bpf/programs.bpf.c src/recorder/switches/bpf/slots.h VERBATIM)
set_source_files_properties(src/recorder/switches/bpf/source_bpf.c PROPERTIES
  OBJECT_DEPENDS "${BPF_OBJECT}" COMPILE_DEFINITIONS BPF_OBJECT_PATH="${BPF_OBJECT}")

stint_glob_deep(HOST_SOURCES src/recorder/switches/bpf/*.c src/link/*.c src/text/*.c src/trace/*.c
  src/symbols/*.c src/stub/*.c src/resolve/*.c src/import/*.c src/analysis/*.c src/export/*.c
  src/view/*.c src/wording/*.c)
list(APPEND HOST_SOURCES ${TARGET_SOURCES})
list(FILTER HOST_SOURCES EXCLUDE REGEX "/format/crc\\.c$|\\.bpf\\.c$")
stint_glob(CLI_SOURCES src/cli/*.c)
stint_table(command COMMAND cmd ${CLI_SOURCES})
stint_table(route ROUTE route ${CLI_SOURCES})

add_library(stint_host STATIC ${HOST_SOURCES})
target_link_libraries(stint_host PUBLIC PkgConfig::LIBRARIES "${IBERTY}" Threads::Threads m
  ${CMAKE_DL_LIBS})
if(STINT_SANITIZE)
  set(SANITIZERS -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  target_compile_options(stint_host PUBLIC -O1 ${SANITIZERS})
  target_link_options(stint_host PUBLIC ${SANITIZERS})
endif()
if(STINT_FUZZ)
  # Clang takes a variable that only holds a lock until the end of its scope for unused.
  target_compile_options(stint_host PUBLIC -fsanitize=fuzzer-no-link -Wno-unused-variable)
  # Clang counts adding 0 to the null pointer of an empty array as an overflow. The sanitized tests,
  # which GCC builds, check for real ones.
  target_compile_options(stint_host PUBLIC -fno-sanitize=pointer-overflow)
endif()

add_executable(stint ${CLI_SOURCES})
target_link_libraries(stint PRIVATE stint_host)
install(TARGETS stint)

# For the linter, which also reads the agent's sources with this build's tables.
stint_glob(AGENT_SOURCES src/cli/agent/*.c)
stint_table(agent_command COMMAND cmd ${AGENT_SOURCES})
