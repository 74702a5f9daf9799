#include "preload/locks.h"

#include <errno.h>
#include <string.h>

/* The table of nestings that have been reported starts small, and is replaced when it is crowded.
 */
#define SEEN_FIRST_BITS 9
#define SEEN_MOST_BITS 16
/* Of more held locks than twice this, only the outermost and innermost are reported. */
#define HELD_REPORTED 8

struct lock_hint lock_hints[1 << HINT_BITS];
struct mutex_layout mutex_layout;

struct lock_tally locks_no_tallies[BLOCK_SLOTS];

/* Hashes of the nestings that have been reported. */
static struct seen {
    uint32_t bits;
    uint32_t displaced; /* roughly how many have lost their place to another */
    uint32_t hashes[];
} * seen;

void locks_learn_layout(void)
{
    static const struct mutex_layout nptl = {sizeof(long) == 8 ? 4 : 3, 0, 2, 16, 32, ~0x203};
    static const struct mutex_layout musl = {0, 1, 0, 4, 8, ~0};
    if (preload_process.has_linuxthreads)
        return; /* its mutexes have no owner and no word to spare */
    if (find_anywhere("_rtld_global") || find_anywhere("__uClibc_main"))
        mutex_layout = nptl;
    else if (find_anywhere("__dls3"))
        mutex_layout = musl;
    /* On 32-bit CPUs the byte was part of a wider field in glibc, until before it gained pipe2().
     */
    if (mutex_layout.robust_bit && (sizeof(long) == 8 || find_anywhere("pipe2")))
        mutex_layout.rwlock_spare = sizeof(long) == 8                        ? 40
                                    : __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? 25
                                                                             : 27;
}

static struct event lock_event(const struct preload_thread *thread, enum kind kind, void *lock)
{
    struct event event = preload_event(thread, kind);
    event.as.field[0] = (uintptr_t)lock;
    return event;
}

static void report_tally(struct preload_thread *thread, struct lock_tally *tally)
{
    uint32_t reported;
    do
        reported = SHARED(tally->reported);
    while (reported != tally->count && !shared_replace(&tally->reported, reported, tally->count));
    if (reported == tally->count)
        return;
    struct event event = lock_event(thread, KIND_LOCK_COUNT, (void *)(uintptr_t)tally->lock);
    event.as.lock_count.site = TALLY_SITE(tally->use);
    event.as.lock_count.type = TALLY_TYPE(tally->use);
    event.as.lock_count.count = tally->count - reported;
    preload_put(thread, &event);
}

void locks_report_counts(struct preload_thread *thread)
{
    for (unsigned slot = 0; thread->counts && slot < BLOCK_SLOTS; slot++) {
        if (!thread->tallies[slot].lock)
            continue;
        report_tally(thread, &thread->tallies[slot]);
        thread->tallies[slot].lock = 0;
    }
}

struct lock_tally *locks_retarget(struct preload_thread *thread, struct lock_use use, unsigned slot)
{
    preload_note_code(thread, use.site);
    thread->is_slot_filled[slot] = false;
    if (!thread->counts && !pages_take_counts(thread)) {
        if (!locks_records_all())
            pages_note_loss(EVENTS_WAITS);
        return &thread->spare_tally;
    }
    struct lock_tally *tally = &thread->tallies[slot];
    report_tally(thread, tally);
    tally->lock = (uintptr_t)use.lock;
    tally->use = TALLY_USE(use.site, use.type, use.flags);
    SHARED(thread->counts->tid) = thread->tid;
    SHARED(thread->counts->clock) = thread->clock;
    SHARED(thread->counts->time) = preload_now(thread);
    shared_fence();
    return tally;
}

void locks_put_acquire(struct preload_thread *thread, struct lock_use use, unsigned slot)
{
    struct event event = lock_event(thread, KIND_LOCK_ACQUIRE, use.lock);
    event.as.lock_acquire.site = use.site;
    event.as.lock_acquire.type = use.type;
    event.as.lock_acquire.flags = use.flags;
    thread->is_slot_filled[slot] = preload_put(thread, &event) && thread->counts;
}

void locks_put_release(struct preload_thread *thread, void *lock)
{
    struct event event = lock_event(thread, KIND_LOCK_RELEASE, lock);
    preload_put(thread, &event);
}

void locks_count(struct preload_thread *thread, struct lock_use use)
{
    struct lock_tally *tally = locks_tally(thread, use, block_slot((uintptr_t)use.lock, use.site));
    SHARED(tally->count) = tally->count + 1;
}

