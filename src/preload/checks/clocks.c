#include "preload/checks/clocks.h"

#include "preload/checks/races.h"

#include <string.h>

#define TICK_MASK ((1U << TICK_BITS) - 1)
/* A slot with less left than this is not given to a new thread. */
#define TICKS_SPARE 4096
#define PAST_HOLDS 256
#define PAST_THREADS 1024
#define LATCHES 64
/* The syncs of so many bytes are in one list. */
#define LIST_BYTES 128
#define SYNC_BYTES_LEAST 64
#define SYNC_SIZES 6

/* What has been released at an address. */
struct sync {
    struct sync *next;
    uintptr_t address;
    uint16_t room; /* for so many slots */
    uint16_t size; /* it has SYNC_BYTES_LEAST << size bytes */
    uint32_t known[];
};

struct tenancy {
    uint32_t first; /* epoch */
    int32_t tid;
};

static struct slot {
    struct checker *owner; /* or NULL */
    struct tenancy tenancy;
    uint32_t last; /* the last epoch of its last owner */
    uint32_t past_count;
    struct hold *past; /* a ring, in the order of release */
} slots[SLOTS];
static uint32_t slot_count = 1;
static struct tenancy past_threads[PAST_THREADS];
static uint32_t past_thread_count;

static struct shadow lists;
static struct sync *spare_syncs[SYNC_SIZES];
/* It needs no memory, so it also stands in for a sync that could not be made. */
static uint32_t handoffs[SLOTS];

static struct {
    uint32_t word;
} __attribute__((aligned(64))) latches[LATCHES];
static uint32_t slots_latch, spares_latch, handoffs_latch;

bool clocks_start(void)
{
    return shadow_open(&lists, SPAN_BYTES / LIST_BYTES * sizeof(struct sync *));
}

static inline void merge(uint32_t *into, const uint32_t *from, uint32_t count)
{
    for (uint32_t i = 1; i < count; i++)
        into[i] = into[i] < from[i] ? from[i] : into[i];
}

/* Slots. */

static void set_epoch(struct checker *checker, uint32_t epoch)
{
    checker->clocks->known[SLOT_OF(epoch)] = checker->epoch = epoch;
    checker->marks = cell_marks(epoch, checker->clocks->hold_count);
    checker->present = cell_present(epoch);
}

static bool is_free(const struct slot *slot)
{
    return !slot->owner && (slot->last & TICK_MASK) < TICK_MASK - TICKS_SPARE;
}

/* Best is one whose last owner is known to be over, since its successor seems to come after it. */
static uint32_t choose_slot(const struct clocks *clocks)
{
    uint32_t any = 0;
    for (uint32_t i = 1; i < slot_count; i++) {
        if (is_free(&slots[i]) && clocks_know(clocks, slots[i].last))
            return i;
        if (is_free(&slots[i]) && (!any || slots[i].last << 8 < slots[any].last << 8))
            any = i;
    }
    if (slot_count == SLOTS)
        return any;
    slots[slot_count].last = slot_count << TICK_BITS;
    shared_publish(&slot_count, slot_count + 1);
    return slot_count - 1;
}

static void take_slot(struct checker *checker)
{
    struct clocks *clocks = checker->clocks;
    latch_take(&slots_latch);
    const uint32_t index = choose_slot(clocks);
    const uint32_t epoch = index ? slots[index].last + 1 : 0;
    if (index) {
        slots[index].owner = checker;
        slots[index].tenancy = past_threads[past_thread_count++ % PAST_THREADS] =
            (struct tenancy){epoch, checker->thread->tid};
    }
    latch_give(&slots_latch);
    for (uint32_t i = 0; i < clocks->hold_count; i++)
        clocks->holds[i].first = epoch;
    set_epoch(checker, epoch);
    if (!index)
        checks_note(CHECK_TOO_MANY_THREADS);
}

static void leave_slot(struct checker *checker, uint32_t last)
{
    if (!checker->epoch)
        return;
    latch_take(&slots_latch);
    slots[SLOT_OF(last)].last = last;
    slots[SLOT_OF(last)].owner = NULL;
    latch_give(&slots_latch);
    checker->epoch = 0;
}

