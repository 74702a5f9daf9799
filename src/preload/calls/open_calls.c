/* All that happens to a thread's open calls but a plain call and its return. */
#include "preload/calls/calls.h"

#include "base/trace_plan.h"
#include "stint.h"

#include <string.h>

#define CALLS_FIRST 32
#define CALLS_MOST 65536
#define DEFERRED_MOST 2048
/* Of a thread's innermost calls, so many are searched for one on the same stack as a new call. */
#define NEIGHBOURS_MOST 256
/* The recorder waits for late records a little longer than this. */
#define BACKDATED_MOST_NS 20000000
/* On x86 a hook's stack pointer is below its function's by the hook's arguments and padding. */
#ifdef __i386__
#define HOOK_PUSHED_BYTES 16
#else
#define HOOK_PUSHED_BYTES 0
#endif

struct deferred_call {
    struct call call;
    uint64_t ticks;
    bool returns;
};

/* How a thread has come to be outside calls that have not returned. */
enum leaving {
    LEAVING_FOR_GOOD,
    LEAVING_BY_LANDING, /* if it comes back, that is seen */
    LEAVING_UNSEEN,
};

struct call_limits call_limits;

/* Makes room for one more call. */
static bool make_room(struct open_calls *open)
{
    if (open->count < open->room)
        return true;
    uint32_t room = open->room ? 2 * open->room : CALLS_FIRST;
    struct open_call *calls = room <= CALLS_MOST ? memory_take(room * sizeof *calls) : NULL;
    if (!calls)
        return false;
    if (open->count)
        memcpy(calls, open->calls, open->count * sizeof *calls);
    open->calls = calls;
    open->room = room;
    return true;
}

/* A new thread or a forked child starts with no calls of its own. */
struct preload_thread *calls_enter_slowly(void)
{
    struct preload_thread *thread = preload_enter(EVENTS_CALLS);
    if (!thread)
        return NULL;
    const struct area *area = preload_process.area;
    call_limits.least_ns = area->call_least_ns;
    call_limits.most_depth = area->call_depth ? area->call_depth : CALLS_MOST;
    struct open_calls *open = memory_take_once(&thread->calls, sizeof *open);
    if (!open) {
        pages_note_loss(EVENTS_CALLS);
        preload_leave(thread);
        return NULL;
    }
    if (open->tid != thread->tid)
        *open = (struct open_calls){.room = open->room,
                                    .tid = thread->tid,
                                    .calls = open->calls,
                                    .deferred = open->deferred};
    SHARED(thread->busy) = BUSY_WITH_CALLS;
    return thread;
}

/* Writing. */

/* What tells a suspended call from the process's others. */
static uint32_t number_of(const struct call *call)
{
    uint64_t mixed = (uint64_t)call->sp * 0x9e3779b1U ^ call->function;
    return (uint32_t)(mixed ^ mixed >> 32) | 1U << 31;
}

static void put_enter(struct preload_thread *thread, uint64_t ticks, uint64_t age_ns)
{
    const uint32_t depth = thread->calls->written++;
    const struct open_call *opened = &thread->calls->calls[depth];
    const uintptr_t place = PLACE_OF(opened->call.function);
    if (age_ns || opened->is_resumed)
        quick_put(thread, KIND_CALL_ENTER, ticks, ADDRESS_NOWHERE, depth, place, age_ns,
                  opened->is_resumed ? number_of(&opened->call) : 0);
    else
        quick_put(thread, KIND_SHORT_CALL, ticks, ADDRESS_SECOND, depth, place, 0, 0);
}

static void put_span(struct preload_thread *thread, const struct patched *begun, uint64_t ticks)
{
    struct event event = event_make(KIND_SPAN_END, ticks, CPU_NONE, thread->tid);
    event.clock = thread->clock;
    event.as.span_begin.depth = thread->span_depth;
    if (begun) {
        event.kind = KIND_SPAN_BEGIN;
        event.as.span_begin.deadline_ns = begun->deadline_ns;
        event_set_data(&event, begun->name, strnlen(begun->name, STINT_NAME_MOST));
    }
    preload_put_watched(thread, &event);
}

/* On 32-bit PowerPC, the compiler's own would bring along more code than the whole library has. */
static uint64_t divide(uint64_t number, uint64_t divisor)
{
    uint64_t quotient = 0, rest = 0;
    for (int bits = 64; bits > 0; bits--, number <<= 1) {
        rest = rest << 1 | number >> 63;
        quotient = quotient << 1 | (rest >= divisor);
        rest -= rest >= divisor ? divisor : 0;
    }
    return quotient;
}