void locks_signal(struct preload_thread *thread, struct lock_use use, uint32_t stack)
{
    struct lock_hint *hint = hint_of(use.lock);
    preload_note_code(thread, use.site);
    locks_claim_hint(thread, use.lock);
    SHARED(hint->site) = use.site;
    SHARED(hint->stack) = stack;
    SHARED(hint->signals) = (uint16_t)(hint->signals + 1);
    if (locks_records_all() && use.type != LOCK_BARRIER) {
        struct event event = lock_event(thread, KIND_LOCK_SIGNAL, use.lock);
        event.as.lock_signal.site = use.site;
        event.as.lock_signal.type = use.type;
        preload_put(thread, &event);
    }
}

void locks_put_life(struct preload_thread *thread, struct lock_use use, enum lock_change change)
{
    struct lock_hint *hint = hint_of(use.lock);
    SHARED(hint->lives) = (uint16_t)(hint->lives + 1);
    if (change == LOCK_CREATED)
        preload_note_code(thread, use.site);
    bool is_made_by_library =
        change == LOCK_CREATED && objects_count() && !object_has(objects_at(0), use.site);
    uint32_t stack = is_made_by_library ? preload_stack(thread, use.site) : 0;
    struct event event = lock_event(thread, KIND_LOCK_LIFE, use.lock);
    event.as.lock_life.stack = stack;
    event.as.lock_life.change = change;
    event.as.lock_life.site = change == LOCK_CREATED ? use.site : 0;
    event.as.lock_life.type = use.type;
    preload_put(thread, &event);
}

struct lock_holder locks_last_user(const struct preload_thread *thread, const void *lock)
{
    const struct lock_hint *hint = hint_of(lock);
    const struct preload_thread *other = SHARED(hint->thread);
    struct lock_holder user = {0};
    if (other && other != thread && SHARED(hint->lock) == lock)
        user.tid = other->tid;
    return user;
}

struct lock_holder locks_signaller_since(const struct preload_thread *thread, const void *lock,
                                         unsigned signals)
{
    const struct lock_hint *hint = hint_of(lock);
    struct lock_holder signaller = locks_last_user(thread, lock);
    if (!signaller.tid || SHARED(hint->signals) == signals)
        return (struct lock_holder){0};
    signaller.site = SHARED(hint->site);
    signaller.stack = SHARED(hint->stack);
    return signaller;
}

/* What the thread holds. */

bool locks_make_room(struct preload_thread *thread)
{
    struct held_lock *more =
        thread->held_room < HELD_MOST ? memory_take(HELD_MOST * sizeof *more) : NULL;
    if (!more)
        return false;
    memcpy(more, thread->held, thread->held_count * sizeof *more);
    shared_fence();
    SHARED(thread->held) = more;
    thread->held_room = HELD_MOST;
    return true;
}

void locks_took_any(struct preload_thread *thread, struct lock_use use)
{
    locks_took(thread, use);
}

static bool is_in_force(const struct held_lock *held)
{
    return SHARED(held->lock) && !SHARED(held->suspended);
}

struct held_lock *locks_own_entry(struct preload_thread *thread, const void *lock)
{
    for (uint32_t i = thread->held_count; i-- > 0;)
        if (thread->held[i].lock == lock)
            return &thread->held[i];
    return NULL;
}

/* Also drops the entries that other threads have cleared. */
static void remove_entry(struct preload_thread *thread, struct held_lock *entry)
{
    uint32_t kept = 0;
    entry->lock = NULL;
    for (uint32_t i = 0; i < thread->held_count; i++)
        if (thread->held[i].lock)
            thread->held[kept++] = thread->held[i];
    shared_publish(&thread->held_count, kept);
}

/* A cancelled thread never returns from its wait. One on a condition has its mutex again. */
static void settle_cancelled_wait(struct preload_thread *thread)
{
    const struct lock_holder nobody = {0};
    if (thread->waits_for)
        locks_wait_end(thread, thread->waits_for, ECANCELED, nobody);
    for (uint32_t i = 0; i < thread->held_count; i++) {
        struct held_lock held = thread->held[i];
        if (held.suspended) {
            struct lock_use use = {held.lock, held.site, held.type, held.flags};
            remove_entry(thread, &thread->held[i]);
            locks_took_any(thread, use);
            return;
        }
    }
}

bool locks_release_slowly(struct preload_thread *thread, void *lock)
{
    if (thread->waits_for)
        settle_cancelled_wait(thread);
    struct held_lock *entry = locks_own_entry(thread, lock);
    if (entry && entry->mark == MARK_OWED && entry->type == LOCK_MUTEX)
        *spare_word(lock) = 1;
    else if (entry && entry->mark == MARK_OWED)
        SHARED(((uint8_t *)lock)[mutex_layout.rwlock_spare]) = 1;
    if (entry)
        remove_entry(thread, entry);
    else if (thread->held_beyond)
        thread->held_beyond--;
    else
        return false;
    if (locks_records_all())
        locks_put_release(thread, lock);
    return true;
}

