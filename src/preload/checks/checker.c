/* The lives of the checkers, in a process and in each thread. */
#include "preload/checks/checker.h"

#include "preload/checks/accesses.h"
#include "preload/checks/cache.h"
#include "preload/checks/owners.h"
#include "preload/checks/races.h"

#include <string.h>

#define REBUILT_MOST 256
#define FINDING_SLOTS 16384
#define FINDING_PROBES 32
#define LATCH_SPINS 200
#define MAIN_STACK_BYTES ((size_t)8 << 20)
/* Above a thread's first frame lie libc's frames, its record of the thread, and spare room for
 * thread-local variables. */
#define ABOVE_STACK_BYTES 8192

struct range {
    uintptr_t start, size;
};

extern char **environ;

uint32_t checks_classes;
#if PRELOAD_HAS_TLS
__thread struct checker *checker_self __attribute__((tls_model("initial-exec")));
#else
struct checker *checker_hints[STACK_HINTS];
#endif

static uint32_t notes, reported_notes;
static struct range own_code, rebuilt[REBUILT_MOST];
static uint32_t rebuilt_count;
static uint32_t findings[FINDING_SLOTS];
static size_t thread_local_bytes;

/* Notes. */

static void put_notes(struct preload_thread *thread)
{
    const uint32_t all = SHARED(notes);
    struct event event = preload_event(thread, KIND_CHECK_NOTE);
    event.as.check_note.notes = all & ~shared_change_bits(&reported_notes, 0, all);
    if (event.as.check_note.notes)
        preload_put(thread, &event);
}

/* A thread that is busy leaves it to whoever comes next. */
void checks_note(unsigned note)
{
    if (!(note & ~SHARED(reported_notes)) || !checks_classes)
        return;
    shared_change_bits(&notes, 0, note);
    struct preload_thread *thread = preload_own_thread() ? preload_enter(EVENTS_CHECKS) : NULL;
    if (thread) {
        put_notes(thread);
        preload_leave(thread);
    }
}

/* The slot that has the pair, or where it would go; or NULL. */
static uint32_t *finding_slot(uintptr_t one, uintptr_t other, uint32_t *key)
{
    const uint64_t hash = ((uint64_t)one * 0x9e3779b97f4a7c15U ^ other) * 0xc2b2ae3d27d4eb4fU;
    *key = (uint32_t)(hash >> 24) | 1;
    for (uint32_t probe = 0; probe < FINDING_PROBES; probe++) {
        uint32_t *slot = &findings[((uint32_t)(hash >> 48) + probe) % FINDING_SLOTS];
        if (!SHARED(*slot) || SHARED(*slot) == *key)
            return slot;
    }
    checks_note(CHECK_TOO_MANY_FINDINGS);
    return NULL;
}

bool checks_is_old_finding(uintptr_t one, uintptr_t other)
{
    uint32_t key;
    const uint32_t *slot = finding_slot(one, other, &key);
    return !slot || SHARED(*slot) == key;
}

bool checks_is_new_finding(uintptr_t one, uintptr_t other)
{
    uint32_t key;
    for (uint32_t *slot; (slot = finding_slot(one, other, &key)) && SHARED(*slot) != key;)
        if (shared_replace(slot, 0, key))
            return true;
    return false;
}

/* It sleeps, since on one CPU the holder cannot go on while a more urgent thread spins. */
void latch_wait(uint32_t *latch)
{
    for (unsigned tries = 0; SHARED(*latch) || !shared_replace(latch, 0, 1); tries++)
        if (tries >= LATCH_SPINS)
            system_wait_a_little(&(uint64_t){0});
}

/* Code. */

bool checks_is_rebuilt(uintptr_t code)
{
    for (uint32_t i = 0; i < SHARED(rebuilt_count) && i < REBUILT_MOST; i++)
        if (code - rebuilt[i].start < SHARED(rebuilt[i].size))
            return true;
    return false;
}

void checks_note_rebuilt(uintptr_t code)
{
    struct preload_thread *thread = preload_enter(EVENTS_CHECKS);
    if (!thread)
        return;
    const struct module *module = modules_find(thread, code);
    const uint32_t index =
        module && !checks_is_rebuilt(code) ? shared_add(&rebuilt_count, 1) - 1 : REBUILT_MOST;
    if (index < REBUILT_MOST) {
        rebuilt[index].start = module->start;
        shared_fence();
        SHARED(rebuilt[index].size) = module->end - module->start;
    }
    preload_leave(thread);
    checks_note(CHECK_REBUILT);
}

bool checks_want(uintptr_t site)
{
    return checks_classes && site - own_code.start >= own_code.size;
}

void checks_access(struct access access)
{
    struct checker *checker = access.size ? checker_own() : NULL;
    if (!checker || checker->is_in_allocator || access.address + access.size < access.address)
        return;
    if (checks_classes & EVENTS_ACCESSES)
        accesses_check(checker, access);
    if (checks_classes & EVENTS_RACES && (!access.routine || checks_is_rebuilt(access.site)))
        races_check_range(checker, access.address, access.size,
                          access.use == USE_WRITE ? CELL_WRITES : 0, access.site);
    if (checks_classes & EVENTS_CACHE)
        cache_touch_range(checker, access);
}