/* With a least duration: writes the open calls that have by now lasted long enough, each dated as
 * far back towards its beginning as may be. Returns the time. */
static uint64_t write_lasting(struct preload_thread *thread, uint64_t now_ticks)
{
    const struct open_calls *open = thread->calls;
    uint64_t now_ns = call_limits.least_ns ? preload_monotonic_ns() : 0, last_ticks = 0;
    while (now_ns && open->written < open->count && open->written < call_limits.most_depth) {
        const struct open_call *opened = &open->calls[open->written];
        uint64_t age_ns = now_ns - opened->begin_ns, ticks = opened->begin_ticks;
        if (age_ns < call_limits.least_ns)
            break;
        if (age_ns > BACKDATED_MOST_NS)
            ticks =
                now_ticks - divide((now_ticks - ticks) * (BACKDATED_MOST_NS >> 10), age_ns >> 10);
        last_ticks = ticks > last_ticks ? ticks : last_ticks;
        put_enter(thread, last_ticks, age_ns > BACKDATED_MOST_NS ? age_ns - BACKDATED_MOST_NS : 0);
    }
    return now_ns;
}

/* Opens the call that has been put just past the open ones. */
static void open_next(struct preload_thread *thread, uint64_t ticks)
{
    struct open_calls *open = thread->calls;
    struct open_call *opened = &open->calls[open->count];
    const struct patched *patched = opened->call.patched;
    opened->begin_ns = write_lasting(thread, ticks);
    opened->begin_ticks = ticks;
    opened->family = patched ? patched->family : 0;
    opened->span_level = 0;
    if (open->count++ < call_limits.most_depth && !call_limits.least_ns)
        put_enter(thread, ticks, 0);
    if (patched && patched->deadline_ns) {
        put_span(thread, patched, ticks);
        opened->span_level = ++thread->span_depth;
    }
}

static void push(struct preload_thread *thread, const struct call *call, bool starts_stack,
                 uint64_t ticks)
{
    struct open_calls *open = thread->calls;
    if (open->beyond || !make_room(open)) {
        open->beyond += call->hook_site != 0;
        if (open->count < call_limits.most_depth || !preload_process.area->call_depth)
            pages_note_loss(EVENTS_CALLS);
        return;
    }
    open->calls[open->count] = (struct open_call){*call, .starts_stack = starts_stack};
    open_next(thread, ticks);
}

static void close_innermost(struct preload_thread *thread, bool suspends, uint64_t ticks)
{
    struct open_calls *open = thread->calls;
    const struct open_call *closed = &open->calls[open->count - 1];
    write_lasting(thread, ticks);
    open->count--;
    open->beyond = 0;
    if (closed->span_level) {
        thread->span_depth = closed->span_level - 1;
        put_span(thread, NULL, ticks);
    }
    if (open->written > open->count)
        quick_put(thread, KIND_CALL_EXIT, ticks, ADDRESS_NOWHERE, --open->written,
                  suspends ? number_of(&closed->call) : 0, 0, 0);
}

/* Leaving stacks, and coming back to them. */

static struct parked_call parked_inside(const struct call *call, const struct open_calls *open,
                                        uint32_t outer_count)
{
    const struct call *outer = outer_count ? &open->calls[outer_count - 1].call : NULL;
    return (struct parked_call){*call, outer ? outer->sp : 0, outer ? outer->function : 0};
}

/* Leaves all but the outer `kept` calls, for code whose stack pointer is `sp`. */
static void leave_to(struct preload_thread *thread, uint32_t kept, uintptr_t sp, enum leaving how,
                     uint64_t ticks)
{
    struct open_calls *open = thread->calls;
    bool parks = kept < open->count && !calls_are_near(open->calls[kept].call.sp, sp);
    for (uint32_t i = kept; i < open->count; i++)
        parks |= open->calls[i].starts_stack;
    parks &= how != LEAVING_FOR_GOOD;
    for (bool is_innermost = true; open->count > kept; is_innermost = false) {
        const struct open_call *left = &open->calls[open->count - 1];
        struct parked_call parked = parked_inside(&left->call, open, open->count - 1);
        parked.starts_stack = left->starts_stack || open->count == kept + 1;
        parked.may_resume_unseen = is_innermost && how == LEAVING_UNSEEN;
        if (parks)
            parked_add(&parked);
        close_innermost(thread, parks, ticks);
    }
}

static bool is_the_call(const struct parked_call *parked, const struct call *wanted)
{
    return parked->call.function == wanted->function;
}

static bool take_outer(struct parked_call *parked)
{
    const struct call outer = {parked->outer_function, .sp = parked->outer_sp};
    return outer.function && parked_take(outer.sp, outer.sp, is_the_call, &outer, parked);
}

