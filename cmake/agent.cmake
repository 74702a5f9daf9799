# stint-agent: one small static file, in C99.
stint_glob(AGENT_SOURCES src/cli/agent/*.c)
stint_table(agent_command COMMAND cmd ${AGENT_SOURCES})

add_executable(stint-agent ${TARGET_SOURCES} ${AGENT_SOURCES} src/cli/command.c src/link/channel.c
  src/link/relay.c src/link/sink.c)
set_target_properties(stint-agent PROPERTIES C_STANDARD 99)
target_compile_definitions(stint-agent PRIVATE STINT_AGENT)
set(SMALL -Os -ffunction-sections -fdata-sections -fno-unwind-tables
  -fno-asynchronous-unwind-tables)
target_compile_options(stint-agent PRIVATE ${SMALL})
target_link_options(stint-agent PRIVATE ${SMALL} -static -s -Wl,--gc-sections)

if(STINT_ZIG)
  # zig builds musl with the options of the link. Its RISC-V modules do not link with LTO.
  set(SMALLER $<$<NOT:$<STREQUAL:${STINT_ARCH},riscv64>>:-flto> -fno-pic -fomit-frame-pointer
    -fno-stack-protector)
  set(UNREAD_SECTIONS "${PROJECT_SOURCE_DIR}/cmake/toolchain/trim.ld")
  target_compile_options(stint-agent PRIVATE ${SMALLER})
  target_link_options(stint-agent PRIVATE ${SMALLER} "-Wl,-T,${UNREAD_SECTIONS}")
  set_target_properties(stint-agent PROPERTIES LINK_DEPENDS "${UNREAD_SECTIONS}")
endif()