/* The process. */

static void measure_objects(void)
{
    for (uint32_t i = 0; i < objects_count(); i++) {
        const struct object *object = objects_at(i);
        for (unsigned n = 0; n < object->segment_count; n++) {
            const ElfW(Phdr) *segment = &object->segments[n];
            if (segment->p_type == PT_TLS)
                thread_local_bytes += segment->p_memsz + segment->p_align;
            if (object == objects_ours() && segment->p_type == PT_LOAD && segment->p_flags & PF_X)
                own_code = (struct range){object->bias + segment->p_vaddr, segment->p_memsz};
        }
    }
}

void checks_start(void)
{
    uint32_t classes = preload_process.classes & EVENTS_CHECKS;
    measure_objects();
    if (classes & (EVENTS_RACES | EVENTS_CACHE) && !owners_start())
        classes &= EVENTS_ACCESSES;
    if (classes & EVENTS_RACES && !races_start())
        classes &= ~(uint32_t)EVENTS_RACES;
    if (classes & EVENTS_ACCESSES && !accesses_start())
        classes &= ~(uint32_t)EVENTS_ACCESSES;
    if (classes != (preload_process.classes & EVENTS_CHECKS))
        notes |= CHECK_OUT_OF_MEMORY;
    if (classes & EVENTS_ACCESSES && !guards_start())
        notes |= CHECK_OTHER_ALLOCATOR;
    const unsigned cache_failure = classes & EVENTS_CACHE ? cache_start() : 0;
    notes |= cache_failure;
    checks_classes = cache_failure ? classes & ~(uint32_t)EVENTS_CACHE : classes;
}

/* The hooks do not pass through the core, which would start again only at its next call. */
void checks_after_fork(void)
{
    if (checks_classes)
        preload_enter_slowly(0);
}

void checks_exit(void)
{
    struct checker *checker = checks_classes ? checker_own() : NULL;
    if (!checker)
        return;
    if (checks_classes & EVENTS_ACCESSES) {
        accesses_settle(checker);
        guards_check_all(checker);
    }
    if (checks_classes & EVENTS_CACHE)
        cache_report_all();
    checks_note(CHECK_ENDED);
}

/* A child of vfork() has its parent's memory, and nothing of its own to report. */
WRAPPER(long, _exit, WORDS)
{
    if (checks_classes && !preload_process.in_namespace &&
        system_call(CALL_GETPID, 0, 0, 0) == preload_process.pid)
        checks_exit();
    return CALL_WITH_WORDS(_exit);
}

/* Threads. */

static struct checker *checker_for(struct preload_thread *thread)
{
    struct checker *checker = memory_take_once(&thread->checker, sizeof *checker);
    if (checker)
        checker->thread = thread;
    else
        checks_note(CHECK_OUT_OF_MEMORY);
    return checker;
}

struct checker *checker_meet(void)
{
    struct preload_thread *thread = preload_own_thread();
    if (!thread && (thread = preload_enter(EVENTS_CHECKS)))
        preload_leave(thread);
    struct checker *checker = thread ? thread->checker : NULL;
    if (!checker || !checker->stack_high)
        return NULL;
#if PRELOAD_HAS_TLS
    checker_self = checker;
#else
    const uintptr_t page = checker_stack_page();
    /* The caller's frame may be on the next page. */
    for (uintptr_t each = page; each <= page + 1; each++) {
        if (each == page || each << STACK_PAGE_BITS < checker->stack_high) {
            checker->stack_pages[each % STACK_PAGES_KNOWN] = each;
            *checker_hint(each) = checker;
        }
    }
#endif
    return checker;
}

const struct checker *checker_with_stack(uintptr_t address)
{
    for (uint32_t i = 0; i < threads_count(); i++) {
        const struct preload_thread *thread = threads_at(i);
        const struct checker *checker = thread ? SHARED(thread->checker) : NULL;
        if (checker && address >= checker->stack_low && address < checker->stack_high)
            return checker;
    }
    return NULL;
}

static size_t stack_bytes_of(const void *attributes)
{
    long usual[16];
    size_t bytes = 0;
    if (!attributes && PRELOAD_REAL_NAMED(int (*)(void *), "pthread_attr_init")(usual) == 0)
        attributes = usual;
    if (attributes)
        PRELOAD_REAL_NAMED(int (*)(const void *, size_t *), "pthread_attr_getstacksize")
    (attributes, &bytes);
    return bytes;
}

void checks_thread_comes(struct preload_thread *parent, struct preload_thread *child,
                         const void *attributes)
{
    struct checker *checker = checks_classes ? checker_for(child) : NULL;
    if (!checker)
        return;
    checker->stack_bytes = stack_bytes_of(attributes);
    if (checks_classes & EVENTS_RACES)
        clocks_hand_down(parent->checker, checker);
}

