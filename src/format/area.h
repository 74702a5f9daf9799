/* The memory that the recorder shares with the preload library in every traced process.
 *
 * After the header come pages, which threads take from one pool. A thread writes its records into a
 * page (block.h), closes it when it is full, and takes another; half of one more page holds its
 * counts of lock operations. When it ends, both pass to the process's next new thread. The recorder
 * reads open pages too, and frees those that are closed or whose process is gone. So nothing waits
 * in a program's own memory, to be lost if it is killed.
 *
 * The layout is the same for 32-bit and 64-bit programs. Nobody holds a lock on it. */
#ifndef STINT_FORMAT_AREA_H
#define STINT_FORMAT_AREA_H

#include "format/block.h"
#include "format/cache_shape.h"

/* "DESCRIPTOR:PID:COOKIE:FILTERS", in decimal: the descriptor is inherited, and is also the
 * recorder's, which has that pid. FILTERS is area_filter_mark() for the seccomp filters that the
 * library is known to live with. preload/environment.c adds what one program tells the next. */
#define AREA_VARIABLE "STINT_AREA"

/* Room for /proc/PID/status, unless the process is in many hundreds of groups. */
#define AREA_STATUS_SIZE 4096

/* One more than the number of seccomp filters that the text of /proc/PID/status shows; 0 if it says
 * nothing of them, as before Linux 3.8. Before 5.9 it has only a mode, which counts as one. */
static inline uint32_t area_filter_mark(const char *status)
{
    uint32_t mark = 0;
    for (const char *at = status; *at; at++) {
        const char *key = "\nSeccomp";
        const char *value = at;
        for (; *key && *key == *value; key++)
            value++;
        if (*key)
            continue;
        const int is_mode = *value == ':';
        uint32_t number = 0;
        for (; *value && *value != '\n'; value++)
            number = *value >= '0' && *value <= '9' ? number * 10 + (uint32_t)(*value - '0') : 0;
        mark = 1 + (is_mode ? number != 0 : number);
    }
    return mark;
}

/* In ASAN_OPTIONS. Without it, a program built with AddressSanitizer would refuse to start. */
#define PRELOAD_SANITIZER_OPTION "verify_asan_link_order=0"

/* Changes with the layout. */
#define AREA_VERSION 4

#define AREA_PAGE_BYTES 4096
/* With so many, `struct area` is two pages long. */
#define AREA_MOST_PAGES 63488
#define AREA_NAMESPACE_SIZE 32

/* Why threads need not look for a page until the recorder has freed one. */
enum area_shortage {
    SHORTAGE_NONE,
    SHORTAGE_BELOW_LIMIT,
    SHORTAGE_TOTAL,
};

struct area {
    uint32_t cookie, version;
    uint32_t page_count; /* a multiple of 32 */
    uint32_t cycles;     /* the CYCLES_KIND of a counter that programs may time by; or 0 */
    uint32_t classes;    /* 0 once the recording has ended */
    uint32_t epoch;      /* the recorder raises it to have stacks defined again */
    uint32_t shortage;   /* enum area_shortage */
    uint32_t call_depth; /* this and call_least_ns are the limits on calls, each 0 for none */
    char pid_namespace[AREA_NAMESPACE_SIZE]; /* the recorder's, as /proc/self/ns/pid reads */
    char cache[CACHE_TEXT_SIZE];             /* what --cache said; or empty */
    uint32_t check_memory_mb;                /* the most shadow memory for each process */
    /* An inherited descriptor of the link /proc/thread-self, unfollowed; or 0. It reads as the
     * recorder's ids for whichever thread reads it, in any pid namespace. */
    uint32_t thread_link;
    uint32_t check_padding[14];

    /* What programs write starts a cache line of its own. */
    uint32_t sequence; /* the last given to a page */
    uint32_t lost, lost_classes;
    /* A thread that has filled a page takes the next from below this. It is the size of the buffer
     * plus the pages that are open, so idle threads take no room from busy ones. */
    uint32_t page_limit;
    uint64_t call_least_ns;
    uint32_t plan_offset, plan_bytes; /* where in the file trace_plan.h's items are */
    uint32_t padding[8];
    uint32_t taken[AREA_MOST_PAGES / 32]; /* a bit for each page */
};

