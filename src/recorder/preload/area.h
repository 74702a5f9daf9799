/* The recorder's side of the memory that it shares with traced programs (format/area.h): making it,
 * and turning its pages into records. The programs can write anything there, so nothing read from
 * it is trusted. */
#ifndef STINT_RECORDER_PRELOAD_AREA_H
#define STINT_RECORDER_PRELOAD_AREA_H

#include "format/area.h"
#include "recorder/preload/absences.h"
#include "recorder/preload/library.h"
#include "recorder/preload/newcomers.h"
#include "recorder/preload/plan.h"

struct page_state {
    uint32_t sequence; /* 0 while the page is not known to be in use */
    uint32_t read_bytes;
    int32_t tid, pid;
    uint8_t clock;
    bool is_new_image;           /* and it has not been read yet */
    bool is_abandoned;           /* its process is gone */
    bool is_replaced;            /* by exec */
    struct block_reader *reader; /* if part of it has been read */
};

struct preload_area {
    struct recorder *recorder;
    struct area *shared;
    int fd;
    int thread_link; /* as in `shared`, which the programs can write to */
    size_t bytes;
    uint32_t page_count, pages_ever_used;
    uint32_t buffer_pages;  /* so many full ones may wait for the recorder */
    uint32_t unswept_pages; /* opened since it last looked for the dead */
    bool has_cycles;
    struct page_state *states;
    struct buffer fresh; /* the pages with news, during a drain */
    uint32_t lost;       /* how much of the programs' count has been reported */
    uint64_t shed_count;
    unsigned shed_classes;
    uint64_t drained_ns;
    uint64_t asked_ns; /* when a thread in another pid namespace last waited for its ids; or 0 */
    uint64_t first_sync_ns, first_sync_ticks;
    struct buffer plan;
    char *shared_plan;
    struct newcomers newcomers;
    struct absences absences;
};

/* Makes the area, and tells `program` where it is. */
bool preload_area_create(struct preload_area *area, struct recorder *recorder,
                         struct program *program, const struct preload_library *library,
                         struct error *error);
/* Programs that run on stop recording. */
void preload_area_free(struct preload_area *area);

/* What a drain does beyond reading records. */
enum drain_task {
    DRAIN_COUNTS = 1 << 0, /* report the counts of lock operations */
    DRAIN_DEAD = 1 << 1,   /* look for the processes that have ended */
};

/* Emits all that is new, and returns how many pages it has freed. */
uint32_t preload_area_drain(struct preload_area *area, unsigned tasks, uint64_t now_ns);

/* Emits how the programs' clock stands to the trace's, if they differ. */
void preload_area_sync(struct preload_area *area);

/* Fills in the recorder's ids for a thread in another pid namespace; 0 if it is not found. */
void preload_area_answer(struct page *page);

#endif
