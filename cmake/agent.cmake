# stint-agent: one small static file, in C99.
stint_glob(AGENT_SOURCES src/cli/agent/*.c)
stint_table(agent_command COMMAND cmd ${AGENT_SOURCES})

add_executable(stint-agent ${TARGET_SOURCES} ${AGENT_SOURCES} src/cli/command.c src/link/channel.c
  src/link/relay.c src/link/sink.c)
set_target_properties(stint-agent PROPERTIES C_STANDARD 99)
target_compile_definitions(stint-agent PRIVATE STINT_AGENT)
option(STINT_TRAPS "Have --trace-kernel and uprobes on PowerPC and MIPS too, for 11 KB more" OFF)
if(NOT STINT_TRAPS AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(ppc|powerpc|mips)")
  set_source_files_properties(src/recorder/doctor.c src/recorder/settings.c src/recorder/source.c
    src/recorder/switches/ftrace/source_ftrace.c PROPERTIES COMPILE_DEFINITIONS STINT_WITHOUT_TRAPS)
endif()
set(SMALL -Os -ffunction-sections -fdata-sections -fno-unwind-tables
  -fno-asynchronous-unwind-tables)
target_compile_options(stint-agent PRIVATE ${SMALL})
target_link_options(stint-agent PRIVATE ${SMALL} -static -s -Wl,--gc-sections)

if(STINT_ZIG)
  set(SMALLER -fno-pic -fomit-frame-pointer -fno-stack-protector)
  set(UNREAD_SECTIONS "${PROJECT_SOURCE_DIR}/cmake/toolchain/trim.ld")
  target_compile_options(stint-agent PRIVATE ${SMALLER})
  target_link_options(stint-agent PRIVATE ${SMALLER} "-Wl,-T,${UNREAD_SECTIONS}")
  # zig builds musl with the options of the link. With LTO, its RISC-V modules do not link, and on
  # PowerPC its unused tables are merged with ours and so kept.
  if(NOT STINT_ARCH STREQUAL riscv64)
    target_compile_options(stint-agent PRIVATE -flto)
  endif()
  if(NOT STINT_ARCH MATCHES "riscv64|ppc32")
    target_link_options(stint-agent PRIVATE -flto)
  endif()
  # What runs for every event or poll stays at -Os, since -Oz makes calls even of 64-bit shifts.
  # zig takes a plain -Oz for -Os.
  get_target_property(SELDOM_RUN stint-agent SOURCES)
  list(FILTER SELDOM_RUN EXCLUDE REGEX "/src/(format|linux|recorder/switches)/|/(ring|stream|stack_image)\\.c$")
  get_target_property(SET_UP stint-agent SOURCES)
  list(FILTER SET_UP INCLUDE REGEX "/(abilities|cache_shape|classes|control|cpus|file_identity|interrupts|kernel_layout|kernel_lookup|kernel_memory|pace|poller|priority|source_ftrace|source_perf|source_poll|time_namespace|tracefs)\\.c$")
  set_source_files_properties(${SELDOM_RUN} ${SET_UP} PROPERTIES COMPILE_FLAGS "-Xclang -Oz")
  set_target_properties(stint-agent PROPERTIES LINK_DEPENDS "${UNREAD_SECTIONS}")
endif()