static void tick(struct checker *checker)
{
    if (UNLIKELY((checker->epoch & TICK_MASK) == TICK_MASK)) {
        leave_slot(checker, checker->epoch);
        take_slot(checker);
    } else if (checker->epoch) {
        set_epoch(checker, checker->epoch + 1);
    }
}

int32_t clocks_tid_of(uint32_t epoch)
{
    if (slots[SLOT_OF(epoch)].tenancy.first <= epoch)
        return slots[SLOT_OF(epoch)].tenancy.tid;
    const uint32_t count = SHARED(past_thread_count);
    for (uint32_t age = 1; age <= count && age <= PAST_THREADS; age++) {
        const struct tenancy past = past_threads[(count - age) % PAST_THREADS];
        if (SLOT_OF(past.first) == SLOT_OF(epoch) && past.first <= epoch)
            return past.tid;
    }
    return 0;
}

/* Syncs. */

static inline uint32_t *latch_of(uintptr_t address)
{
    return &latches[address / LIST_BYTES % LATCHES].word;
}

static inline struct sync **list_in(struct sync **chunk, uintptr_t address)
{
    return chunk ? &chunk[SPAN_OFFSET(address) / LIST_BYTES] : NULL;
}

/* The link that has it, or the NULL at the list's end. */
static inline struct sync **link_to(struct sync **link, uintptr_t address)
{
    while (*link && (*link)->address != address)
        link = &(*link)->next;
    return link;
}

static void drop_sync(struct sync *sync)
{
    latch_take(&spares_latch);
    sync->next = spare_syncs[sync->size];
    spare_syncs[sync->size] = sync;
    latch_give(&spares_latch);
}

static size_t room_of_size(unsigned size)
{
    return ((SYNC_BYTES_LEAST << size) - offsetof(struct sync, known)) / sizeof(uint32_t);
}

/* Puts one with room for `count` slots in place of the one at `link`, if any. */
static struct sync *renew_sync(struct sync **link, uintptr_t address, uint32_t count)
{
    unsigned size = 0;
    while (room_of_size(size) < count)
        size++;
    latch_take(&spares_latch);
    struct sync *sync = spare_syncs[size];
    if (sync)
        spare_syncs[size] = sync->next;
    latch_give(&spares_latch);
    if (!sync && !(sync = shadow_take(SYNC_BYTES_LEAST << size)))
        return NULL;
    struct sync *old = *link;
    sync->next = old ? old->next : NULL;
    sync->address = address;
    sync->room = (uint16_t)room_of_size(size);
    sync->size = (uint16_t)size;
    for (uint32_t i = 0; i < sync->room; i++)
        sync->known[i] = old && i < old->room ? old->known[i] : 0;
    *link = sync;
    if (old)
        drop_sync(old);
    return sync;
}

static void leave_at(uintptr_t address, const uint32_t *known)
{
    const uint32_t count = SHARED(slot_count);
    struct sync **list = address ? list_in(shadow_make(&lists, address), address) : NULL;
    struct sync *sync = NULL;
    if (list) {
        latch_take(latch_of(address));
        struct sync **link = link_to(list, address);
        sync = *link && (*link)->room >= count ? *link : renew_sync(link, address, count);
        if (sync)
            merge(sync->known, known, count);
        latch_give(latch_of(address));
    }
    if (!sync) {
        latch_take(&handoffs_latch);
        merge(handoffs, known, count);
        latch_give(&handoffs_latch);
    }
}

static void take_from(uintptr_t address, uint32_t *known)
{
    struct sync **list = list_in(shadow_find(&lists, address), address);
    if (!list || !SHARED(*list))
        return;
    latch_take(latch_of(address));
    const struct sync *sync = *link_to(list, address);
    const uint32_t count = SHARED(slot_count);
    if (sync)
        merge(known, sync->known, sync->room < count ? sync->room : count);
    latch_give(latch_of(address));
}

static void release(struct checker *checker, uintptr_t address)
{
    leave_at(address, checker->clocks->known);
    tick(checker);
}

/* As preload_enter(), but it goes on after the recording has ended. */
static inline bool enter(struct checker *checker)
{
    if (UNLIKELY(!checker->clocks || checker->thread->busy))
        return false;
    checker->thread->busy = 1;
    __asm__ volatile("" ::: "memory");
    return true;
}

