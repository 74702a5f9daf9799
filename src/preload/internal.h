/* What the files of the library's core share among themselves. */
#ifndef STINT_PRELOAD_INTERNAL_H
#define STINT_PRELOAD_INTERNAL_H

#include "preload/preload.h"

#include <link.h>

#pragma GCC visibility push(hidden)

/* system.c */

void *system_map_shared(int fd, size_t size);
void system_pause(void); /* for SYSTEM_PAUSE_US */
#define SYSTEM_PAUSE_US 250
/* For a wait for the recorder. `*until_ns` starts as 0. */
bool system_is_out_of_patience(uint64_t *until_ns);
bool system_can_read(uintptr_t address);
void system_find_clock(void);

/* start.c */

/* False if the recorder is dead, or in another pid namespace. */
bool start_sees_recorder(void);

/* find.c */

/* Like preload_find(), but also in what was loaded before this library, such as the vDSO. */
void *find_anywhere(const char *name);

/* pages.c */

/* A page with its header filled in, for page_publish(); or NULL. */
struct page *page_take(const struct preload_thread *thread, enum page_use use);
void page_publish(struct page *page);
void page_add_flags(struct page *page, unsigned flags);
/* No classes means all. */
void pages_note_loss(unsigned classes);

/* threads.c */

enum thread_life {
    LIFE_RESERVED, /* for a thread that is being created */
    LIFE_RUNNING,
    LIFE_ENDED, /* though libc may still be freeing things in it */
    LIFE_FREE,
};

/* Makes the caller a recorded thread, and returns it busy; or NULL. `first` is for the first in a
 * program or a forked child. */
struct preload_thread *threads_adopt_caller(bool first);
/* For going through them all: an index below the count may give NULL. */
uint32_t threads_count(void);
struct preload_thread *threads_at(uint32_t index);
/* The last thread that began with this pthread_t; or NULL. */
struct preload_thread *threads_find_handle(uintptr_t handle);

/* modules.c */

struct module {
    uintptr_t start, end; /* of one executable segment */
    uintptr_t eh_frame_header;
    uintptr_t exidx, exidx_size;
    uint32_t state;
    uint32_t reported_epoch;
    bool is_ours;
};

/* The module whose code is at `address`, which the host has then been told of; or NULL. */
const struct module *modules_find(struct preload_thread *thread, uintptr_t address);
/* Reports them all, since a lock's variable can be in any. It takes the loader's lock. */
void modules_scan(struct preload_thread *thread);
/* dl_iterate_phdr(), but fork() waits for it: glibc would leave its lock held in the child. */
void modules_each(int (*take)(struct dl_phdr_info *, size_t, void *), void *context);
void modules_before_fork(void);
void modules_after_fork(bool in_child);
/* Whether `address` is in one of the object's segments. */
bool module_info_has(const struct dl_phdr_info *info, uintptr_t address);

/* locks.c */

void locks_learn_layout(void);
/* Reports the counts now, and has each site noted again at its next use. */
void locks_report_counts(struct preload_thread *thread);
void locks_thread_ends(struct preload_thread *thread);

#pragma GCC visibility pop

#endif
