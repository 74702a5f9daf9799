# What keeps an agent that zig builds under 250 KB.
set(HERE "${CMAKE_CURRENT_LIST_DIR}")

# zig builds musl with the options of the link. Its RISC-V modules do not link with LTO.
set(SMALLER $<$<NOT:$<STREQUAL:${STINT_ARCH},riscv64>>:-flto> -fno-pic -fomit-frame-pointer
  -fno-stack-protector)
target_compile_options(stint-agent PRIVATE ${SMALLER})
target_link_options(stint-agent PRIVATE ${SMALLER} "-Wl,-T,${HERE}/trim.ld")

# What runs for every event or poll stays at -Os: -Oz makes calls even of 64-bit shifts. zig takes
# a plain -Oz for -Os.
set(HOT base/stack_image format/coder format/crc format/repeats recorder/stream recorder/proc
  recorder/tracepoints recorder/perf_ring recorder/source_perf ftrace/page ftrace/source_ftrace
  poll/accounting poll/census poll/counting poll/kernel_memory poll/pace poll/poller poll/readings
  poll/roster poll/sightings poll/threads)
list(JOIN HOT "|" HOT)
get_target_property(COLD stint-agent SOURCES)
list(FILTER COLD EXCLUDE REGEX "/(${HOT})\\.c$")
set_source_files_properties(${COLD} PROPERTIES COMPILE_FLAGS "-Xclang -Oz")

# These stand in for parts of the C library that do more than the agent needs.
stint_glob(STAND_INS cmake/toolchain/libc/*.c)
target_sources(stint-agent PRIVATE ${STAND_INS})
set_source_files_properties(${STAND_INS} PROPERTIES COMPILE_OPTIONS -fno-builtin)
# The code generator calls memcpy() too, after LTO.
set_source_files_properties("${HERE}/libc/copy.c" PROPERTIES COMPILE_FLAGS -fno-lto)

# With LTO the linker generates the code, but zig has no way to give it LLVM's options. It does
# pass the entry point on as it is, and there the linker expands the name of a file of options.
set(ENTRY _start)
set(LLVM_OPTIONS -inline-threshold=0 -inline-call-penalty=10 -disable-machine-licm
  -disable-constant-hoisting)
if(STINT_ARCH MATCHES "^ppc")
  # Merged into one, unused constants cannot be dropped.
  list(APPEND LLVM_OPTIONS -ppc-global-merge=false)
elseif(STINT_ARCH MATCHES "^mips")
  set(ENTRY __start)
  # Without this, a fourteenth of the code is empty delay slots.
  list(APPEND LLVM_OPTIONS -disable-mips-df-succbb-search=false)
endif()
list(JOIN LLVM_OPTIONS " -mllvm " LLVM_OPTIONS)
set(OPTIONS_FILE "${PROJECT_BINARY_DIR}/link-options")
file(GENERATE OUTPUT "${OPTIONS_FILE}" CONTENT "${ENTRY} -mllvm ${LLVM_OPTIONS}\n")
target_link_options(stint-agent PRIVATE "-Wl,-e,@${OPTIONS_FILE}")
set_target_properties(stint-agent PROPERTIES LINK_DEPENDS "${OPTIONS_FILE};${HERE}/trim.ld")
