/* Follows each block from its allocation to its free; heap_sums.c does the adding up. */
#include "analysis/heap.h"

#include "analysis/heap_sums.h"

#define FREED_KEPT_BITS 16
/* A process goes on freeing for a while after its first thread is reported gone. */
#define ENDED_PROCESSES_KEPT 64
/* On a clock that moves in steps, or on two CPUs, events this close may be in the wrong order. */
#define SAME_MOMENT_NS 1000

struct heap_block {
    struct site_sums *site; /* NULL if it is not selected */
    uint64_t size, time_ns;
    uint32_t stack;
    int32_t tid;
    uint8_t family;
    bool is_counted; /* it was allocated within the range */
    struct heap_block
        *next; /* an allocation at this address that awaits this one's free; or spare */
};

struct freed_block {
    uint64_t address, process_number;
    struct heap_block block;
    uint32_t freed_at;
};

struct process {
    uint64_t number;
    int32_t pid;
    bool knows_all; /* every block that it can free was seen */
    bool has_other_calls;
    bool has_ended;
    uint64_t held_bytes;
    struct idmap blocks;
    struct idmap early_frees; /* struct early_free, by address */
};

/* A free of no known block: a fault, unless another thread's allocation follows at once. */
struct early_free {
    struct heap_finding finding;
    bool is_fault;
};

struct tracking {
    struct heap heap;
    struct heap_sums sums;
    const struct selection *selection;
    struct idmap processes; /* by pid */
    GQueue ended;
    uint64_t process_count;
    struct heap_block *spare;
    struct freed_block *freed; /* the latest for each hash of an address */
    GHashTable *findings;      /* by fault and stacks */
};

const char *heap_fault_name(enum heap_fault fault)
{
    static const char *const names[] = {"double-free", "invalid-free", "mismatched-free"};
    return names[fault];
}

static void report(struct tracking *tracking, const struct heap_finding *finding)
{
    const uint32_t key[] = {finding->fault, finding->stack, finding->allocated_at,
                            finding->freed_at};
    g_autoptr(GBytes) bytes = g_bytes_new(key, sizeof key);
    struct heap_finding *known = g_hash_table_lookup(tracking->findings, bytes);
    if (!known) {
        known = g_memdup2(finding, sizeof *finding);
        g_hash_table_insert(tracking->findings, g_bytes_ref(bytes), known);
        g_ptr_array_add(tracking->heap.findings, known);
    }
    known->count++;
}

static void settle_early_frees(struct tracking *tracking, struct process *process)
{
    struct early_free *early;
    IDMAP_EACH (&process->early_frees, early)
        if (early->is_fault)
            report(tracking, &early->finding);
    idmap_free(&process->early_frees, g_free);
}

static void hold(struct tracking *tracking, struct process *process, const struct heap_block *block,
                 uint64_t sign)
{
    if (block->site) {
        heap_sums_hold(&tracking->sums, block->site, sign * block->size);
        process->held_bytes += sign * block->size;
    }
}

static void count_unfreed(const struct heap_block *block, uint64_t sign)
{
    if (block->is_counted) {
        block->site->site.unfreed_blocks += sign;
        block->site->site.unfreed_bytes += sign * block->size;
    }
}

static void set_ended(struct tracking *tracking, struct process *process, bool has_ended)
{
    const struct heap_block *block;
    IDMAP_EACH (&process->blocks, block)
        hold(tracking, process, block, has_ended ? -1 : 1);
    process->has_ended = has_ended;
    if (has_ended)
        g_queue_push_tail(&tracking->ended, process);
    else
        g_queue_remove(&tracking->ended, process);
}

static void free_blocks(void *first)
{
    for (struct heap_block *block = first, *next; block; block = next) {
        next = block->next;
        g_free(block);
    }
}

/* The blocks of an ended process stay unfreed. Those that an exec or a gap takes do not. */
static void forget_blocks(struct tracking *tracking, struct process *process)
{
    const struct heap_block *block;
    IDMAP_EACH (&process->blocks, block) {
        if (!process->has_ended) {
            hold(tracking, process, block, -1);
            count_unfreed(block, -1);
        }
    }
    idmap_free(&process->blocks, free_blocks);
}

