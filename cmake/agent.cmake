# stint-agent: one small static file, in C99.
stint_glob(AGENT_SOURCES src/cli/agent/*.c)
stint_table(agent_command COMMAND cmd ${AGENT_SOURCES})
stint_table(source SOURCE source ${TARGET_SOURCES})

add_executable(stint-agent ${TARGET_SOURCES} ${AGENT_SOURCES} src/cli/command.c)
set_target_properties(stint-agent PROPERTIES C_STANDARD 99)
target_compile_options(stint-agent PRIVATE -O2 -ffunction-sections -fdata-sections
  -fno-unwind-tables -fno-asynchronous-unwind-tables)
target_link_options(stint-agent PRIVATE -O2 -static -s -Wl,--gc-sections)