static void forget_list(struct sync **link, uintptr_t list_address, uintptr_t address, size_t size)
{
    struct checker *checker = checker_own();
    if (!checker || !enter(checker))
        return;
    latch_take(latch_of(list_address));
    for (struct sync *sync; (sync = *link);) {
        if (sync->address - address < size) {
            *link = sync->next;
            drop_sync(sync);
        } else {
            link = &sync->next;
        }
    }
    latch_give(latch_of(list_address));
    preload_leave(checker->thread);
}

void clocks_forget(uintptr_t address, size_t size)
{
    for (size_t part; size; address += part, size -= part) {
        part = span_part(address, size);
        struct sync **chunk = shadow_find(&lists, address);
        for (uintptr_t at = address & -(uintptr_t)LIST_BYTES; chunk && at < address + part;
             at += LIST_BYTES)
            if (SHARED(*list_in(chunk, at)))
                forget_list(list_in(chunk, at), at, address, part);
    }
}

/* Threads. */

static struct clocks *new_clocks(struct checker *checker)
{
    struct clocks *clocks = memory_take_once(&checker->clocks, sizeof *clocks);
    if (clocks)
        memset(clocks, 0, sizeof *clocks);
    return clocks;
}

void clocks_hand_down(struct checker *parent, struct checker *child)
{
    if (!new_clocks(child) || !parent || !parent->clocks)
        return;
    merge(child->clocks->known, parent->clocks->known, SHARED(slot_count));
    child->clocks->has_parent = true;
    tick(parent);
}

static void know_all(struct clocks *clocks)
{
    for (uint32_t i = 1; i < SHARED(slot_count); i++) {
        const struct checker *owner = SHARED(slots[i].owner);
        const uint32_t epoch = owner ? SHARED(owner->epoch) : 0;
        clocks->known[i] = SLOT_OF(epoch) == i ? epoch : SHARED(slots[i].last);
    }
}

/* A thread that libc has made for itself, as for a timer, comes after all that has happened. */
void clocks_begin(struct checker *checker)
{
    if (!checker->clocks || !checker->clocks->has_parent) {
        if (!new_clocks(checker)) {
            checks_note(CHECK_OUT_OF_MEMORY);
            return;
        }
        know_all(checker->clocks);
    }
    checker->clocks->has_parent = false;
    take_slot(checker);
}

void clocks_begin_child(struct checker *checker)
{
    memset(latches, 0, sizeof latches);
    slots_latch = spares_latch = handoffs_latch = 0;
    if (checker->clocks)
        know_all(checker->clocks);
    for (uint32_t i = 1; checker->clocks && i < slot_count; i++) {
        slots[i].last = checker->clocks->known[i];
        slots[i].owner = NULL;
    }
    if (checker->clocks && checker->stack_high)
        take_slot(checker);
}

/* Whoever joins it acquires at its handle. */
void clocks_end(struct checker *checker)
{
    if (!checker->clocks)
        return;
    leave_at(checker->thread->handle, checker->clocks->known);
    leave_slot(checker, checker->epoch);
}

void clocks_catch_up(struct checker *checker)
{
    struct clocks *clocks = checker->clocks;
    if (clocks->waits_with)
        take_from(clocks->waits_with, clocks->known);
    latch_take(&handoffs_latch);
    merge(clocks->known, handoffs, SHARED(slot_count));
    latch_give(&handoffs_latch);
}

/* Locks. Readers of one leave what they know at its address plus one, for writers alone. */

/* Returns the type that it was taken as. */
static unsigned end_hold(struct checker *checker, uintptr_t lock, unsigned type)
{
    struct clocks *clocks = checker->clocks;
    struct slot *slot = &slots[SLOT_OF(checker->epoch)];
    uint32_t index = clocks->hold_count;
    while (index && clocks->holds[index - 1].lock != lock)
        index--;
    if (!index--)
        return type;
    struct hold hold = clocks->holds[index];
    hold.last = checker->epoch;
    if (checker->epoch && memory_take_once(&slot->past, PAST_HOLDS * sizeof hold)) {
        slot->past[slot->past_count % PAST_HOLDS] = hold;
        shared_publish(&slot->past_count, slot->past_count + 1);
    }
    for (clocks->hold_count--; index < clocks->hold_count; index++)
        clocks->holds[index] = clocks->holds[index + 1];
    return hold.type;
}

