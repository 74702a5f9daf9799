/* A target behind a GDB stub: stopping it, looking at it, and letting it go on.
 *
 * Failures of the link stick in `packets`; a false result without one means that the stub refused.
 */
#ifndef STINT_STUB_TARGET_H
#define STINT_STUB_TARGET_H

#include "stub/layout.h"
#include "stub/packets.h"
#include "symbols/module.h"

/* A thread as the stub knows it; `id` is 0 if it names none. */
struct stub_thread {
    uint64_t pid, id;
};

struct stub_stop {
    struct stub_thread thread;
    unsigned signal; /* that it stopped with, and is to be given; 0 for a stop that we caused */
};

struct target {
    struct packets packets;
    struct abi abi;
    struct layout layout;
    size_t packet_size;
    bool is_non_stop; /* threads stop one by one, without a signal to their process group */
    bool is_process;  /* a program under an operating system, and not a whole machine */
    bool is_running;  /* in non-stop mode, all but those `held` */
    bool has_ended;   /* the program exited */
    bool has_pids;
    bool offers_non_stop;
    bool lists_in_xml;
    GHashTable *listed_names; /* if it does: by thread id, from the last list */
    struct stub_thread stopped;
    unsigned signal; /* that it stopped with, and is to be given */
    GArray *held;    /* struct stub_stop, in non-stop mode */
};

/* Leaves the target stopped. Call target_close() whatever the result. */
bool target_open(struct target *target, struct link *link, struct module *elf, struct error *error);

/* Leaves the target running, if the stub still answers. */
void target_close(struct target *target);

/* Stops everything; not for non-stop mode. False if that did not happen. */
bool target_stop(struct target *target);

/* In non-stop mode, asks these struct stub_thread to stop; `held` then has those that did. They are
 * asked together, since one that is preempted cannot stop until the other has. */
void target_hold(struct target *target, const GArray *threads);

void target_resume(struct target *target);

/* Lets it run until `until_ns`, passing on the signals that it gets. */
void target_run_until(struct target *target, uint64_t until_ns);

/* Looks up the symbols that the stub asks for. OpenOCD and pyOCD know an RTOS's threads only after
 * that. */
void target_offer_symbols(struct target *target, struct module *elf);

/* The threads that the stub lists, as struct stub_thread. */
GArray *target_threads(struct target *target);

/* What the stub says of a thread, for g_free(). */
char *target_describe(struct target *target, struct stub_thread thread);

bool target_registers(struct target *target, struct stub_thread thread,
                      struct registers *registers);
bool target_read(struct target *target, uint64_t address, void *bytes, size_t size);
/* An unsigned integer of 1 to 8 bytes. */
bool target_read_number(struct target *target, uint64_t address, size_t size, uint64_t *value);

#endif
