/* Where the library's core calls the checkers, which are in checks/.
 *
 * They are only in stint-preload-checks.so, which is built with PRELOAD_CHECKS and is loaded in
 * place of stint-preload.so. In that one these do nothing. */
#ifndef STINT_PRELOAD_CHECKS_H
#define STINT_PRELOAD_CHECKS_H

#include "preload/preload.h"

#pragma GCC visibility push(hidden)

/* What a call on a lock does to the order of threads. */
enum lock_role {
    ORDERS_NOTHING,
    ORDERS_TAKING,  /* if it succeeds, it comes after whoever gave the lock */
    ORDERS_GIVING,  /* an unlock, or a post */
    ORDERS_WAITING, /* it gives a mutex and takes it again */
    ORDERS_MEETING, /* a barrier */
};

struct lock_call {
    void *lock; /* for a wait, the mutex */
    uintptr_t site;
    uint8_t type; /* enum lock_type */
    uint8_t role; /* enum lock_role */
};

#ifdef PRELOAD_CHECKS
#define CHECKS_CALL(declaration, otherwise) declaration;
#else
#define CHECKS_CALL(declaration, otherwise) \
    static inline declaration               \
    {                                       \
        return otherwise;                   \
    }
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
#endif

/* NOLINTBEGIN(misc-unused-parameters) */

/* Something of enum check_note has become true. It may be called anywhere. */
CHECKS_CALL(void checks_note(unsigned note), )

/* The area has been attached, and there is still one thread. */
CHECKS_CALL(void checks_start(void), )
CHECKS_CALL(void checks_after_fork(void), )
CHECKS_CALL(void checks_exit(void), )

/* These are called while the calling thread is busy. `attributes` are pthread_create()'s. */
CHECKS_CALL(void checks_thread_comes(struct preload_thread *parent, struct preload_thread *child,
                                     const void *attributes), )
CHECKS_CALL(void checks_thread_begins(struct preload_thread *thread, unsigned page_flags), )
CHECKS_CALL(void checks_thread_ends(struct preload_thread *thread), )

/* These are called while it is not. */
CHECKS_CALL(void checks_before_lock(struct lock_call call), )
CHECKS_CALL(void checks_after_lock(struct lock_call call, bool has_succeeded), )
CHECKS_CALL(void checks_after_alloc(uintptr_t start, size_t size, uint32_t stack), )
CHECKS_CALL(void checks_before_free(uintptr_t start, size_t size, uint32_t stack, uintptr_t site), )

/* What stands between the wrapper of this function and the real allocator; or NULL. */
CHECKS_CALL(void *checks_allocator(const char *name), NULL)
/* The answer to fpathconf(-1, name); or 0. */
CHECKS_CALL(long checks_answer(int name), 0)

/* NOLINTEND(misc-unused-parameters) */

#ifndef PRELOAD_CHECKS
#pragma GCC diagnostic pop
#endif

#pragma GCC visibility pop

#endif
