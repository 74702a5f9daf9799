/* The entries and returns of patched functions, and the stubs that they return through (glue.h). */
#include "preload/calls/calls.h"
#include "preload/calls/cpu.h"

#include "base/trace_plan.h"

#define STUBS_IN_GROUP (STUB_GROUP_BYTES / STUB_BYTES)
#define PROBES_MOST 256

enum site_state {
    SITE_NEW,
    SITE_KNOWN,     /* and the host has been told */
    SITE_GENERATED, /* in code of no file, whose maker may read the return addresses on the stack */
};

struct return_site return_sites[STUB_COUNT];

/* In which the host has been told of all stubs and copied instructions. */
static uint32_t told_epoch;

bool returns_is_stub(uintptr_t address)
{
    return address - (uintptr_t)glue_stubs < (uintptr_t)STUB_COUNT * STUB_BYTES;
}

static inline struct return_site *site_of(uintptr_t stub)
{
    return &return_sites[(stub - (uintptr_t)glue_stubs) / STUB_BYTES];
}

static inline uintptr_t stub_of(const struct return_site *site)
{
    return (uintptr_t)glue_stubs + (uintptr_t)(site - return_sites) * STUB_BYTES;
}

uintptr_t returns_true_address(uintptr_t address)
{
    return returns_is_stub(address) ? site_of(address)->address : address;
}

/* Sites that are near each other get stubs that are, for the sake of the caches. */
static inline uint32_t first_index(uintptr_t address)
{
    return (uint32_t)(address / 8) % STUB_COUNT;
}

static bool returns_from_signal(uintptr_t address)
{
    const uintptr_t last_word = (address + SIGNAL_RETURN_BYTES - 1) & -sizeof(uintptr_t);
    return system_can_read(address & -sizeof(uintptr_t)) && system_can_read(last_word) &&
           cpu_returns_from_signal((const uint8_t *)address);
}

/* NULL if all stubs are taken. */
static __attribute__((noinline)) struct return_site *find_site(uintptr_t address)
{
    uint32_t index = first_index(address);
    for (uint32_t probe = 1; address && probe <= PROBES_MOST;
         index = (index + probe++) % STUB_COUNT) {
        struct return_site *site = &return_sites[index];
        if (index % STUBS_IN_GROUP == 0)
            continue;
        /* An unwinder finds a signal's saved registers by the true size of the frame before. */
        if (!SHARED(site->address) && shared_replace_pointer(&site->address, NULL, (void *)address))
            site->frame_bytes = returns_from_signal(address) ? 0 : 2;
        if (SHARED(site->address) == address)
            return site;
    }
    return NULL;
}

void returns_put_moved(struct preload_thread *thread, uintptr_t address, size_t size,
                       uintptr_t origin, size_t copy_size)
{
    struct event event = preload_event(thread, KIND_MOVED_CODE);
    event.time_ns--; /* before its uses, also on a clock that moves in steps */
    event.as.moved_code.address = address;
    event.as.moved_code.size = size;
    event.as.moved_code.origin = origin;
    event.as.moved_code.is_return = returns_is_stub(address);
    event.as.moved_code.copy_size = copy_size;
    preload_put(thread, &event);
}

static void put_site(struct preload_thread *thread, const struct return_site *site)
{
    returns_put_moved(thread, stub_of(site), STUB_BYTES, site->address, 0);
}

/* The site that a call is to return through; or NULL. */
static __attribute__((noinline)) struct return_site *usable_site(struct preload_thread *thread,
                                                                 uintptr_t address)
{
    struct return_site *site = find_site(address);
    if (site && site->state == SITE_NEW) {
        bool is_usable = modules_find(thread, address - 1) || returns_from_signal(address);
        if (is_usable)
            put_site(thread, site);
        site->state = is_usable ? SITE_KNOWN : SITE_GENERATED;
    }
    return site && site->state == SITE_KNOWN ? site : NULL;
}

/* For a reader who joins late, and in a forked child. */
static __attribute__((noinline)) void tell_again(struct preload_thread *thread, uint32_t epoch)
{
    const uint32_t before = SHARED(told_epoch);
    if (!shared_replace(&told_epoch, before, epoch) || !before)
        return;
    patch_put_all_moved(thread);
    for (const struct return_site *site = return_sites; site < return_sites + STUB_COUNT; site++)
        if (SHARED(site->state) == SITE_KNOWN)
            put_site(thread, site);
}

