/* Reading /proc/PID/maps, and finding in it how much of a stack is in use. */
#ifndef STINT_LINUX_MAPS_H
#define STINT_LINUX_MAPS_H

#include "base/memory.h"

#include <stdbool.h>

struct maps_line {
    uint64_t start, end, offset, inode;
    bool writable, executable;
    const char *path; /* "" for none; it lasts only for the call */
};

/* Whether it is anonymous memory, or a nameless file such as huge pages are. */
bool maps_may_be_moved_code(const struct maps_line *line);

/* Calls `take` with each line of `text`, which it changes. Code that a program has copied to huge
 * pages at the same address is given as the part of its file that it was. */
void maps_parse(char *text, void (*take)(void *context, const struct maps_line *line),
                void *context);
/* False if the process has no mappings that we may see. */
bool maps_each(int32_t pid, void (*take)(void *context, const struct maps_line *line),
               void *context);

/* Where one thread's stack lies. Zeroed, it is not known yet. */
struct stack_range {
    uint64_t low, high;
    uint64_t sought_ns;
    uint64_t born_ns; /* the thread was there by then, so a later map has its stack; or 0 */
};

/* The writable memory of the process that was last asked about. Zeroed, it is empty. */
struct stack_finder {
    int32_t pid;
    uint64_t read_ns;
    struct buffer ranges;
    /* May be NULL. It is called between the parts of a map, which can take milliseconds to read. */
    void (*pause)(void *context);
    void *context;
};

/* Sets the range of a main thread from its `stat`, which spares the reading of its map. */
void stack_range_of_main(struct stack_range *range, uint64_t stack_start);

/* Reads the process's map now, so that a thread need not be stopped while that is done. */
void stack_finder_load(struct stack_finder *finder, int32_t pid);

/* The bytes from `stack_pointer` to the base of its stack, or SIZE_MAX if that is not known. They
 * leave out the main thread's arguments and environment. */
size_t stack_in_use(struct stack_finder *finder, int32_t pid, struct stack_range *range,
                    uint64_t stack_pointer);

/* For a copy whose base is not known: how much of it lies below any arguments and environment. */
size_t stack_below_environment(const uint8_t *bytes, size_t size, bool is_64_bit);

void stack_finder_free(struct stack_finder *finder);

#endif
