/* What a thread holds and waits for, and the records that say so. pthread.c calls these, each
 * between preload_enter() and preload_leave().
 *
 * Nothing is kept for each lock, so their number does not matter. A thread lists what it holds, and
 * a small table of hints says whom to ask about a lock. */
#ifndef STINT_PRELOAD_LOCKS_H
#define STINT_PRELOAD_LOCKS_H

#include "preload/internal.h"

#pragma GCC visibility push(hidden)

#define EVENTS_LOCKING (EVENTS_WAITS | EVENTS_LOCKS)
#define HINT_BITS 10

/* One call on a lock. */
struct lock_use {
    void *lock;
    uintptr_t site;
    uint8_t type;  /* enum lock_type */
    uint8_t flags; /* enum lock_flag */
};

/* Who last took or signalled one of the locks that hash here. Read without any lock, and checked.
 */
struct lock_hint {
    void *lock;
    struct preload_thread *thread;
    uintptr_t site;   /* of a signal */
    uint16_t signals; /* counts them */
    uint16_t lives;   /* counts creations */
    uint32_t stack;   /* of a signal, where its site would say little; or 0 */
};

extern struct lock_hint lock_hints[1 << HINT_BITS];

/* Where this libc keeps what the library reads in a mutex; all zero for an unknown libc. */
extern struct mutex_layout {
    uint8_t kind_word, lock_word, owner_word;
    int robust_bit, inherit_bit;
    int plain_mask; /* without these bits of its kind, and not adaptive, its last word is unused */
    uint8_t rwlock_spare; /* the offset of a byte that is unused in a read-write lock; or 0 */
} mutex_layout;

struct lock_holder {
    int32_t tid; /* 0 if none was found */
    uintptr_t site;
    struct held_lock *entry;
    uint32_t stack; /* as in the hint */
};

static inline struct lock_hint *hint_of(const void *lock)
{
    return &lock_hints[(uint32_t)(uintptr_t)lock * 0x9e3779b1U >> (32 - HINT_BITS)];
}

/* libc keeps other things in an owner's place too. */
static inline bool is_tid(int number)
{
    return number > 0 && number <= 1 << 22;
}

static inline unsigned mutex_flags(const void *mutex)
{
    int kind = ((const int *)mutex)[mutex_layout.kind_word];
    if (LIKELY(!(kind & (mutex_layout.robust_bit | mutex_layout.inherit_bit))))
        return 0;
    return (kind & mutex_layout.robust_bit ? LOCK_ROBUST : 0) |
           (kind & mutex_layout.inherit_bit ? LOCK_INHERITS : 0);
}

/* A std::mutex or std::shared_mutex is made and unmade without a call, so a new one at an old
 * address would inherit the old one's order. Making one zeroes a part that libc then never uses:
 * a mark there tells them apart. It is read and written only within the program's own calls on that
 * lock, since one that is held may have been freed. */
enum lock_mark {
    MARK_NOT_NEEDED,
    MARK_MISSING,
    MARK_OWED, /* it has been reported as new, and is marked when it is unlocked */
};

#define KIND_ADAPTIVE 3

static inline uintptr_t *spare_word(void *mutex)
{
    return (uintptr_t *)mutex + (sizeof(long) == 8 ? 4 : 5);
}

static inline enum lock_mark mark_of(struct lock_use use)
{
    if (use.type == LOCK_READ || use.type == LOCK_WRITE)
        return mutex_layout.rwlock_spare &&
                       !SHARED(((uint8_t *)use.lock)[mutex_layout.rwlock_spare])
                   ? MARK_MISSING
                   : MARK_NOT_NEEDED;
    if (use.type != LOCK_MUTEX || !mutex_layout.plain_mask || *spare_word(use.lock))
        return MARK_NOT_NEEDED;
    int kind = ((int *)use.lock)[mutex_layout.kind_word];
    bool is_plain = !(kind & mutex_layout.plain_mask) && (kind & 3) != KIND_ADAPTIVE;
    return is_plain ? MARK_MISSING : MARK_NOT_NEEDED;
}

struct lock_tally *locks_retarget(struct preload_thread *thread, struct lock_use use,
                                  unsigned slot);
bool locks_make_room(struct preload_thread *thread);
void locks_put_acquire(struct preload_thread *thread, struct lock_use use, unsigned slot);
void locks_put_release(struct preload_thread *thread, void *lock);
void locks_note_nesting(struct preload_thread *thread);
bool locks_release_slowly(struct preload_thread *thread, void *lock);

static inline struct lock_tally *locks_tally(struct preload_thread *thread, struct lock_use use,
                                             unsigned slot)
{
    struct lock_tally *tally = &thread->tallies[slot];
    if (UNLIKELY(tally->lock != (uintptr_t)use.lock ||
                 tally->use != TALLY_USE(use.site, use.type, use.flags)))
        return locks_retarget(thread, use, slot);
    return tally;
}