void locks_forget(struct preload_thread *thread, void *lock)
{
    for (struct held_lock *entry; (entry = locks_own_entry(thread, lock));)
        locks_release_slowly(thread, entry->lock);
    for (unsigned slot = 0; thread->counts && slot < BLOCK_SLOTS; slot++)
        if (thread->tallies[slot].lock == (uintptr_t)lock)
            report_tally(thread, &thread->tallies[slot]);
}

static bool find_among(struct preload_thread *other, const void *lock, struct lock_holder *holder)
{
    uint32_t count = other ? shared_read(&other->held_count) : 0;
    for (uint32_t i = 0; i < count; i++) {
        struct held_lock *held = &SHARED(other->held)[i];
        uintptr_t site = SHARED(held->site);
        if (SHARED(held->lock) == lock && is_in_force(held) && SHARED(held->site) == site) {
            holder->tid = other->tid;
            holder->site = site;
            holder->entry = held;
            return true;
        }
    }
    return false;
}

struct lock_holder locks_find_holder(struct preload_thread *thread, struct lock_use use,
                                     uint32_t most)
{
    struct lock_holder holder = {0};
    const struct lock_hint *hint = hint_of(use.lock);
    if (find_among(SHARED(hint->thread), use.lock, &holder))
        return holder;
    /* The hint can be another lock's, or name a reader who has left while others stay. */
    if (SHARED(hint->lock) != use.lock || use.type == LOCK_READ || use.type == LOCK_WRITE)
        for (uint32_t i = 0; i < threads_count() && i < most; i++)
            if (threads_at(i) != thread && find_among(threads_at(i), use.lock, &holder))
                return holder;
    if (find_among(thread, use.lock, &holder))
        return holder;
    /* One who has only just taken it, or is in another process. */
    if (use.type == LOCK_MUTEX && mutex_layout.owner_word && !preload_process.in_namespace) {
        int owner = SHARED(((int *)use.lock)[mutex_layout.owner_word]);
        holder.tid = is_tid(owner) ? owner : 0;
    }
    return holder;
}

static bool is_reported(uint32_t index, uint32_t count)
{
    return index < HELD_REPORTED || index + HELD_REPORTED >= count;
}

/* Lists the first `count` held locks, at the time of the record that will follow. */
static void put_held(struct preload_thread *thread, uint32_t count, const struct event *next)
{
    for (uint32_t i = 0; i < count; i++) {
        const struct held_lock *held = &thread->held[i];
        if (!is_in_force(held) || (next->kind == KIND_LOCK_NOTE && !is_reported(i, count)))
            continue;
        struct event event = event_make(KIND_LOCK_HELD, next->time_ns, CPU_NONE, thread->tid);
        event.clock = next->clock;
        event.as.lock_held.lock = (uintptr_t)held->lock;
        event.as.lock_held.site = held->site;
        event.as.lock_held.type = held->type;
        preload_put(thread, &event);
    }
}

void locks_put_note(struct preload_thread *thread, struct lock_use use, enum lock_note note,
                    struct lock_holder holder)
{
    /* An ending thread has no stack left to speak of. */
    uint32_t stack = note == NOTE_EXIT_HOLDING ? 0 : preload_stack(thread, use.site);
    struct event event = lock_event(thread, KIND_LOCK_NOTE, use.lock);
    event.as.lock_note.note = note;
    event.as.lock_note.type = use.type;
    event.as.lock_note.stack = stack;
    event.as.lock_note.holder_tid = holder.tid;
    event.as.lock_note.holder_site = holder.site;
    if (note == NOTE_NESTED)
        put_held(thread, thread->held_count - 1, &event);
    preload_put(thread, &event);
}

/* Of all that the thread holds; 0 if the last is a recursive taking. */
static inline uint64_t hash_of_held(const struct preload_thread *thread, bool *has_unmarked)
{
    const struct held_lock *last = &thread->held[thread->held_count - 1];
    uint64_t hash = SHARED(preload_process.own_epoch) + SHARED(preload_process.area->epoch);
    for (const struct held_lock *at = thread->held; at <= last; at++) {
        const struct held_lock held = *at;
        if (UNLIKELY(!held.lock || held.suspended))
            continue;
        if (UNLIKELY(held.lock == last->lock && at != last))
            return 0;
        *has_unmarked |= held.mark == MARK_MISSING;
        hash = (hash ^ hash >> 29) + (uintptr_t)held.lock +
               ((uint64_t)(SHARED(hint_of(held.lock)->lives) << 8 | held.type) << 40);
        hash *= 0x9e3779b97f4a7c15U;
    }
    return hash;
}

#define SEEN_PLACE(table, hash) (table)->hashes[(uint32_t)((hash) >> 32) >> (32 - (table)->bits)]
#define SEEN_VALUE(hash) ((uint32_t)((hash) >> 16))

