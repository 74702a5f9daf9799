/* What the files of the library's core share among themselves. */
#ifndef STINT_PRELOAD_INTERNAL_H
#define STINT_PRELOAD_INTERNAL_H

#include "preload/memory.h"
#include "preload/preload.h"
#include "preload/system.h"

#include <link.h>

#pragma GCC visibility push(hidden)

/* environment.c */

/* What AREA_VARIABLE said as the program began. */
extern struct area_address {
    uint32_t fd, recorder_pid, cookie;
    uint32_t filter_mark; /* it rises with each filter that the library reads */
} area_address;

/* Fills that in, and `system_forbidden`. False if the program is not being recorded. */
bool environment_read(void);
/* Takes out of the environment what was put there only so that the library would be loaded. */
void environment_restore(void);
/* Tells `system_forbidden` and the filter mark to programs that libc starts, as in system(). */
void environment_note_forbidden(void);
/* Takes a number in decimal, 0 if there is none, and the `separator` that may follow it. */
uint32_t text_take_number(const char **at, const char *separator);
/* Writes a number in decimal, with no NUL, and returns its end. */
char *text_put_number(char *at, uint32_t number);
char *text_put(char *at, const char *text);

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
/* The value of a DT_ tag, or 0. */
uintptr_t object_dynamic(const struct object *object, long tag);
/* The table that a DT_ tag names, or NULL. */
void *object_table(const struct object *object, long tag);
/* Empty if it has none. */
const char *object_soname(const struct object *object);
/* Changes a word in it, which may be in a part that is read-only. */
bool object_overwrite(const struct object *object, void *place, uintptr_t value);
/* dl_iterate_phdr(), which takes the loader's lock. */
void objects_each_loaded(int (*take)(struct dl_phdr_info *, size_t, void *), void *context);

/* The object whose ELF header is at `header`, if that has code at `address`. */
bool object_at_header(uintptr_t header, uintptr_t address, struct object *object);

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
/* The first in the loader's own list after those that the program started with, as far as that is
 * known; or NULL. */
const struct link_map *objects_first_opened(void);
const struct object *objects_ours(void);
const ElfW(Ehdr) * objects_own_header(void);

/* maps.c */

#define CODE_PATH_MOST 512

struct code_mapping {
    uintptr_t start, end, offset;
    uintptr_t header;   /* where the start of its file is mapped; or 0 */
    size_t path_length; /* 0 if the path is not known */
    char path[CODE_PATH_MOST];
};

/* Finds the executable mapping of a file that has `address`. */
bool maps_find_code(uintptr_t address, struct code_mapping *code);

/* Gives `take` each mapping, with its "rw-p" and a number for its file or 0, until that returns
 * false. `path` starts with a NUL if there is none. False if they could not be read. */
bool maps_each(bool (*take)(void *context, const struct code_mapping *mapping, const char access[4],
                            uint32_t file),
               void *context);

/* heap.c */

/* The area has been attached, and there is still one thread. */
void heap_start(void);

/* find.c */

/* The first definition in what the program started with: its own, ours, the vDSO's or libc's. */
void *find_anywhere(const char *name);
/* The vDSO's own. Before 2.31, glibc has variables with the names of its functions. */
void *find_in_vdso(const char *name);
/* Whether the first definition comes before ours. */
bool find_is_replaced(const char *name);
/* As preload_find(), for what may well be missing: it does not ask the loader for later objects. */
void *find_past_ours(const char *name);
const ElfW(Sym) * find_symbol(const struct object *object, const char *name);
void *find_in_object(const struct object *object, const char *name);

/* area.c */

/* Sets `preload_process.area`, if the area can be reached. */
bool area_attach(void);
/* Whether a program that this process runs could reach it. */
bool area_is_in_reach(void);
/* Maps a part of its file beyond the header; or returns NULL. */
void *area_map(size_t offset, size_t size);
/* Marks the lowest free page below `limit` as taken, and returns it; or NULL. */
struct page *area_take_page(uint32_t limit);

/* pages.c */

/* A page with its header filled in, for page_publish(); or NULL. It never waits, and may come from
 * beyond the limit. `thread` may be NULL. */
struct page *page_take(const struct preload_thread *thread, enum page_use use);
void page_publish(struct page *page);
void page_add_flags(struct page *page, unsigned flags);
/* Has the thread begin a new page, with these flags. False if there is none. */
bool pages_turn(struct preload_thread *thread, unsigned flags);
/* Gives the thread its `counts`. */
bool pages_take_counts(struct preload_thread *thread);
/* In a forked child: the pages are the parent's. */
void pages_forget(struct preload_thread *thread);
/* No classes means all. */
void pages_note_loss(unsigned classes);
/* Tells the recorder of the program at `path` in the process `pid`. */
void pages_tell_of_program(int32_t pid, enum program_news news, enum absence absence,
                           const char *path);

/* threads.c */

enum thread_life {
    LIFE_RESERVED, /* for a thread that is being created */
    LIFE_RUNNING,
    LIFE_ENDED, /* though libc may still be freeing things in it */
    LIFE_FREE,
};

/* Makes the caller a recorded thread, and returns it busy; or NULL. The first in a program or a
 * forked child has `page_flags` that say so. */
struct preload_thread *threads_adopt_caller(unsigned page_flags);
/* For going through them all: an index below the count may give NULL. */
uint32_t threads_count(void);
struct preload_thread *threads_at(uint32_t index);
/* The last thread that began with this pthread_t; or NULL. */
struct preload_thread *threads_find_handle(uintptr_t handle);
uintptr_t threads_own_handle(void);
/* Records the calling thread's name. */
void threads_put_name(struct preload_thread *thread);

/* sandbox.c */

struct sandbox_change {
    uint32_t newly_forbidden;
    bool adds_filter;
};

/* For the start of a program, before any other system call: whether the library has read all of its
 * filters. If not, every call is forbidden but those that tell the recorder so. */
bool sandbox_knows_filters(void);
/* For the end of the library's start, since a Go program may install a filter at any time. */
void sandbox_allow_for_go(void);
/* Call each before the program's own call of that name, and give the result to sandbox_settle(). */
struct sandbox_change sandbox_before_prctl(long option, long value, const void *filter);
struct sandbox_change sandbox_before_seccomp(long operation, const void *filter);
void sandbox_settle(struct sandbox_change change, bool has_succeeded);
/* Whether the library can still tell the time. */
bool sandbox_leaves_clock(void);

/* modules.c */

/* The module whose code is at `address`, which the host has then been told of; or NULL. It is
 * the thread's own copy, which lasts until the next call. */
const struct module *modules_find(struct preload_thread *thread, uintptr_t address);
/* Reports all that the program started with, since a lock's variable can be in any. */
void modules_note_objects(struct preload_thread *thread);

/* calls/returns.c */

/* What a return address on the stack would be if the call were not traced. */
#ifdef PRELOAD_CALLS
uintptr_t returns_true_address(uintptr_t address);
#else
#define returns_true_address(address) (address)
#endif

/* locks.c */

void locks_learn_layout(void);
/* Reports the counts now, and has each site noted again at its next use. */
void locks_report_counts(struct preload_thread *thread);
extern struct lock_tally locks_no_tallies[BLOCK_SLOTS];
void locks_thread_ends(struct preload_thread *thread);

#pragma GCC visibility pop

#endif