/* Writes the short form of an operation, if the page has the slot filled and room to spare. */
static inline bool locks_put_short(struct preload_thread *thread, unsigned code, unsigned slot)
{
    uint8_t *at = thread->at;
    if (UNLIKELY(!thread->is_slot_filled[slot] || thread->end - at <= VARINT_MOST))
        return false;
    uint64_t now = preload_now(thread);
    uint64_t step = zigzag(now - thread->coder.time_ns);
    thread->coder.time_ns = now;
    *at = (uint8_t)(code + slot);
    preload_commit(thread, varint_put(at + 1, step));
    return true;
}

static inline bool locks_records_all(void)
{
    return SHARED(preload_switch.classes) & EVENTS_LOCKS;
}

static inline void locks_claim_hint(struct preload_thread *thread, void *lock)
{
    struct lock_hint *hint = hint_of(lock);
    if (SHARED(hint->thread) != thread || SHARED(hint->lock) != lock) {
        SHARED(hint->thread) = thread;
        SHARED(hint->lock) = lock;
    }
}

/* The thread has just taken a lock. */
static inline __attribute__((always_inline)) void locks_took(struct preload_thread *thread,
                                                             struct lock_use use)
{
    unsigned slot = block_slot((uintptr_t)use.lock, use.site);
    uint32_t count = thread->held_count;
    if (LIKELY(count < thread->held_room) || locks_make_room(thread)) {
        struct held_lock held = {
            use.lock, use.site, use.type, use.flags, (uint8_t)slot, (uint8_t)mark_of(use), false};
        thread->held[count] = held;
        shared_publish(&thread->held_count, count + 1);
    } else {
        thread->held_beyond++;
    }
    locks_claim_hint(thread, use.lock);
    struct lock_tally *tally = locks_tally(thread, use, slot);
    if (count && !(use.flags & (LOCK_TRIED | LOCK_TIMED)))
        locks_note_nesting(thread);
    if (!locks_records_all())
        SHARED(tally->count) = tally->count + 1;
    else if (!locks_put_short(thread, BLOCK_ACQUIRE, slot))
        locks_put_acquire(thread, use, slot);
}

/* The same, for all but the commonest call, which keeps the library small. */
void locks_took_any(struct preload_thread *thread, struct lock_use use);

/* The thread is about to release a lock. False if it does not hold it. */
static inline __attribute__((always_inline)) bool locks_release(struct preload_thread *thread,
                                                                void *lock)
{
    uint32_t count = thread->held_count;
    if (UNLIKELY(!count || thread->held[count - 1].lock != lock || thread->waits_for ||
                 thread->held[count - 1].mark == MARK_OWED))
        return locks_release_slowly(thread, lock);
    if (locks_records_all()) {
        unsigned slot = thread->held[count - 1].slot;
        const struct lock_tally *tally = &thread->tallies[slot];
        if (tally->lock != (uintptr_t)lock || !locks_put_short(thread, BLOCK_RELEASE, slot))
            locks_put_release(thread, lock);
    }
    SHARED(thread->held_count) = count - 1;
    return true;
}

/* The thread's own innermost entry for a lock, or NULL. */
struct held_lock *locks_own_entry(struct preload_thread *thread, const void *lock);
/* If the hint does not tell, it asks up to `most` threads. */
struct lock_holder locks_find_holder(struct preload_thread *thread, struct lock_use use,
                                     uint32_t most);
#define ASK_ALL UINT32_MAX
/* So that a wait costs no more in a program with thousands of threads. */
#define ASK_BEFORE_WAIT 128

/* Who has taken or signalled the lock last, if that was another thread. */
struct lock_holder locks_last_user(const struct preload_thread *thread, const void *lock);
/* The same, if it has been signalled since its hint had counted `signals`. */
struct lock_holder locks_signaller_since(const struct preload_thread *thread, const void *lock,
                                         unsigned signals);

/* Counts a use that holds nothing afterwards. */
void locks_count(struct preload_thread *thread, struct lock_use use);
/* The thread is about to signal a condition, post a semaphore or arrive at a barrier. */
void locks_signal(struct preload_thread *thread, struct lock_use use, uint32_t stack);

/* A wait on a condition gives up `mutex`; else it is NULL. */
void locks_wait_begin(struct preload_thread *thread, struct lock_use use, struct lock_holder holder,
                      void *mutex);
/* `result` is 0 or an errno value. */
void locks_wait_end(struct preload_thread *thread, void *lock, int result,
                    struct lock_holder waker);

/* After a wait on a condition: the mutex is back, unless it could not be had. */
void locks_retake(struct preload_thread *thread, struct lock_use use, bool is_held);

void locks_put_life(struct preload_thread *thread, struct lock_use use, enum lock_change change);
void locks_put_note(struct preload_thread *thread, struct lock_use use, enum lock_note note,
                    struct lock_holder holder);
/* The lock is being destroyed or made anew, so the thread's counts and holds of it end. */
void locks_forget(struct preload_thread *thread, void *lock);

#pragma GCC visibility pop

#endif