void clocks_give(struct checker *checker, struct lock_call call)
{
    const uintptr_t lock = (uintptr_t)call.lock;
    if (!enter(checker))
        return;
    const bool is_held = call.role == ORDERS_WAITING || LOCK_TYPE_IS_HELD(call.type);
    checker->clocks->waits_with = call.role == ORDERS_WAITING ? lock : 0;
    release(checker, lock + (is_held && end_hold(checker, lock, call.type) == LOCK_READ));
    preload_leave(checker->thread);
}

void clocks_take(struct checker *checker, struct lock_call call)
{
    struct clocks *clocks = checker->clocks;
    const uintptr_t lock = (uintptr_t)call.lock;
    const uint8_t type = call.role == ORDERS_WAITING ? LOCK_MUTEX : call.type;
    if (!enter(checker))
        return;
    clocks->waits_with = 0;
    take_from(lock, clocks->known);
    if (type == LOCK_WRITE)
        take_from(lock + 1, clocks->known);
    if (LOCK_TYPE_IS_HELD(type) && clocks->hold_count < HOLDS_MOST) {
        clocks->holds[clocks->hold_count] = (struct hold){
            lock, call.site, checker->epoch, UINT32_MAX, type, (uint8_t)clocks->hold_count};
        checker->marks = cell_marks(checker->epoch, ++clocks->hold_count);
    }
    preload_leave(checker->thread);
}

/* Each release begins an epoch, so within one the locks that are held only grow in number. The
 * owner goes on meanwhile, so a lock may be met twice. */
int clocks_holds_at(uint32_t epoch, unsigned count, bool or_more, struct hold holds[HOLDS_MOST])
{
    const struct slot *slot = &slots[SLOT_OF(epoch)];
    const struct checker *owner = SHARED(slot->owner);
    const uint32_t now = owner ? SHARED(owner->clocks->hold_count) : 0;
    unsigned found = 0;
    for (uint32_t i = 0; i < now + PAST_HOLDS && found < HOLDS_MOST; i++) {
        if (i >= now && i - now >= shared_read(&slot->past_count))
            break;
        const struct hold hold = i < now ? owner->clocks->holds[i] : slot->past[i - now];
        bool is_new =
            hold.first <= epoch && epoch <= hold.last && (hold.first < epoch || hold.depth < count);
        for (unsigned other = 0; other < found; other++)
            is_new &= holds[other].lock != hold.lock || holds[other].depth != hold.depth;
        if (is_new)
            holds[found++] = hold;
    }
    return found == count || (or_more && found > count) ? (int)found : -1;
}

/* Atomic variables. */

static inline bool releases(int order)
{
    return (order & 7) >= __ATOMIC_RELEASE;
}

static inline bool acquires(int order)
{
    return (order & 7) != __ATOMIC_RELAXED && (order & 7) != __ATOMIC_RELEASE;
}

void clocks_store(struct checker *checker, uintptr_t address, int order)
{
    if (!enter(checker))
        return;
    if (releases(order))
        release(checker, address);
    else if (checker->clocks->has_fenced)
        leave_at(address, checker->clocks->fenced);
    preload_leave(checker->thread);
}

void clocks_load(struct checker *checker, uintptr_t address, int order)
{
    if (!enter(checker))
        return;
    take_from(address, acquires(order) ? checker->clocks->known : checker->clocks->loaded);
    preload_leave(checker->thread);
}

void clocks_fence(struct checker *checker, int order)
{
    struct clocks *clocks = checker->clocks;
    if (!enter(checker))
        return;
    if (acquires(order))
        merge(clocks->known, clocks->loaded, SHARED(slot_count));
    if (releases(order)) {
        merge(clocks->fenced, clocks->known, SHARED(slot_count));
        clocks->has_fenced = true;
        tick(checker);
    }
    preload_leave(checker->thread);
}

void clocks_release(uintptr_t address)
{
    struct checker *checker = checks_classes & EVENTS_RACES ? checker_own() : NULL;
    if (checker)
        clocks_store(checker, address, __ATOMIC_RELEASE);
}

void clocks_acquire(uintptr_t address)
{
    struct checker *checker = checks_classes & EVENTS_RACES ? checker_own() : NULL;
    if (checker)
        clocks_load(checker, address, __ATOMIC_ACQUIRE);
}
