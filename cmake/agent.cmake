# stint-agent: one small static file, in C99.
stint_glob(AGENT_SOURCES src/cli/agent/*.c)
stint_table(agent_command COMMAND cmd ${AGENT_SOURCES})
stint_table(source SOURCE source ${TARGET_SOURCES})

add_executable(stint-agent ${TARGET_SOURCES} ${AGENT_SOURCES} src/cli/command.c)
set_target_properties(stint-agent PROPERTIES C_STANDARD 99)
target_compile_options(stint-agent PRIVATE -Os -ffunction-sections -fdata-sections
  -fno-unwind-tables -fno-asynchronous-unwind-tables)
target_link_options(stint-agent PRIVATE -Os -static -s -Wl,--gc-sections)
if(STINT_ZIG)
  target_sources(stint-agent PRIVATE cmake/toolchain/ascii.c)
  # zig builds musl with the options of the link. Its RISC-V modules do not link with LTO.
  set(SMALL -Oz $<$<NOT:$<STREQUAL:${STINT_ARCH},riscv64>>:-flto> -fno-pic -fomit-frame-pointer
    -fno-stack-protector)
  target_compile_options(stint-agent PRIVATE ${SMALL})
  target_link_options(stint-agent PRIVATE ${SMALL} -fno-unwind-tables
    -fno-asynchronous-unwind-tables -ffunction-sections -fdata-sections
    "-Wl,-T,${PROJECT_SOURCE_DIR}/cmake/toolchain/trim.ld")
endif()

# What runs once for every event is not squeezed as hard: -Oz turns 64-bit shifts into calls.
set_source_files_properties(src/format/coder.c src/format/crc.c src/format/repeats.c
  src/recorder/stream.c src/recorder/ftrace/page.c src/recorder/ftrace/source_ftrace.c src/recorder/tracepoints.c
  src/recorder/perf_ring.c src/recorder/source_perf.c PROPERTIES COMPILE_OPTIONS -Os)