static void remove_process(struct tracking *tracking, struct process *process)
{
    settle_early_frees(tracking, process);
    forget_blocks(tracking, process);
    g_queue_remove(&tracking->ended, process);
    g_free(idmap_remove(&tracking->processes, (uint32_t)process->pid));
}

static struct process *add_process(struct tracking *tracking, int32_t pid, bool knows_all)
{
    struct process *process = g_new0(struct process, 1);
    *process = (struct process){++tracking->process_count, pid, knows_all};
    idmap_put(&tracking->processes, (uint32_t)pid, process);
    return process;
}

static struct freed_block *freed_at(const struct tracking *tracking, uint64_t address)
{
    /* Neighbours stay neighbours, which keeps the table in the cache. */
    return &tracking->freed[(address >> 4 ^ address >> 20) % (1 << FREED_KEPT_BITS)];
}

static void release(struct tracking *tracking, struct process *process, uint64_t address,
                    struct heap_block *block)
{
    hold(tracking, process, block, -1);
    count_unfreed(block, -1);
    if (block->next) {
        hold(tracking, process, block->next, 1);
        idmap_put(&process->blocks, address, block->next);
    }
    block->next = tracking->spare;
    tracking->spare = block;
}

static void add_block(struct tracking *tracking, struct process *process, uint64_t address,
                      const struct heap_block *content)
{
    struct heap_block *block = tracking->spare ? tracking->spare : g_new0(struct heap_block, 1);
    tracking->spare = block->next;
    *block = *content;
    block->next = NULL;
    count_unfreed(block, 1);
    struct heap_block *old = idmap_get(&process->blocks, address);
    if (old) { /* its free is about to follow, or was not seen */
        while (old->next)
            old = old->next;
        old->next = block;
    } else {
        idmap_put(&process->blocks, address, block);
        hold(tracking, process, block, 1);
    }
}

/* The oldest block at an address, less those whose free was never seen; it leaves the map. */
static struct heap_block *take_block(struct tracking *tracking, struct process *process,
                                     const struct event *event)
{
    uint64_t address = event->as.free.address;
    struct heap_block *block = idmap_remove(&process->blocks, address);
    while (block && block->next &&
           (block->next->time_ns + SAME_MOMENT_NS < event->time_ns ||
            (block->next->tid == event->tid && block->tid == event->tid))) {
        release(tracking, process, address, block);
        block = idmap_remove(&process->blocks, address);
    }
    return block;
}

static void take_alloc(struct tracking *tracking, struct process *process,
                       const struct event *event, const struct thread *thread, bool selected)
{
    uint64_t address = event->as.alloc.address;
    struct heap_block block = {
        .size = event->as.alloc.size,
        .time_ns = event->time_ns,
        .stack = (uint32_t)event->as.alloc.stack,
        .tid = event->tid,
        .family = (uint8_t)(event->as.alloc.family % FAMILY_COUNT),
    };
    if (selection_has_thread(tracking->selection, thread) &&
        selection_has_stack(tracking->selection, block.stack))
        block.site = heap_sums_site(&tracking->sums, block.stack);
    block.is_counted = block.site && selected;
    if (block.is_counted) {
        block.site->site.allocations++;
        block.site->site.allocated_bytes += block.size;
    }
    struct early_free *early = idmap_get(&process->early_frees, address);
    if (early && early->finding.thread != thread &&
        event->time_ns <= early->finding.time_ns + SAME_MOMENT_NS)
        g_free(idmap_remove(&process->early_frees, address));
    else
        add_block(tracking, process, address, &block);
}

static struct heap_finding finding_for(enum heap_fault fault, const struct event *event,
                                       const struct thread *thread, const struct heap_block *block)
{
    return (struct heap_finding){
        .fault = fault,
        .time_ns = event->time_ns,
        .thread = thread,
        .address = event->as.free.address,
        .size = block->size,
        .allocated_by = block->family,
        .freed_by = (enum heap_family)(event->as.free.family % FAMILY_COUNT),
        .stack = (uint32_t)event->as.free.stack,
        .allocated_at = block->stack,
    };
}