/* A nesting that is forgotten is merely reported again. One with a new lock says nothing of how
 * many the program keeps using, so it does not make the table grow. */
static void remember_nesting(uint64_t hash, bool has_new_lock)
{
    struct seen *table = SHARED(seen);
    if (!table || (table->bits < SEEN_MOST_BITS && SHARED(table->displaced) >> table->bits)) {
        uint32_t bits = table ? table->bits + 1 : SEEN_FIRST_BITS;
        if (table)
            SHARED(table->displaced) = 0;
        if (!(table = memory_take(sizeof *table + (sizeof *table->hashes << bits))))
            return;
        table->bits = bits;
        shared_fence();
        SHARED(seen) = table;
    }
    if (SHARED(SEEN_PLACE(table, hash)) && !has_new_lock)
        SHARED(table->displaced)++;
    SHARED(SEEN_PLACE(table, hash)) = SEEN_VALUE(hash);
}

static __attribute__((noinline)) void report_nesting(struct preload_thread *thread)
{
    const struct lock_holder nobody = {0};
    struct lock_use use = {NULL, 0, 0, 0};
    bool has_unmarked = false;
    bool has_new_lock = false;
    for (uint32_t i = 0; i < thread->held_count; i++) {
        const struct held_lock held = thread->held[i];
        struct lock_use one = {held.lock, held.site, held.type, held.flags};
        use = one;
        if (is_in_force(&held) && held.mark == MARK_MISSING) {
            thread->held[i].mark = MARK_OWED;
            has_new_lock = true;
            locks_put_life(thread, use, LOCK_RENEWED);
        }
    }
    remember_nesting(hash_of_held(thread, &has_unmarked), has_new_lock);
    locks_put_note(thread, use, NOTE_NESTED, nobody);
}

/* The lock is already the last in `held`. */
void locks_note_nesting(struct preload_thread *thread)
{
    bool has_unmarked = false;
    uint64_t hash = thread->held_beyond ? 0 : hash_of_held(thread, &has_unmarked);
    const struct seen *table = SHARED(seen);
    if (hash &&
        UNLIKELY(has_unmarked || !table || SHARED(SEEN_PLACE(table, hash)) != SEEN_VALUE(hash)))
        report_nesting(thread);
}

void locks_wait_begin(struct preload_thread *thread, struct lock_use use, struct lock_holder holder,
                      void *mutex)
{
    if (thread->waits_for)
        settle_cancelled_wait(thread);
    uint32_t stack = preload_stack(thread, use.site);
    struct held_lock *given_up = mutex ? locks_own_entry(thread, mutex) : NULL;
    if (given_up) {
        SHARED(given_up->suspended) = true;
        if (locks_records_all())
            locks_put_release(thread, mutex);
    }
    struct event event = lock_event(thread, KIND_WAIT_BEGIN, use.lock);
    event.as.wait_begin.type = use.type;
    event.as.wait_begin.stack = stack;
    event.as.wait_begin.holder_tid = holder.tid;
    event.as.wait_begin.holder_site = holder.site;
    event.as.wait_begin.flags = use.flags;
    event.as.wait_begin.mutex = (uintptr_t)mutex;
    put_held(thread, thread->held_count, &event);
    preload_put_watched(thread, &event);
    thread->waits_for = use.lock;
}

void locks_wait_end(struct preload_thread *thread, void *lock, int result, struct lock_holder waker)
{
    if (thread->waits_for != lock)
        return; /* a signal handler has waited meanwhile, and ended it */
    struct event event = lock_event(thread, KIND_WAIT_END, lock);
    event.as.wait_end.waker_tid = waker.tid;
    event.as.wait_end.waker_site = waker.stack ? 0 : waker.site;
    event.as.wait_end.waker_stack = waker.stack;
    event.as.wait_end.result = (uint64_t)result;
    preload_put_watched(thread, &event);
    thread->waits_for = NULL;
}

void locks_retake(struct preload_thread *thread, struct lock_use use, bool is_held)
{
    struct held_lock *given_up = locks_own_entry(thread, use.lock);
    if (!given_up || !given_up->suspended)
        return;
    remove_entry(thread, given_up);
    if (is_held)
        locks_took_any(thread, use);
}

void locks_thread_ends(struct preload_thread *thread)
{
    settle_cancelled_wait(thread);
    for (uint32_t i = 0; i < thread->held_count; i++) {
        struct held_lock *held = &thread->held[i];
        struct lock_use use = {held->lock, held->site, held->type, held->flags};
        struct lock_holder holder = {thread->tid, held->site};
        if (use.lock && !(use.flags & LOCK_ROBUST) && locks_own_entry(thread, use.lock) == held)
            locks_put_note(thread, use, NOTE_EXIT_HOLDING, holder);
    }
    SHARED(thread->held_count) = 0;
    locks_report_counts(thread);
}
