/* The memory that the recorder shares with the preload library in every traced process.
 *
 * After the header come pages, which threads take from one pool. A thread writes its records into a
 * page (block.h), closes it when it is full, and takes another; one more page holds its counts of
 * lock operations. The recorder reads open pages too, and frees those that are closed or whose
 * thread is gone. So nothing waits in a program's own memory, to be lost if it is killed.
 *
 * The layout is the same for 32-bit and 64-bit programs. Nobody holds a lock on it. */
#ifndef STINT_FORMAT_AREA_H
#define STINT_FORMAT_AREA_H

#include "format/block.h"

/* "DESCRIPTOR:PID:COOKIE", in decimal: the descriptor is inherited, and is also the
 * recorder's, which has that pid. */
#define AREA_VARIABLE "STINT_AREA"

/* Changes with the layout. */
#define AREA_VERSION 1

#define AREA_PAGE_BYTES 4096
#define AREA_MOST_PAGES 65536
#define AREA_NAMESPACE_SIZE 32

struct area {
    uint32_t cookie, version;
    uint32_t page_count; /* a multiple of 32 */
    uint32_t cycles;     /* the CYCLES_KIND of a counter that programs may time by; or 0 */
    uint32_t classes;    /* 0 once the recording has ended */
    uint32_t epoch;      /* the recorder raises it to have stacks defined again */
    uint32_t stalled;    /* a thread gave up waiting for a page, and none has been freed since */
    uint32_t unused;
    char pid_namespace[AREA_NAMESPACE_SIZE]; /* the recorder's, as /proc/self/ns/pid reads */

    /* What programs write starts a cache line of its own. */
    uint32_t sequence; /* the last given to a page */
    uint32_t lost, lost_classes;
    uint32_t padding[13];
    uint32_t taken[AREA_MOST_PAGES / 32]; /* a bit for each page */
};

#define AREA_HEADER_BYTES (3 * AREA_PAGE_BYTES)

enum page_use {
    PAGE_RECORDS,
    PAGE_COUNTS,
    /* A thread in another pid namespace asks for its ids in the recorder's. */
    PAGE_QUESTION,
};

enum page_flag {
    PAGE_CLOSED = 1 << 0,
    PAGE_ENDING = 1 << 1,    /* its thread is about to exit */
    PAGE_NEW_IMAGE = 1 << 2, /* the first of a program: earlier pages of this pid are done with */
    PAGE_WATCHED = 1 << 3,   /* it has records that the recorder must see one by one */
};

/* How often a thread has taken a lock at one site. `count` only rises, also when the slot passes to
 * another lock. Whoever moves `reported` up to it, thread or recorder, reports the difference. */
struct lock_tally {
    uint64_t lock, site;
    uint32_t count, reported;
    uint32_t type_and_flags; /* enum lock_type, and enum lock_flag from TALLY_FLAGS_SHIFT up */
    uint32_t page_sequence;  /* the page whose slot of the same number is filled with this */
};

#define TALLY_FLAGS_SHIFT 8
#define TALLY_TYPE(type_and_flags) ((type_and_flags) % (1 << TALLY_FLAGS_SHIFT))

#define PAGE_RECORDS_BYTES (AREA_PAGE_BYTES - 40)

struct page {
    uint32_t sequence;  /* written last; 0 until the rest of this header is */
    uint8_t use, clock; /* enum page_use, enum raw_clock */
    uint16_t unused;
    uint32_t flags;
    uint32_t used; /* bytes of records, or 1 when a question has been answered */
    int32_t tid, pid;
    /* What the first record's time counts from. For counts: when a slot last changed its lock. */
    uint64_t time;
    uint64_t last_time; /* of its last record; set as it is closed */
    union {
        uint8_t records[PAGE_RECORDS_BYTES];
        struct lock_tally tallies[BLOCK_SLOTS];
        struct {
            char pid_namespace[AREA_NAMESPACE_SIZE];
            int32_t tid, pid;
        } question;
    } as;
};

static inline struct page *area_page(struct area *area, uint32_t index)
{
    return (struct page *)((char *)area + AREA_HEADER_BYTES) + index;
}

#endif