static void take_unknown_free(struct tracking *tracking, struct process *process,
                              const struct event *event, const struct thread *thread, bool selected)
{
    uint64_t address = event->as.free.address;
    const struct freed_block *freed = freed_at(tracking, address);
    bool is_double = freed->address == address && freed->process_number == process->number;
    struct early_free *early = idmap_get(&process->early_frees, address);
    if (early && early->is_fault)
        report(tracking, &early->finding);
    if (!early) {
        if (process->early_frees.count >= 1 << FREED_KEPT_BITS)
            settle_early_frees(tracking, process);
        idmap_put(&process->early_frees, address, early = g_new(struct early_free, 1));
    }
    early->finding = finding_for(is_double ? HEAP_DOUBLE_FREE : HEAP_INVALID_FREE, event, thread,
                                 is_double ? &freed->block : &(struct heap_block){0});
    early->finding.freed_at = is_double ? freed->freed_at : 0;
    early->is_fault = selected && !process->has_other_calls && (is_double || process->knows_all);
}

static void take_free(struct tracking *tracking, struct process *process, const struct event *event,
                      const struct thread *thread, bool selected)
{
    uint64_t address = event->as.free.address;
    struct heap_block *block = take_block(tracking, process, event);
    selected = selected && selection_has_stack(tracking->selection, event->as.free.stack);
    tracking->heap.frees += selected;
    if (!block) {
        take_unknown_free(tracking, process, event, thread, selected);
        return;
    }
    if (selected && block->family != event->as.free.family && event->as.free.family != FAMILY_ANY) {
        struct heap_finding finding = finding_for(HEAP_MISMATCHED_FREE, event, thread, block);
        report(tracking, &finding);
    }
    if (block->is_counted)
        block->site->site.short_lived += event->time_ns - block->time_ns < HEAP_SHORT_LIFE_NS;
    *freed_at(tracking, address) =
        (struct freed_block){address, process->number, *block, (uint32_t)event->as.free.stack};
    release(tracking, process, address, block);
}

static void undo_free(struct tracking *tracking, struct process *process, const struct event *event,
                      bool selected)
{
    uint64_t address = event->as.free_undone.address;
    const struct freed_block *freed = freed_at(tracking, address);
    if (freed->address == address && freed->process_number == process->number)
        add_block(tracking, process, address, &freed->block);
    else
        process->knows_all = false;
    tracking->heap.frees -= selected && tracking->heap.frees;
}

static void take_loss(struct tracking *tracking)
{
    struct process *process;
    tracking->heap.doubts |= HEAP_DOUBT_LOSS;
    IDMAP_EACH (&tracking->processes, process)
        forget_blocks(tracking, process);
}

static void take_flags(struct tracking *tracking, struct process *process, uint64_t flags,
                       const struct thread *thread)
{
    process->has_other_calls |= flags & HEAP_OTHER_CALLS;
    if (selection_has_thread(tracking->selection, thread))
        tracking->heap.doubts |= (flags & HEAP_OWN_MALLOC ? HEAP_DOUBT_OWN_MALLOC : 0) |
                                 (flags & HEAP_OWN_NEW ? HEAP_DOUBT_OWN_NEW : 0) |
                                 (flags & HEAP_OTHER_CALLS ? HEAP_DOUBT_OTHER_CALLS : 0);
}

static void take_begin(struct tracking *tracking, struct process *old, const struct event *event,
                       const struct thread *thread)
{
    uint64_t flags = event->as.heap_begin.flags;
    if (old)
        remove_process(tracking, old);
    bool knows_all = !(flags & (HEAP_FORKED | HEAP_OWN_MALLOC));
    take_flags(tracking, add_process(tracking, thread->pid, knows_all), flags, thread);
}

static void take_change(struct tracking *tracking, struct process *process,
                        const struct event *event, const struct thread *thread, bool selected)
{
    if (process->has_ended)
        set_ended(tracking, process, false);
    if (event->kind == KIND_ALLOC)
        take_alloc(tracking, process, event, thread, selected);
    else if (event->kind == KIND_FREE)
        take_free(tracking, process, event, thread, selected);
    else
        undo_free(tracking, process, event, selected);
}

