/* Sends a KERNEL_SYMBOL for each of the kernel's functions that a stack has in it.
 *
 * A kernel that can be asked for one name at a time is asked. Otherwise /proc/kallsyms is read,
 * which takes long, so only once an address needs it, and in slices.
 * Zeroed, the structure is ready. */
#ifndef STINT_RECORDER_KERNEL_NAMES_H
#define STINT_RECORDER_KERNEL_NAMES_H

#include "linux/kernel_lookup.h"
#include "recorder/recorder.h"

#include <stdio.h>

struct kernel_names {
    struct kernel_lookup lookup;
    FILE *file; /* while it is being read */
    bool has_read;
    struct buffer symbols; /* by address, once all are read */
    struct buffer texts;
    struct idmap wanted;      /* the addresses that have been asked for */
    uint64_t waiting_from_ns; /* no stack that waits for a name is earlier; 0 if none does */
    struct idmap stand_ins;
};

/* For a source that will have addresses to name, before it starts: the first BPF program after a
 * boot has the kernel read its own types, which takes a while too. */
void kernel_names_prepare(struct kernel_names *names, struct recorder *recorder);

void kernel_names_want(struct kernel_names *names, struct recorder *recorder, uint64_t address);

/* An address to stand for a function that /proc shows only by its name. */
uint64_t kernel_names_stand_in(struct kernel_names *names, struct recorder *recorder,
                               const char *name, size_t length);

/* Reads a slice, and returns when to be called again, or NEVER_NS. */
uint64_t kernel_names_step(struct kernel_names *names, struct recorder *recorder);

/* `settled_ns`, or earlier while names are still to come. */
uint64_t kernel_names_settled_ns(const struct kernel_names *names, uint64_t settled_ns);

/* So that each name is sent again at its next use. */
void kernel_names_forget_sent(struct kernel_names *names);

void kernel_names_free(struct kernel_names *names);

#endif