/* The largest page that a kernel has, so that any run of pages can be mapped on its own. */
#define AREA_HEADER_BYTES 65536

enum page_use {
    PAGE_RECORDS,
    PAGE_COUNTS,
    /* A thread in another pid namespace, without `thread_link`, asks for the recorder's ids. */
    PAGE_QUESTION,
    /* Tells of a program that the process `pid` runs, so that one without the library is known. */
    PAGE_PROGRAM,
};

enum page_flag {
    PAGE_CLOSED = 1 << 0,
    PAGE_NEW_IMAGE = 1 << 1, /* the first of a process: earlier pages of this pid are done with */
    PAGE_FORKED = 1 << 2,    /* and the process is still a copy of its parent */
    PAGE_WATCHED = 1 << 3,   /* it has records that the recorder must see one by one */
};

enum program_news {
    PROGRAM_COMING,   /* by an exec that is about to be tried */
    PROGRAM_FAILED,   /* that exec has returned */
    PROGRAM_SPAWNED,  /* told by the parent, perhaps after the program has begun */
    PROGRAM_LEFT,     /* the library has stopped recording in it */
    PROGRAM_KEPT_OUT, /* or cannot begin to. Only its name is told: getpid() may be forbidden */
};

/* The start of a fact's key, before the name of a program that ran without the library; the value
 * says why. And the same as a line for the user. */
#define UNSEEN_FACT "unseen:"
#define UNSEEN_NOTICE \
    "%s ran without the preload library, so its locks, heap and calls were not seen: %s"

/* Why a program runs without the library. */
enum absence {
    ABSENCE_UNKNOWN,
    ABSENCE_STATIC,
    ABSENCE_OTHER_CPU,
    ABSENCE_NO_LIBRARY_FILE,
    ABSENCE_OPTED_OUT, /* its parent took LD_PRELOAD away, and left the rest */
    ABSENCE_NO_AREA,
    ABSENCE_FORBIDDEN, /* by its seccomp filter */
    ABSENCE_PRIVILEGED,
    ABSENCE_UNREAD_FILTER, /* it began under a seccomp filter that the library has not read */
    ABSENCE_COUNT,
};

/* How often a thread has taken a lock at one site. `count` only rises, also when the slot passes to
 * another lock. Whoever moves `reported` up to it, thread or recorder, reports the difference. */
struct lock_tally {
    uint64_t lock;
    uint64_t use; /* the site; above it, the enum lock_type and the first four of enum lock_flag */
    uint32_t count, reported;
};

#define TALLY_USE(site, type, flags) ((site) | (uint64_t)((type) | (flags) << 4) << 56)
#define TALLY_SITE(use) ((use) << 8 >> 8)
#define TALLY_TYPE(use) ((use) >> 56 & 15)

/* One thread's. */
struct lock_counts {
    uint64_t time; /* when a tally last changed its lock */
    int32_t tid;
    uint32_t clock; /* enum raw_clock */
    struct lock_tally tallies[BLOCK_SLOTS];
};

#define COUNTS_IN_PAGE 2
#define PAGE_RECORDS_BYTES (AREA_PAGE_BYTES - 48)

struct page {
    uint32_t sequence;  /* written last; 0 until the rest of this header is */
    uint8_t use, clock; /* enum page_use, enum raw_clock */
    uint16_t unused;
    uint32_t flags;
    uint32_t used;    /* bytes of records, or 1 when a question has been answered */
    int32_t tid, pid; /* of the thread that took it */
    int32_t last_tid; /* of the one that has it now */
    uint32_t padding;
    uint64_t time;      /* what the first record's time counts from */
    uint64_t last_time; /* of its last record; set as it is closed */
    union {
        uint8_t records[PAGE_RECORDS_BYTES];
        struct lock_counts counts[COUNTS_IN_PAGE];
        struct {
            char pid_namespace[AREA_NAMESPACE_SIZE];
            int32_t tid, pid;
        } question;
        struct {
            uint32_t news;    /* enum program_news */
            uint32_t absence; /* enum absence, if the library can already tell */
            char path[PAGE_RECORDS_BYTES - 8];
        } program;
    } as;
};

static inline struct page *area_page(struct area *area, uint32_t index)
{
    return (struct page *)((char *)area + AREA_HEADER_BYTES) + index;
}

#endif
