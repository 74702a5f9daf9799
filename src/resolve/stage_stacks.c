/* Turns every field of type S or P into a catalog stack. */
#include "base/cursor.h"
#include "resolve/stack_copy.h"

#include <elf.h>

/* A RAW_STACK or a place, and what it came to in one generation of its process's space. */
struct raw_stack {
    uint64_t generation;
    uint32_t stack, flags, count;
    uint64_t addresses[];
};

struct stacks {
    struct stage stage;
    struct spaces *spaces;
    struct namer *namer;
    /* The last STACK_COPY, for the record that follows it. */
    int32_t copied_tid;
    uint64_t copied_ns;
    uint32_t copied_stack;
};

static struct raw_stack *raw_stack_new(const uint64_t *addresses, uint32_t count, uint32_t flags)
{
    struct raw_stack *raw = g_malloc0(sizeof *raw + count * sizeof *addresses);
    raw->flags = flags;
    raw->count = count;
    memcpy(raw->addresses, addresses, count * sizeof *addresses);
    return raw;
}

static void define(struct stacks *stacks, const struct event *event)
{
    struct idmap *defined = &spaces_process(stacks->spaces, event->tid)->raw_stacks;
    struct cursor data = cursor_over(event->data, event->size, false);
    uint64_t addresses[STACK_FRAMES_MOST];
    uint32_t count = 0;
    while (cursor_left(&data) && count < STACK_FRAMES_MOST) {
        addresses[count] = cursor_uleb(&data);
        count += !data.failed;
    }
    uint32_t cut = cursor_left(&data) || data.failed ? RAW_STACK_CUT : 0;
    g_free(idmap_get(defined, event->as.raw_stack.id));
    idmap_put(defined, event->as.raw_stack.id,
              raw_stack_new(addresses, count, (uint32_t)event->as.raw_stack.flags | cut));
}

/* A return address is named by the byte before it, which is in the call. */
static struct module_address locate(struct address_space *space, uint64_t address, bool is_return)
{
    space_restore(space, &address);
    struct module_address place = space_locate(space, address);
    if (place.module && module_abi(place.module).machine == EM_ARM)
        address &= ~UINT64_C(1); /* the Thumb bit */
    return space_locate(space, address - is_return);
}

static void name_anew(struct stacks *stacks, const struct process_space *process,
                      struct raw_stack *raw)
{
    raw->generation = process->generation;
    raw->stack = raw->flags & RAW_STACK_CUT ? namer_cut(stacks->namer) : 0;
    for (uint32_t i = raw->count; i-- > 0;) {
        bool is_return = i || !(raw->flags & RAW_STACK_STARTS_AT_PC);
        raw->stack = namer_add(stacks->namer, raw->stack, process->pid,
                               locate(process->space, raw->addresses[i], is_return));
    }
}

static inline uint32_t name_raw(struct stacks *stacks, const struct process_space *process,
                                struct raw_stack *raw)
{
    if (raw->generation != process->generation)
        name_anew(stacks, process, raw);
    return raw->stack;
}

static uint32_t name_stack(struct stacks *stacks, struct process_space *process, uint64_t id)
{
    struct raw_stack *raw = idmap_get(&process->raw_stacks, id);
    return raw ? name_raw(stacks, process, raw) : 0;
}

static inline uint32_t name_place(struct stacks *stacks, struct process_space *process,
                                  uint64_t address)
{
    struct raw_stack *raw = idmap_get(&process->places, address);
    if (!raw) {
        raw = raw_stack_new(&address, 1, 0);
        idmap_put(&process->places, address, raw);
    }
    return name_raw(stacks, process, raw);
}

static void take_copy(struct stacks *stacks, struct event *copy)
{
    struct named_copy named;
    if (!stack_copy_name(stacks->namer, stacks->spaces, copy, &named))
        return;
    stacks->copied_tid = copy->tid;
    stacks->copied_ns = copy->time_ns;
    stacks->copied_stack = named.user_stack;
    for (size_t i = named.kernel_frames; i-- > 0;)
        stacks->copied_stack =
            namer_add_kernel(stacks->namer, stacks->copied_stack, named.kernel[i]);
    if (named.unfinished)
        stage_pass(&stacks->stage, copy);
}

static void name_fields(struct stacks *stacks, struct event *event)
{
    const struct kind_shape *shape = &kind_shapes[event->kind];
    struct process_space *process = spaces_process(stacks->spaces, event->tid);
    for (unsigned left = shape->stacks | shape->places; left; left &= left - 1) {
        int at = __builtin_ctz(left);
        uint64_t *field = &event->as.field[at];
        if (*field)
            *field = shape->stacks >> at & 1 ? name_stack(stacks, process, *field)
                                             : name_place(stacks, process, *field);
    }
}

static void push(struct stage *stage, struct event *event)
{
    struct stacks *stacks = (struct stacks *)stage;
    if (event->kind == KIND_RAW_STACK) {
        define(stacks, event);
    } else if (event->kind == KIND_STACK_COPY) {
        take_copy(stacks, event);
    } else {
        if (follows_copy(event, stacks->copied_tid, stacks->copied_ns) && !event->as.sample.stack)
            event->as.sample.stack = stacks->copied_stack;
        else
            name_fields(stacks, event);
        stage_pass(stage, event);
    }
}

static void push_calls(struct stage *stage, struct plain_call *calls, size_t count)
{
    struct stacks *stacks = (struct stacks *)stage;
    struct process_space *process = NULL;
    for (struct plain_call *call = calls; call < calls + count; call++) {
        if (!process || call->tid != call[-1].tid)
            process = spaces_process(stacks->spaces, call->tid);
        if (call->function)
            call->function = name_place(stacks, process, call->function);
    }
    stage_pass_calls(stage, calls, count);
}

static void init(struct stage *stage)
{
    struct stacks *stacks = (struct stacks *)stage;
    stacks->spaces = spaces_of(stage->resolver);
    stacks->namer = namer_new(stage->resolver);
}

static void finish(struct stage *stage)
{
    namer_finish(((struct stacks *)stage)->namer);
}

static void free_stacks(struct stage *stage)
{
    namer_free(((struct stacks *)stage)->namer);
}

/* Each kind that has a stack or a place, and for the others a harmless repeat. */
#define U(name)
#define I(name)
#define A(name)
#define S(name) || 1
#define P(name) || 1
#define TAKEN(NAME, member, number, class, keep, fields) (0 fields) ? KIND_##NAME : KIND_RAW_STACK,
/* NOLINTNEXTLINE(bugprone-branch-clone): RAW_STACK's own row has it on both sides */
static const uint8_t kinds[] = {KIND_STACK_COPY, KINDS(TAKEN) 0};

const struct stage_type stage_stacks = {
    .size = sizeof(struct stacks),
    .kinds = kinds,
    .push = push,
    .push_calls = push_calls,
    .init = init,
    .finish = finish,
    .free = free_stacks,
};
