/* Makes calls of the entries and returns that the kernel has reported. */
#include "resolve/kernel_symbols.h"

enum {
    /* More are open only where returns have gone unreported. */
    OPEN_MOST = 4096,
};

struct open_trap {
    uint32_t function, depth;
};

struct trap_stage {
    struct stage stage;
    struct idmap open;             /* a GArray of struct open_trap, by key_of() */
    struct idmap kernel_functions; /* their stacks, by address */
};

/* Each CPU has an idle thread of its own, which interrupts come on top of. */
static uint64_t key_of(const struct event *event)
{
    return event->tid ? (uint32_t)event->tid : (uint64_t)(uint32_t)event->cpu << 32;
}

static uint32_t kernel_function(struct trap_stage *traps, uint64_t address)
{
    struct catalog *catalog = resolver_catalog(traps->stage.resolver);
    uint32_t stack = GPOINTER_TO_UINT(idmap_get(&traps->kernel_functions, address));
    if (!stack) {
        const struct frame frame = {kernel_symbol_at(traps->stage.resolver, address),
                                    catalog_add_string(catalog, "[kernel]"), .flags = FRAME_KERNEL};
        stack = catalog_add_stack(catalog, 0, catalog_add_frame(catalog, &frame));
        idmap_put(&traps->kernel_functions, address, GUINT_TO_POINTER(stack));
    }
    return stack;
}

static void pass_call(struct trap_stage *traps, const struct event *trap, enum kind kind,
                      struct open_trap call)
{
    struct event event = event_make(kind, trap->time_ns, trap->cpu, trap->tid);
    event.as.call_enter.depth = call.depth;
    if (kind == KIND_CALL_ENTER)
        event.as.call_enter.function = call.function;
    stage_pass(&traps->stage, &event);
}

static void take_trap(struct trap_stage *traps, const struct event *trap)
{
    const uint64_t in_kernel = trap->as.trap.kernel_function;
    GArray *open = idmap_get(&traps->open, key_of(trap));
    if (!open)
        idmap_put(&traps->open, key_of(trap),
                  open = g_array_new(false, false, sizeof(struct open_trap)));
    open->len %= OPEN_MOST;
    struct open_trap call = {in_kernel ? kernel_function(traps, in_kernel)
                                       : (uint32_t)trap->as.trap.function,
                             open->len + (in_kernel ? CALL_FIRST_KERNEL_DEPTH : 0)};
    if (!(trap->as.trap.flags & TRAP_RETURNS)) {
        g_array_append_val(open, call);
        pass_call(traps, trap, KIND_CALL_ENTER, call);
    }
    /* A return with no entry is of a call that began before the recording. */
    for (guint at = open->len; trap->as.trap.flags && at-- > 0;) {
        if (g_array_index(open, struct open_trap, at).function == call.function) {
            pass_call(traps, trap, KIND_CALL_EXIT, g_array_index(open, struct open_trap, at));
            open->len = at;
            break;
        }
    }
}

static void free_open(void *open)
{
    if (open)
        g_array_unref(open);
}

static void push(struct stage *stage, struct event *event)
{
    struct trap_stage *traps = (struct trap_stage *)stage;
    if (event->kind == KIND_TRAP) {
        take_trap(traps, event);
        return;
    }
    if (event->kind == KIND_THREAD_EXIT)
        free_open(idmap_remove(&traps->open, key_of(event)));
    else if (event->as.loss.classes & EVENTS_CALLS)
        idmap_free(&traps->open, free_open);
    stage_pass(stage, event);
}

static void free_traps(struct stage *stage)
{
    idmap_free(&((struct trap_stage *)stage)->open, free_open);
    idmap_free(&((struct trap_stage *)stage)->kernel_functions, NULL);
}

const struct stage_type stage_traps = {
    .size = sizeof(struct trap_stage),
    .kinds = (const uint8_t[]){KIND_TRAP, KIND_THREAD_EXIT, KIND_LOSS, 0},
    .push = push,
    .free = free_traps,
};
