/* Which of the threads' doings are ordered before which: vector clocks.
 *
 * A thread has a slot, and counts the times that it has released something. The two make an epoch.
 * For each slot it knows the latest epoch that is ordered before its own present. Releasing a lock
 * or an atomic variable leaves that knowledge at its address, and acquiring takes it up.
 *
 * Where it cannot be exact it assumes more order, so it may miss a race but does not make one up.
 */
#ifndef STINT_PRELOAD_CHECKS_CLOCKS_H
#define STINT_PRELOAD_CHECKS_CLOCKS_H

#include "preload/checks/checker.h"

#pragma GCC visibility push(hidden)

#define SLOTS 256 /* the first is never used */
#define TICK_BITS 24
#define SLOT_OF(epoch) ((epoch) >> TICK_BITS)
#define HOLDS_MOST 16

/* Addresses that no lock has, for orderings that belong to none. */
#define SYNC_OF_FILES ((uintptr_t)8)
/* Work was handed to a library that will run it in a thread of its choice. Any thread acquires this
 * before it reports a race. */
#define SYNC_OF_HANDOFFS ((uintptr_t)0)

/* A lock that was held from one epoch to another, with `depth` others held before it. */
struct hold {
    uintptr_t lock, site;
    uint32_t first, last;
    uint8_t type, depth;
};

struct clocks {
    uint32_t known[SLOTS];
    uint32_t fenced[SLOTS]; /* what it knew at its last release fence */
    uint32_t loaded[SLOTS]; /* what its relaxed loads will give it at an acquire fence */
    bool has_fenced, has_parent;
    uintptr_t waits_with; /* a mutex, which cancellation gives back to it unseen */
    uint32_t hold_count;
    struct hold holds[HOLDS_MOST];
};

static inline bool clocks_know(const struct clocks *clocks, uint32_t epoch)
{
    return epoch <= clocks->known[SLOT_OF(epoch)];
}

bool clocks_start(void);

/* These are called while the thread is busy. `parent` may be NULL. */
void clocks_hand_down(struct checker *parent, struct checker *child);
void clocks_begin(struct checker *checker);
void clocks_begin_child(struct checker *checker);
void clocks_end(struct checker *checker);
/* Takes up the orderings that leave no call to be seen in this thread. */
void clocks_catch_up(struct checker *checker);

/* These are called while it is not. */
void clocks_give(struct checker *checker, struct lock_call call);
void clocks_take(struct checker *checker, struct lock_call call);
/* Before an atomic store and after a load, with their memory order. */
void clocks_store(struct checker *checker, uintptr_t address, int order);
void clocks_load(struct checker *checker, uintptr_t address, int order);
void clocks_fence(struct checker *checker, int order);
/* The locks and atomic variables in this memory are gone. */
void clocks_forget(uintptr_t address, size_t size);

/* A plain release and acquire by the calling thread, if races are being looked for. */
void clocks_release(uintptr_t address);
void clocks_acquire(uintptr_t address);

/* The thread that had an epoch; 0 if that is forgotten. */
int32_t clocks_tid_of(uint32_t epoch);
/* Finds the locks that were held at an access in `epoch`, when there were `count` of them or, if
 * `or_more`, at least that. Returns how many; -1 if they are forgotten. */
int clocks_holds_at(uint32_t epoch, unsigned count, bool or_more, struct hold holds[HOLDS_MOST]);

#pragma GCC visibility pop

#endif
