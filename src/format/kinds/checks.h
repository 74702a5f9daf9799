/* What the checkers in a program have found: races, bad accesses, lost blocks and cache misses. */
#ifndef STINT_FORMAT_KINDS_CHECKS_H
#define STINT_FORMAT_KINDS_CHECKS_H

/* clang-format off */
#define KINDS_CHECKS(K) \
    /* More of enum check_note are true of the process of `tid`. */ \
    K(CHECK_NOTE, check_note, 100, CHECKS, NONE, U(notes)) \
    /* A lock that was held at one access of the RACE that comes next from `tid`. It was taken at \
     * `site`. Data, once resolved: its variable. */ \
    K(RACE_LOCK, race_lock, 101, RACES, NONE, A(lock) P(site) U(type) U(is_earlier)) \
    /* An access of `tid` is not ordered with an earlier one. Each `how` is an ACCESS_HOW(). The \
     * address is in a heap `block`, or in the stack of stack_tid, if those are not 0. Data, once \
     * resolved: its variable. */ \
    K(RACE, race, 102, RACES, NONE, \
      A(address) S(stack) U(how) P(earlier_site) I(earlier_tid) U(earlier_how) \
      U(block) U(block_size) S(allocated_at) I(stack_tid)) \
    /* `address` is the first byte that is wrong, and `fault` an enum access_fault. Data: the C \
     * library's function that made the access, if one did. */ \
    K(BAD_ACCESS, bad_access, 103, ACCESSES, NONE, \
      A(address) U(fault) U(how) S(stack) U(block) U(block_size) S(allocated_at) S(freed_at)) \
    /* What `tid` has just read at this address was only copied, so that was no fault. */ \
    K(BAD_ACCESS_UNDONE, bad_access_undone, 104, ACCESSES, NONE, A(address)) \
    /* As its process exits, a block is not plainly reachable: `reach` is an enum block_reach. */ \
    K(BLOCK_LOST, block_lost, 105, HEAP, NONE, A(address) U(reach)) \
    /* There are no more of those: the process's other blocks are reachable. */ \
    K(BLOCKS_SEARCHED, blocks_searched, 106, HEAP, NONE, U(unused)) \
    /* One of the caches that the process simulates. `level` and `origin` are enums. */ \
    K(CACHE_SHAPE, cache_shape, 107, CACHE, NONE, \
      U(level) U(bytes) U(ways) U(line_bytes) U(origin)) \
    /* What `tid` has done at one place since the last such record. */ \
    K(CACHE_SITE, cache_site, 108, CACHE, NONE, \
      P(site) U(is_write) U(accesses) U(misses) U(last_misses) U(fetch_misses)) \
    /* The same, for the data in one enum data_place. Data: a variable's name. */ \
    K(CACHE_DATA, cache_data, 109, CACHE, NONE, \
      U(place) S(allocated_at) U(misses) U(last_misses)) \
    /* Data: three varints for each of many static addresses: its distance from the one before, or \
     * from `address`; its misses; and those in the last level. */ \
    K(CACHE_STATICS, cache_statics, 110, CACHE, RAW, A(address))
/* clang-format on */

enum check_note {
    CHECK_BEGAN = 1 << 0,   /* a new process or program */
    CHECK_REBUILT = 1 << 1, /* some of its code has the hooks of `stint cc` */
    CHECK_ENDED = 1 << 2,   /* it is exiting, and has reported all */
    CHECK_OUT_OF_MEMORY = 1 << 3,
    CHECK_TOO_MANY_THREADS = 1 << 4,
    CHECK_TOO_MANY_FINDINGS = 1 << 5,
    CHECK_OTHER_ALLOCATOR = 1 << 6, /* so its blocks have no guards */
    CHECK_BAD_CACHE = 1 << 7,       /* --cache was not understood */
};

enum access_flag {
    ACCESS_WRITES = 1 << 0,
    ACCESS_ATOMIC = 1 << 1,
    ACCESS_FREES = 1 << 2,
    ACCESS_NEARBY = 1 << 3,        /* its site may be that of an access to the bytes beside it */
    ACCESS_LOCKS_UNKNOWN = 1 << 4, /* it was too long ago to remember what was held */
    ACCESS_FOUND_LATE = 1 << 5,    /* only its traces were seen, at the record's time and stack */
};

/* A size of 0 is not known. */
#define ACCESS_HOW(size, flags) ((uint64_t)(size) << 8 | (flags))
#define ACCESS_SIZE(how) ((how) >> 8)
#define ACCESS_FLAGS(how) ((unsigned)(how)&0xff)

enum access_fault {
    ACCESS_OVERRUN,
    ACCESS_AFTER_FREE,
    ACCESS_UNINITIALISED,
    ACCESS_OVERLAP,
    ACCESS_FAULTS,
};

/* In Memcheck's terms. */
enum block_reach {
    REACH_UNKNOWN,
    REACH_LOST,
    REACH_INDIRECTLY_LOST, /* only lost blocks point to it */
    REACH_POSSIBLY_LOST,   /* there are pointers into it, but none to its start */
    REACH_REACHABLE,
    REACH_COUNT,
};

enum cache_level {
    CACHE_INSTRUCTIONS,
    CACHE_FIRST_DATA,
    CACHE_LAST,
    CACHE_LEVELS,
};

enum cache_origin {
    CACHE_GIVEN,
    CACHE_FOUND,   /* the target's kernel told of it, or named the CPU */
    CACHE_GUESSED, /* one that is usual in the CPU's family */
};

enum data_place {
    DATA_OTHER,
    DATA_STATIC,
    DATA_HEAP,
    DATA_STACK,
    DATA_PLACES,
};

#endif
