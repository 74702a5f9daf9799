/* Mappings and stacks. */
#ifndef STINT_FORMAT_KINDS_STACKS_H
#define STINT_FORMAT_KINDS_STACKS_H

/* clang-format off */
#define KINDS_STACKS(K) \
    /* `tid` was running here. `weight` is the nanoseconds, or the events of `counter`, that the \
     * sample stands for. In this kind and the next, a raw `stack` of 0 means the STACK_COPY just \
     * before. */ \
    K(SAMPLE, sample, 32, STACKS, NONE, S(stack) U(weight) U(counter)) \
    /* `tid` is off the CPU, and waits here until it next runs. If only those waits are seen that \
     * are under way at some moments, period_ns is the time between the moments. */ \
    K(BLOCKED_AT, blocked_at, 33, STACKS, NONE, S(stack) U(period_ns)) \
    /* Defines stack `id` for the process of `tid`. Data: return addresses as varints, innermost \
     * first. */ \
    K(RAW_STACK, raw_stack, 34, SHARED, RAW, U(id) U(flags)) \
    /* The process of `tid` has code here, in place of whatever it had. Data: the file's build-id, \
     * then its path; none for code without a file. A file with no build-id has the CRC-32 of its \
     * first executable segment, less the file's first 64 bytes. */ \
    K(MAPPING, mapping, 35, SHARED, NONE, \
      U(start) U(length) U(offset) U(abi) U(build_id_size) U(code_crc) U(file_size) \
      U(modified_s) U(flags)) \
    /* Process `tid` has the mappings of parent_pid (a fork), or none if that is 0 (an exec). */ \
    K(NEW_SPACE, new_space, 36, SHARED, NONE, I(parent_pid)) \
    K(UNMAPPING, unmapping, 37, SHARED, NONE, U(start) U(length)) \
    /* Data: the ELF image that processes of `abi` map as "[vdso]". */ \
    K(VDSO, vdso, 38, SHARED, NONE, U(abi)) \
    /* Data: the name of the kernel's function at `start`. */ \
    K(KERNEL_SYMBOL, kernel_symbol, 39, SHARED, RAW, A(start) U(length)) \
    /* Data: as varints, each register whose bit is set in `registers`, then the addresses of the \
     * kernel's frames, innermost first; then the bytes of the stack from `address` up. A resolved \
     * trace keeps this only where a better copy of a file could unwind further. */ \
    K(STACK_COPY, stack_copy, 40, SHARED, NONE, \
      I(pid) U(abi) U(registers) U(kernel_frames) U(address)) \
    /* A STACK_COPY of `words` words, as its difference from the thread's last one, whose `serial` \
     * was one less; from zeros if `serial` is 0. The last three fields are exclusive ors. \
     * base/stack_image.h has the data's layout. */ \
    K(STACK_DELTA, stack_delta, 41, SHARED, RAW, \
      U(serial) I(address_change) U(words) U(kernel_frames) \
      I(pid_change) U(abi_change) U(registers_change))
/* clang-format on */

/* What triggered a sample. */
enum sample_counter {
    COUNTER_TIME,
    COUNTER_PAGE_FAULTS,
    COUNTER_MAJOR_FAULTS,
    COUNTER_CYCLES,
    COUNTER_INSTRUCTIONS,
    COUNTER_CACHE_MISSES,
    COUNTER_BRANCH_MISSES,
    COUNTER_COUNT,
};

/* In the order of the enum. */
#define COUNTER_NAMES \
    "time", "page-faults", "major-faults", "cycles", "instructions", "cache-misses", "branch-misses"

enum raw_stack_flag {
    RAW_STACK_CUT = 1 << 0,          /* the outermost frames are missing */
    RAW_STACK_STARTS_AT_PC = 1 << 1, /* the first address is a program counter */
};

enum mapping_flag {
    MAPPING_UNVERIFIED = 1 << 0, /* the file was gone or replaced before it could be identified */
};

/* An `abi` is ELF's e_machine, with these. */
enum abi_flag {
    ABI_64_BIT = 1 << 16,
    ABI_BIG_ENDIAN = 1 << 17,
};

/* Registers 0 to 31 have their DWARF numbers. */
enum copied_register {
    COPIED_PPC_LINK = 32,
    COPIED_ARM_STATUS = 32,
    COPIED_PC = 34,
    COPIED_REGISTERS,
};

#define KERNEL_FRAMES_MOST 64
#define STACK_COPY_MOST (256 * 1024) /* bytes */

#endif
