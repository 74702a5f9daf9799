/* The functions of the C and C++ libraries by which a thread leaves its calls without a return, by
 * which new code comes, or which look at return addresses. */
#include "preload/calls/calls.h"
#include "preload/calls/cpu.h"

#define FRAMES_ON_STACK 128

enum detour_kind {
    LANDS,    /* it may return again, from a jump or another stack */
    SWITCHES, /* the same, and it goes to another stack first */
    CATCHES,
    LOADS,      /* it acts for the object that its return address is in */
    HAS_LOADED, /* each object that was linked with glibc calls it before its constructors */
};

#define DETOUR_ROW(name, kind) {#name, kind, NULL},
static struct detour {
    const char *name;
    enum detour_kind kind;
    void *real;
} detours[] = {DETOURS(DETOUR_ROW)};

static void do_nothing(void)
{
}

static void *real_of(struct detour *detour)
{
    void *real = SHARED(detour->real);
    if (real || detour->kind != HAS_LOADED)
        return real ? real : preload_find_once(&detour->real, detour->name);
    real = find_past_ours(detour->name);
    return SHARED(detour->real) = real ? real : (void *)do_nothing;
}

static void note(struct preload_thread *thread, enum detour_kind kind, uintptr_t *return_address,
                 uintptr_t sp)
{
    const bool is_tail = returns_is_stub(*return_address);
    const struct call call = {.returns_to = returns_true_address(*return_address), .sp = sp};
    if (kind == CATCHES)
        calls_catch(thread, &call);
    else if (kind == LOADS && is_tail)
        calls_end_slowly(thread, &call, preload_now(thread));
    else if (kind <= SWITCHES && !is_tail && returns_divert_landing(thread, return_address))
        calls_expect_landing(thread, &call);
    thread->calls->is_switching |= kind == SWITCHES;
}

uintptr_t detours_enter(uintptr_t link, uintptr_t *return_address, uintptr_t sp)
{
    struct detour *detour = &detours[(link - 1 - (uintptr_t)glue_detours) / DETOUR_BYTES];
    const uintptr_t real = (uintptr_t)real_of(detour);
    /* With other C libraries, new code is found when the program asks for a symbol. */
    if (detour->kind >= LOADS)
        patch_new_objects();
    struct preload_thread *thread = detour->kind != HAS_LOADED ? calls_enter() : NULL;
    if (thread) {
        note(thread, detour->kind, return_address, sp);
        calls_leave(thread);
    }
    if (detour->kind == LOADS)
        *return_address = returns_true_address(*return_address);
#ifdef __mips__
    return_address[1] = real; /* t9, from which a function finds its data */
#endif
    return real;
}

/* Backtraces, which must show neither the stubs nor these functions. */

/* An unwinder gives a stub and then its site; a walk along frame pointers gives the stub alone. */
static int copy_without_stubs(void **to, int room, void *const *from, int count, uintptr_t first)
{
    int copied = 0, at = 0;
    while (at < count && ((uintptr_t)from[at] ^ first) > 1)
        at++;
    for (at = at < count ? at : 0; at < count && copied < room; at++) {
        const uintptr_t address = returns_true_address((uintptr_t)from[at]);
        if (address == (uintptr_t)from[at] || at + 1 == count ||
            (address ^ (uintptr_t)from[at + 1]) > 1)
            to[copied++] = (void *)address;
    }
    return copied;
}

PRELOAD_EXPORT int backtrace(void **frames, int room)
{
    const int more_room = room > 0 && room < INT32_MAX / 32 ? 2 * room + 3 : 0;
    const size_t bytes = (size_t)more_room * sizeof *frames;
    void *on_stack[FRAMES_ON_STACK];
    void **all = more_room <= FRAMES_ON_STACK ? on_stack : system_map_private(bytes);
    if (!more_room || !all)
        return PRELOAD_REAL(backtrace)(frames, room);
    int count = PRELOAD_REAL(backtrace)(all, more_room);
    count = copy_without_stubs(frames, room, all, count, PRELOAD_SITE());
    if (all != on_stack)
        system_unmap(all, bytes);
    return count;
}

struct frame_taker {
    int (*take)(void *unwinder, void *context);
    void *context;
    bool is_past_ours;
};

static int take_unless_ours(void *unwinder, void *context)
{
    struct frame_taker *taker = context;
#ifdef __arm__
    const uintptr_t pc = ((const struct arm_unwinder *)unwinder)->pc;
#else
    const uintptr_t pc = PRELOAD_REAL_NAMED(uintptr_t(*)(void *), "_Unwind_GetIP")(unwinder);
#endif
    const bool is_ours = taker->is_past_ours ? returns_is_stub(pc) : object_has(objects_ours(), pc);
    taker->is_past_ours |= !is_ours;
    return is_ours ? 0 : taker->take(unwinder, taker->context);
}

/* NOLINTNEXTLINE: the name is not ours */
PRELOAD_EXPORT int _Unwind_Backtrace(int (*take)(void *unwinder, void *context), void *context)
{
    struct frame_taker taker = {take, context, false};
    return PRELOAD_REAL(_Unwind_Backtrace)(take_unless_ours, &taker);
}

/* Loaders pass over a symbol without a value. */
static void withdraw(const char *name)
{
    const ElfW(Sym) *symbol = find_symbol(objects_ours(), name);
    if (symbol)
        object_overwrite(objects_ours(), (void *)&symbol->st_value, 0);
}

/* What the program does not have as it starts, a plug-in may bring along, and each its own. Ours
 * could not tell whose to call, so it withdraws. */
static void withdraw_if_alone(const char *name)
{
    if (!find_past_ours(name))
        withdraw(name);
}

__attribute__((constructor)) static void start_detours(void)
{
    for (size_t i = 0; i < sizeof detours / sizeof *detours; i++)
        if (detours[i].kind < LOADS)
            withdraw_if_alone(detours[i].name);
    withdraw_if_alone("backtrace");
#ifdef __arm__
    /* Before 2.11, which added execvpe(), glibc's follows frames of a kind that ours has not. */
    if (find_past_ours("gnu_get_libc_version") && !find_past_ours("execvpe"))
        withdraw("backtrace");
#endif
    withdraw_if_alone("_Unwind_Backtrace");
    patch_new_objects();
}
