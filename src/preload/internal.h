/* What the files of the library's core share among themselves. */
#ifndef STINT_PRELOAD_INTERNAL_H
#define STINT_PRELOAD_INTERNAL_H

#include "preload/preload.h"

#include <link.h>

#pragma GCC visibility push(hidden)

/* system.c */

void *system_map_shared(int fd, size_t size);
/* Another mapping of the same file as at `address`, from there on. It needs no descriptor. */
void *system_map_again(void *address, size_t size);
void system_pause(void); /* for SYSTEM_PAUSE_US */
#define SYSTEM_PAUSE_US 250
/* For a wait for the recorder. `*until_ns` starts as 0. */
bool system_is_out_of_patience(uint64_t *until_ns);
bool system_can_read(uintptr_t address);
void system_find_clock(void);

/* start.c */

/* False if the recorder is dead, or in another pid namespace. */
bool start_sees_recorder(void);

/* objects.c */

struct object {
    uintptr_t bias;
    const ElfW(Phdr) * segments;
    unsigned segment_count; /* 0 once it has been closed */
    const char *name;
};

struct object object_of(const struct dl_phdr_info *info);
/* Whether `address` is in one of its segments. */
bool object_has(const struct object *object, uintptr_t address);
bool object_is_ours(const struct object *object);
/* The table that a DT_ tag names, or NULL. */
void *object_table(const struct object *object, long tag);

/* Those that the program started with, in the loader's order. */
uint32_t objects_count(void);
const struct object *objects_at(uint32_t index);
/* Adds one that was opened later, and is there to stay. */
void objects_keep(const struct object *object);
/* A constructor may have opened, and can close, one that seems to have been there from the start.
 */
void objects_forget_closed(void);
/* False if nothing that was opened later is still open. */
bool objects_may_be_more(void);

/* maps.c */

#define CODE_PATH_MOST 512

struct code_mapping {
    uintptr_t start, end, offset;
    uintptr_t header;   /* where the start of its file is mapped; or 0 */
    uint32_t file;      /* differs between files */
    size_t path_length; /* 0 if the path is not known */
    char path[CODE_PATH_MOST];
};

/* Goes through the executable mappings of files. False if it could not see them all. */
bool maps_each_code(void (*take)(void *context, const struct code_mapping *code), void *context);

/* find.c */

/* The first definition in what the program started with: its own, ours, the vDSO's or libc's. */
void *find_anywhere(const char *name);
/* Whether that comes before ours. */
bool find_is_replaced(const char *name);

/* pages.c */

/* Maps the start of the area, if that is what `fd` is. */
struct area *pages_map_area(int fd, uint32_t cookie);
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
    uintptr_t unread_header; /* the ELF header that will give those three */
    uint32_t file;
    uint32_t state;
    uint32_t epoch; /* in which it was last seen and reported */
    bool is_ours;
};

/* The module whose code is at `address`, which the host has then been told of; or NULL. */
const struct module *modules_find(struct preload_thread *thread, uintptr_t address);
/* Reports all that the program started with, since a lock's variable can be in any. */
void modules_note_objects(struct preload_thread *thread);

/* locks.c */

void locks_learn_layout(void);
/* Reports the counts now, and has each site noted again at its next use. */
void locks_report_counts(struct preload_thread *thread);
void locks_thread_ends(struct preload_thread *thread);

#pragma GCC visibility pop

#endif
