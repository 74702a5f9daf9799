if(STINT_AGENT)
  target_sources(stint-agent PRIVATE src/link/channel.c src/link/relay.c)
endif()