/* Opens a parked call again, and the others of its stack, inside the thread's present ones. */
static void resume(struct preload_thread *thread, struct parked_call *parked, uint64_t ticks)
{
    struct open_calls *open = thread->calls;
    const uint32_t first = open->count;
    while (make_room(open)) {
        open->calls[open->count++] = (struct open_call){parked->call, .is_resumed = true};
        if (parked->starts_stack || !take_outer(parked))
            break;
    }
    const uint32_t end = open->count;
    for (uint32_t low = first, high = end; low + 1 < high; low++, high--) {
        const struct call swapped = open->calls[low].call;
        open->calls[low].call = open->calls[high - 1].call;
        open->calls[high - 1].call = swapped;
    }
    for (open->count = first; open->count < end; open_next(thread, ticks))
        open->calls[open->count].starts_stack = open->count == first;
}

static bool is_inside(const struct call *call, const struct call *outer, bool is_tail)
{
    if (!outer->hook_site)
        return call->sp < outer->sp ||
               (is_tail && call->sp == outer->sp && call->returns_to == outer->returns_to);
    return call->hook_site ? hooks_is_inside(call, outer)
                           : call->sp <= outer->sp + HOOK_PUSHED_BYTES;
}

static bool is_resumed_by(const struct parked_call *parked, const struct call *call)
{
    return parked->may_resume_unseen && is_inside(call, &parked->call, false);
}

/* How many of the first `count` calls are still open around `call`, if the last is on its stack. */
static uint32_t count_around(const struct open_calls *open, uint32_t count, const struct call *call,
                             bool is_tail)
{
    while (count && !is_inside(call, &open->calls[count - 1].call, is_tail))
        if (open->calls[--count].starts_stack)
            break;
    return count;
}

/* Leaves open just the calls that `call` is made in. True if it is the first on another stack. */
static bool find_place(struct preload_thread *thread, const struct call *call, bool is_tail,
                       uint64_t ticks)
{
    struct open_calls *open = thread->calls;
    struct parked_call parked;
    if (open->is_switching) {
        open->is_switching = false;
        return true;
    }
    for (uint32_t count = open->count; count && open->count - count < NEIGHBOURS_MOST; count--) {
        if (calls_are_near(open->calls[count - 1].call.sp, call->sp)) {
            leave_to(thread, count_around(open, count, call, is_tail), call->sp, LEAVING_UNSEEN,
                     ticks);
            return false;
        }
    }
    if (parked_any_unseen &&
        parked_take(call->sp, call->sp + NEAR_BYTES, is_resumed_by, call, &parked)) {
        resume(thread, &parked, ticks);
        return false;
    }
    return open->count && call->sp > open->calls[open->count - 1].call.sp;
}

/* Functions that jump to one another in a circle would nest without end. */
static void end_earlier_round(struct preload_thread *thread, const struct call *call,
                              uint64_t ticks)
{
    const struct open_calls *open = thread->calls;
    for (uint32_t at = open->count; at-- > 0 && open->calls[at].call.sp == call->sp;)
        if (open->calls[at].call.function == call->function)
            leave_to(thread, at, call->sp, LEAVING_FOR_GOOD, ticks);
}

void calls_begin_slowly(struct preload_thread *thread, const struct call *call, bool is_tail,
                        uint64_t ticks)
{
    const struct open_calls *open = thread->calls;
    bool starts_stack = find_place(thread, call, is_tail, ticks);
    if (is_tail)
        end_earlier_round(thread, call, ticks);
    if (call->patched && call->patched->family & FAMILY_PART && open->count &&
        open->calls[open->count - 1].family == (call->patched->family & ~FAMILY_PART))
        return;
    push(thread, call, starts_stack, ticks);
}

/* Returning. */

/* Ends the innermost call, and those that have jumped to it. */
static void end_returned(struct preload_thread *thread, const struct call *returning,
                         uint64_t ticks)
{
    const struct open_calls *open = thread->calls;
    while (open->count) {
        close_innermost(thread, false, ticks);
        if (returning->hook_site || !open->count ||
            !call_is_ended_by(&open->calls[open->count - 1].call, returning))
            break;
    }
}

static bool is_landing_of(const struct parked_call *parked, const struct call *returning)
{
    return !parked->call.function && parked->call.returns_to == returning->returns_to;
}

static bool is_ended_by(const struct parked_call *parked, const struct call *returning)
{
    return parked->call.function && call_is_ended_by(&parked->call, returning);
}

