# stint-agent: one small static file, in C99.
stint_glob(AGENT_SOURCES src/cli/agent/*.c)
stint_table(agent_command COMMAND cmd ${AGENT_SOURCES})

add_executable(stint-agent ${TARGET_SOURCES} ${AGENT_SOURCES} src/cli/command.c src/link/channel.c
  src/link/relay.c)
set_target_properties(stint-agent PROPERTIES C_STANDARD 99)
target_compile_definitions(stint-agent PRIVATE STINT_AGENT)
set(SMALL -Os -ffunction-sections -fdata-sections -fno-unwind-tables
  -fno-asynchronous-unwind-tables)
target_compile_options(stint-agent PRIVATE ${SMALL})
target_link_options(stint-agent PRIVATE ${SMALL} -static -s -Wl,--gc-sections)

if(STINT_ZIG)
  include(cmake/toolchain/squeeze.cmake)
endif()