static void forget_stack(struct checker *checker)
{
    checker->stack_low = checker->stack_high = checker->stack_bytes = checker->epoch = 0;
    memset(checker->stack_pages, 0, sizeof checker->stack_pages);
}

/* Only the thread that forked is left, and whatever the others did is over. */
static void begin_child(struct checker *checker)
{
    for (uint32_t i = 0; i < threads_count(); i++)
        if (threads_at(i)->checker && threads_at(i)->checker != checker)
            forget_stack(threads_at(i)->checker);
    memset(findings, 0, sizeof findings);
    notes &= ~(uint32_t)CHECK_ENDED;
    reported_notes = 0;
    if (checks_classes & EVENTS_RACES)
        clocks_begin_child(checker);
    if (checks_classes & EVENTS_ACCESSES)
        guards_begin_child();
    if (checks_classes & EVENTS_CACHE)
        cache_begin_child();
}

static void begin_thread(struct checker *checker, bool is_main)
{
    const uintptr_t here = (uintptr_t)__builtin_frame_address(0);
    const size_t bytes = checker->stack_bytes ? checker->stack_bytes
                         : is_main            ? MAIN_STACK_BYTES
                                              : stack_bytes_of(NULL);
    checker->stack_high = is_main                      ? (uintptr_t)environ
                          : checker->thread->stack_top ? checker->thread->stack_top
                                                       : here;
    checker->stack_low = checker->stack_high > bytes ? checker->stack_high - bytes : 0;
    checker->is_in_allocator = false;
    if (checks_classes & EVENTS_RACES) {
        /* libc gives an ended thread's stack and thread-local variables to a new one. */
        races_forget(checker->stack_low, bytes + thread_local_bytes + ABOVE_STACK_BYTES);
        clocks_begin(checker);
    }
    if (checks_classes & EVENTS_CACHE)
        cache_begin_thread(checker);
}

void checks_thread_begins(struct preload_thread *thread, unsigned page_flags)
{
    struct checker *checker = preload_process.classes & EVENTS_CHECKS ? checker_for(thread) : NULL;
    if (!checker)
        return;
    if (page_flags & PAGE_FORKED)
        begin_child(checker);
    if (!(page_flags & PAGE_FORKED) || !checker->stack_high)
        begin_thread(checker, page_flags);
    notes |= page_flags ? CHECK_BEGAN : 0;
    put_notes(thread);
    if (page_flags && checks_classes & EVENTS_CACHE)
        cache_put_shapes(thread);
}

void checks_thread_ends(struct preload_thread *thread)
{
    struct checker *checker = thread->checker;
    if (!checker || !checker->stack_high)
        return;
    if (checks_classes & EVENTS_ACCESSES)
        accesses_settle_busy(checker);
    if (checks_classes & EVENTS_RACES)
        clocks_end(checker);
    if (checks_classes & EVENTS_CACHE)
        cache_end_thread(checker);
    put_notes(thread);
    forget_stack(checker);
#if PRELOAD_HAS_TLS
    checker_self = NULL;
#endif
}

/* Locks. */

void checks_before_lock(struct lock_call call)
{
    struct checker *checker = checks_classes ? checker_own() : NULL;
    if (!checker)
        return;
    if (checks_classes & EVENTS_ACCESSES && call.type != LOCK_JOIN && call.type != LOCK_FUTEX)
        accesses_check(checker,
                       (struct access){(uintptr_t)call.lock, 1, call.site, NULL, USE_COPY});
    if (checks_classes & EVENTS_ACCESSES)
        accesses_settle(checker);
    if (checks_classes & EVENTS_CACHE && call.role >= ORDERS_WAITING)
        cache_report_if_due(checker);
    if (checks_classes & EVENTS_RACES && call.role >= ORDERS_GIVING)
        clocks_give(checker, call);
}

void checks_after_lock(struct lock_call call, bool has_succeeded)
{
    const bool orders = call.role == ORDERS_TAKING ? has_succeeded : call.role >= ORDERS_WAITING;
    struct checker *checker = orders && checks_classes & EVENTS_RACES ? checker_own() : NULL;
    if (checker)
        clocks_take(checker, call);
}

/* The heap. */

void checks_after_alloc(uintptr_t start, size_t size, uint32_t stack)
{
    if (checks_classes & EVENTS_ACCESSES)
        guards_note_stack(start, stack);
    if (checks_classes & (EVENTS_RACES | EVENTS_CACHE))
        owners_set(start, checks_classes & EVENTS_CACHE ? size : 1, stack);
    if (checks_classes & EVENTS_RACES)
        races_forget(start, size);
    if (UNLIKELY(SHARED(notes) != SHARED(reported_notes)))
        checks_note(SHARED(notes));
}

void checks_before_free(uintptr_t start, size_t size, uint32_t stack, uintptr_t site)
{
    struct checker *checker = checks_classes ? checker_own() : NULL;
    if (!checker)
        return;
    checker->freed_at = stack;
    if (checks_classes & EVENTS_RACES)
        races_free(checker, start, size, site);
    if (checks_classes & EVENTS_CACHE)
        owners_clear(start, size);
}