static void land(struct preload_thread *thread, struct parked_call *landing, uint64_t ticks)
{
    const struct open_calls *open = thread->calls;
    const struct call call = landing->call;
    uint32_t count = open->count;
    while (count && (open->calls[count - 1].call.sp != landing->outer_sp ||
                     open->calls[count - 1].call.function != landing->outer_function))
        count--;
    if (count || !landing->outer_function)
        leave_to(thread, count, call.sp, LEAVING_BY_LANDING, ticks);
    else if (take_outer(landing))
        resume(thread, landing, ticks);
    else
        find_place(thread, &call, false, ticks);
}

/* A function may jump to its exit hook once it has given up a large frame. */
static uint32_t count_up_to_function(const struct open_calls *open, uintptr_t function)
{
    uint32_t count = open->count;
    while (count && open->calls[count - 1].call.function != function)
        count--;
    return count;
}

void calls_end_slowly(struct preload_thread *thread, const struct call *returning, uint64_t ticks)
{
    struct open_calls *open = thread->calls;
    const uintptr_t sp = returning->sp;
    const uintptr_t slack = returning->hook_site ? NEAR_BYTES : POPPED_BYTES_MOST;
    struct parked_call parked;
    open->is_switching = false;
    if (open->beyond && returning->hook_site) {
        open->beyond--;
        return;
    }
    uint32_t count = open->count;
    while (count && !call_is_ended_by(&open->calls[count - 1].call, returning))
        count--;
    if (!count && !returning->hook_site && parked_take(sp, sp, is_landing_of, returning, &parked)) {
        land(thread, &parked, ticks);
        return;
    }
    if (!count && parked_take(sp - slack, sp + slack, is_ended_by, returning, &parked)) {
        resume(thread, &parked, ticks);
        count = open->count;
    }
    if (!count && returning->hook_site)
        count = count_up_to_function(open, returning->function);
    if (count) {
        leave_to(thread, count, sp, LEAVING_UNSEEN, ticks);
        end_returned(thread, returning, ticks);
    }
}

void calls_expect_landing(struct preload_thread *thread, const struct call *call)
{
    const struct open_calls *open = thread->calls;
    find_place(thread, call, false, preload_now(thread));
    const struct parked_call landing = parked_inside(call, open, open->count);
    parked_add(&landing);
}

/* Those on this stack are below the catch; any that are above it are on another. */
void calls_catch(struct preload_thread *thread, const struct call *call)
{
    const struct open_calls *open = thread->calls;
    leave_to(thread, count_around(open, open->count, call, false), call->sp, LEAVING_FOR_GOOD,
             preload_now(thread));
}

/* Signal handlers. */

struct preload_thread *calls_interrupted_thread(void)
{
    struct preload_thread *thread =
        SHARED(preload_switch.classes) & EVENTS_CALLS ? preload_own_thread() : NULL;
    return thread && thread->busy == BUSY_WITH_CALLS ? thread : NULL;
}

bool calls_defer(struct preload_thread *thread, const struct call *call, bool returns)
{
    struct open_calls *open = thread->calls;
    struct deferred_call *all = memory_take_once(&open->deferred, DEFERRED_MOST * sizeof *all);
    uint32_t index = all ? shared_add(&open->deferred_count, 1) - 1 : DEFERRED_MOST;
    if (index >= DEFERRED_MOST) {
        pages_note_loss(EVENTS_CALLS);
        return false;
    }
    all[index] = (struct deferred_call){*call, preload_now(thread), returns};
    return true;
}

/* The handlers' frames are gone, so their calls are not checked against the stack. */
void calls_write_deferred(struct preload_thread *thread)
{
    struct open_calls *open = thread->calls;
    const bool is_switching = open->is_switching;
    for (uint32_t done = 0; !shared_replace(&open->deferred_count, done, 0); done++) {
        if (done >= DEFERRED_MOST)
            continue;
        const struct deferred_call *deferred = &open->deferred[done];
        const uint64_t last_ticks = thread->coder.time_ns;
        const uint64_t ticks = deferred->ticks > last_ticks ? deferred->ticks : last_ticks;
        if (deferred->returns)
            calls_end_slowly(thread, &deferred->call, ticks);
        else
            push(thread, &deferred->call, false, ticks);
    }
    open->is_switching = is_switching;
}

/* The calls that led to an exec never return, and this program may make none of its own. */
__attribute__((constructor)) static void close_calls_of_last_program(void)
{
    struct preload_thread *thread = preload_enter(EVENTS_CALLS);
    if (!thread)
        return;
    if (!thread->calls || !thread->calls->written)
        quick_put(thread, KIND_CALL_EXIT, preload_now(thread), ADDRESS_NOWHERE, 0, 0, 0, 0);
    preload_leave(thread);
}