static inline void keep_host_told(struct preload_thread *thread)
{
    uint32_t epoch = SHARED(preload_process.own_epoch) + SHARED(preload_process.area->epoch);
    if (UNLIKELY(epoch != SHARED(told_epoch)))
        tell_again(thread, epoch);
}

bool returns_divert_landing(struct preload_thread *thread, uintptr_t *return_address)
{
    struct return_site *site = usable_site(thread, *return_address);
    if (site) {
        site->is_landing = true;
        *return_address = stub_of(site);
    }
    return site != NULL;
}

static __attribute__((noinline)) void enter_in_handler(struct call call, uintptr_t *return_address)
{
    struct preload_thread *thread = calls_interrupted_thread();
    call.returns_to = returns_true_address(call.returns_to);
    const struct return_site *site = thread ? find_site(call.returns_to) : NULL;
    if (site && site->state != SITE_GENERATED && calls_defer(thread, &call, false))
        *return_address = stub_of(site);
}

static __attribute__((noinline)) void enter_slowly(struct preload_thread *thread, struct call call,
                                                   uintptr_t *return_address, uint64_t ticks)
{
    const bool is_tail = returns_is_stub(call.returns_to);
    call.returns_to = returns_true_address(call.returns_to);
    const struct return_site *site = usable_site(thread, call.returns_to);
    calls_begin_slowly(thread, &call, is_tail, ticks);
    if (site)
        *return_address = stub_of(site);
    else /* it is counted, but its return will not be seen */
        calls_end_slowly(thread, &call, ticks);
}

uintptr_t returns_enter(uintptr_t link, uintptr_t *return_address, uintptr_t sp)
{
    if (UNLIKELY(link > (uintptr_t)glue_detours && link <= (uintptr_t)glue_detours_end))
        return detours_enter(link, return_address, sp);
    const struct patched *patched = (const struct patched *)(link - LEAD_BYTES) - 1;
    const struct call call = {patched->function, *return_address, 0, sp, patched};
    struct preload_thread *thread = calls_enter();
    if (UNLIKELY(!thread)) {
        enter_in_handler(call, return_address);
        return patched->copy;
    }
    keep_host_told(thread);
    const uint64_t ticks = preload_now(thread);
    const struct open_calls *open = thread->calls;
    const struct return_site *site = &return_sites[first_index(call.returns_to)];
    const bool is_inside = open->count ? open->calls[open->count - 1].call.sp - sp - 1 < NEAR_BYTES
                                       : !parked_any_unseen;
    if (LIKELY(site->address == call.returns_to && site->state == SITE_KNOWN && is_inside &&
               !patched->deadline_ns && !(patched->family & FAMILY_PART) &&
               calls_begin(thread, &call, patched->family, ticks)))
        *return_address = stub_of(site);
    else
        enter_slowly(thread, call, return_address, ticks);
    calls_leave(thread);
    return patched->copy;
}

/* A handler's own setjmp() is not diverted, so a landing means that it has jumped out of the hook.
 * That may have been half way through a record. */
static __attribute__((noinline)) void leave_in_handler(const struct return_site *site,
                                                       struct call returning)
{
    struct preload_thread *thread = calls_interrupted_thread();
    if (thread && site->is_landing) {
        pages_turn(thread, 0);
        calls_write_deferred(thread);
        calls_end_slowly(thread, &returning, preload_now(thread));
        calls_leave(thread);
    } else if (thread) {
        calls_defer(thread, &returning, true);
    }
}

uintptr_t returns_leave(uintptr_t stub, uintptr_t sp)
{
    const struct return_site *site = site_of(stub);
    const struct call returning = {.returns_to = site->address, .sp = sp};
    struct preload_thread *thread = calls_enter();
    if (UNLIKELY(!thread)) {
        leave_in_handler(site, returning);
        return returning.returns_to;
    }
    calls_end(thread, &returning, preload_now(thread));
    keep_host_told(thread);
    calls_leave(thread);
    return returning.returns_to;
}

#ifdef __arm__
/* ARM's tables cannot say how to get through a stub, so this is the stubs' personality routine. */
int returns_unwind_stub(int state, void *exception, struct arm_unwinder *unwinder)
{
    enum {
        CONTINUE_UNWIND = 8,
        FAILURE = 9
    };
    (void)state, (void)exception;
    if (!returns_is_stub(unwinder->pc))
        return FAILURE;
    unwinder->pc = returns_true_address(unwinder->pc);
    return CONTINUE_UNWIND;
}
#endif