static void take_event(void *self, const struct event *event, const struct thread *thread,
                       bool selected)
{
    struct tracking *tracking = self;
    struct process *process = idmap_get(&tracking->processes, (uint32_t)thread->pid);
    heap_sums_advance(&tracking->sums, event->time_ns);
    if (event->kind == KIND_LOSS) {
        if (event->as.loss.classes & EVENTS_HEAP)
            take_loss(tracking);
        return;
    }
    if (event->kind == KIND_HEAP_BEGIN) {
        take_begin(tracking, process, event, thread);
        return;
    }
    if (event->kind == KIND_HEAP_DOUBT) {
        if (process)
            take_flags(tracking, process, event->as.heap_doubt.flags, thread);
        return;
    }
    if (event->kind == KIND_THREAD_EXIT) {
        if (!process || process->has_ended || thread->tid != thread->pid)
            return;
        set_ended(tracking, process, true);
    } else {
        if (!process) {
            tracking->heap.doubts |=
                tracking->ended.length < ENDED_PROCESSES_KEPT ? HEAP_DOUBT_LATE_START : 0;
            process = add_process(tracking, thread->pid, false);
        }
        take_change(tracking, process, event, thread, selected);
    }
    if (tracking->heap.on_change && tracking->sums.is_in_range)
        tracking->heap.on_change(tracking->heap.context, thread, event->time_ns,
                                 process->held_bytes);
    if (tracking->ended.length > ENDED_PROCESSES_KEPT)
        remove_process(tracking, g_queue_peek_head(&tracking->ended));
}

static gint earlier_first(gconstpointer one, gconstpointer other)
{
    const struct heap_finding *a = *(void *const *)one, *b = *(void *const *)other;
    return (a->time_ns > b->time_ns) - (a->time_ns < b->time_ns);
}

static void end(void *self)
{
    struct tracking *tracking = self;
    struct process *process;
    IDMAP_EACH (&tracking->processes, process)
        settle_early_frees(tracking, process);
    /* A loss is told after the events around it, any of which may have seemed wrong. */
    if (tracking->heap.doubts & HEAP_DOUBT_LOSS)
        g_ptr_array_set_size(tracking->heap.findings, 0);
    g_ptr_array_sort(tracking->heap.findings, earlier_first);
    heap_sums_finish(&tracking->sums);
}

struct heap *heap_new(struct pass *pass)
{
    static const uint8_t kinds[] = {
        KIND_ALLOC,      KIND_FREE,        KIND_FREE_UNDONE, KIND_HEAP_BEGIN,
        KIND_HEAP_DOUBT, KIND_THREAD_EXIT, KIND_LOSS,        0};
    struct tracking *tracking = g_new0(struct tracking, 1);
    const struct selection *selection = tracking->selection = pass->selection;
    tracking->heap.sites = g_ptr_array_new_with_free_func(g_free);
    tracking->heap.findings = g_ptr_array_new_with_free_func(g_free);
    tracking->findings =
        g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, NULL);
    tracking->freed = g_new0(struct freed_block, 1 << FREED_KEPT_BITS);
    heap_sums_init(&tracking->sums, &tracking->heap, selection->begin_ns, selection->end_ns);
    if (catalog_classes(selection->catalog) & EVENTS_HEAP) {
        pass->from_start = true;
        pass_add(pass, (struct visitor){tracking, kinds, take_event, NULL, NULL, end});
    }
    return &tracking->heap;
}

static void free_process(void *pointer)
{
    struct process *process = pointer;
    idmap_free(&process->blocks, free_blocks);
    idmap_free(&process->early_frees, g_free);
    g_free(process);
}

void heap_free(struct heap *heap)
{
    struct tracking *tracking = (struct tracking *)heap;
    idmap_free(&tracking->processes, free_process);
    idmap_free(&tracking->sums.sites, NULL);
    g_queue_clear(&tracking->ended);
    free_blocks(tracking->spare);
    g_free(tracking->freed);
    g_hash_table_unref(tracking->findings);
    g_ptr_array_unref(heap->sites);
    g_ptr_array_unref(heap->findings);
    g_free(tracking);
}
