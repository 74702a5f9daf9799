/* Follows each block from its allocation to its free; heap_sums.c does the adding up. */
#include "analysis/heap.h"

#include "analysis/functions.h"
#include "analysis/heap_sums.h"
#include "trace/sites.h"

#include <string.h>

#define FREED_KEPT_BITS 16
/* A process goes on freeing for a while after its first thread is reported gone. */
#define ENDED_PROCESSES_KEPT 64
/* On a clock that moves in steps, or on two CPUs, events this close may be in the wrong order. */
#define SAME_MOMENT_NS 1000
/* More than a thread follows at once. */
#define LAST_READS_KEPT 32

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
    struct heap_blocks blocks;
    struct idmap early_frees; /* struct early_free, by address */
};

/* A free of no known block: a fault, unless another thread's allocation follows at once. */
struct early_free {
    struct heap_finding finding;
    bool is_fault;
};

/* An uninitialised read, which its thread may yet take back. */
struct last_read {
    uint64_t address;
    struct heap_finding *finding;
};

struct tracking {
    struct heap heap;
    struct heap_sums sums;
    const struct selection *selection;
    struct idmap processes; /* by pid */
    GQueue ended;
    uint64_t process_count;
    struct idmap origin_ids;
    struct freed_block *freed; /* the latest for each hash of an address */
    GHashTable *findings;      /* by fault and stacks */
    struct idmap last_reads;   /* by thread index: a GArray of struct last_read */
};

const char *heap_fault_name(enum heap_fault fault)
{
    static const char *const names[] = {
        "double-free",    "invalid-free",       "mismatched-free", "overrun",
        "use-after-free", "uninitialised-read", "overlap",         "lost"};
    return names[fault];
}

/* A program may carry its own copy of operator new. */
uint32_t heap_own_code_in(const struct catalog *catalog, uint32_t stack)
{
    while (catalog_stack(catalog, stack)->caller &&
           g_str_has_prefix(function_name(catalog, catalog_leaf(catalog, stack)), "operator new"))
        stack = catalog_stack(catalog, stack)->caller;
    return site_of_stack(catalog, stack);
}

static const struct heap_origin *origin_of(const struct tracking *tracking, struct heap_block block)
{
    return &g_array_index(tracking->heap.origins, struct heap_origin, block.origin);
}

static uint32_t origin_for(struct tracking *tracking, const struct event *event,
                           const struct thread *thread)
{
    struct heap_origin origin = {thread, (uint32_t)event->as.alloc.stack,
                                 (enum heap_family)(event->as.alloc.family % FAMILY_COUNT), NULL};
    uint64_t key = (uint64_t)origin.stack << 32 | (thread->index * FAMILY_COUNT + origin.family);
    uint32_t id = GPOINTER_TO_UINT(idmap_get(&tracking->origin_ids, key));
    if (id)
        return id;
    if (selection_has_thread(tracking->selection, thread) &&
        selection_has_stack(tracking->selection, origin.stack))
        origin.site = heap_sums_site(&tracking->sums, origin.stack);
    id = g_array_append_val(tracking->heap.origins, origin)->len - 1;
    idmap_put(&tracking->origin_ids, key, GUINT_TO_POINTER(id));
    return id;
}

static struct heap_finding *report(struct tracking *tracking, const struct heap_finding *finding)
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
    return known;
}

static void settle_early_frees(struct tracking *tracking, struct process *process)
{
    struct early_free *early;
    IDMAP_EACH (&process->early_frees, early)
        if (early->is_fault)
            report(tracking, &early->finding);
    idmap_free(&process->early_frees, g_free);
}

struct change_to_all {
    struct heap_sums *sums;
    unsigned effects;
};

static void change_one(void *context, struct heap_block block)
{
    const struct change_to_all *change = context;
    heap_sums_change(change->sums, block, change->effects);
}

static void change_all(struct tracking *tracking, const struct process *process, unsigned effects)
{
    heap_blocks_each(&process->blocks, change_one,
                     &(struct change_to_all){&tracking->sums, effects});
}

static void set_ended(struct tracking *tracking, struct process *process, bool has_ended)
{
    change_all(tracking, process, has_ended ? HEAP_LETS_GO : HEAP_HOLDS);
    process->has_ended = has_ended;
    if (has_ended)
        g_queue_push_tail(&tracking->ended, process);
    else
        g_queue_remove(&tracking->ended, process);
}

/* The blocks of an ended process stay unfreed. Those that an exec or a gap takes do not. */
static void forget_blocks(struct tracking *tracking, struct process *process)
{
    if (!process->has_ended)
        change_all(tracking, process, HEAP_LETS_GO | HEAP_DROPS_UNFREED);
    heap_blocks_free(&process->blocks);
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

/* `next` is the block that takes its place, if any. */
static void release(struct tracking *tracking, struct heap_block block, struct heap_block next,
                    unsigned effects)
{
    heap_sums_change(&tracking->sums, block, effects | HEAP_LETS_GO | HEAP_DROPS_UNFREED);
    if (next.origin)
        heap_sums_change(&tracking->sums, next, HEAP_HOLDS);
}

/* One that is not first at its address waits for a free that is about to follow, or was not seen.
 */
static void add_block(struct tracking *tracking, struct process *process, uint64_t address,
                      struct heap_block block, unsigned effects)
{
    effects |= heap_blocks_add(&process->blocks, address, block) ? HEAP_HOLDS : 0;
    heap_sums_change(&tracking->sums, block, effects | HEAP_ADDS_UNFREED);
}

/* The oldest block at an address, less those whose free was never seen; it leaves the table. */
static struct heap_block take_block(struct tracking *tracking, struct process *process,
                                    const struct event *event, struct heap_block *next)
{
    uint64_t address = event->as.free.address;
    struct heap_block block = heap_blocks_take(&process->blocks, address, next);
    while (next->origin && (next->time_ns + SAME_MOMENT_NS < event->time_ns ||
                            (origin_of(tracking, *next)->thread->tid == event->tid &&
                             origin_of(tracking, block)->thread->tid == event->tid))) {
        release(tracking, block, *next, 0);
        block = heap_blocks_take(&process->blocks, address, next);
    }
    return block;
}

static void take_alloc(struct tracking *tracking, struct process *process,
                       const struct event *event, const struct thread *thread)
{
    uint64_t address = event->as.alloc.address;
    struct heap_block block = {event->as.alloc.size, event->time_ns,
                               origin_for(tracking, event, thread)};
    struct early_free *early = idmap_get(&process->early_frees, address);
    if (early && early->finding.thread != thread &&
        event->time_ns <= early->finding.time_ns + SAME_MOMENT_NS) {
        g_free(idmap_remove(&process->early_frees, address));
        heap_sums_change(&tracking->sums, block, HEAP_ALLOCATES);
    } else {
        add_block(tracking, process, address, block, HEAP_ALLOCATES);
    }
}

static struct heap_finding finding_for(const struct tracking *tracking, enum heap_fault fault,
                                       const struct event *event, const struct thread *thread,
                                       struct heap_block block)
{
    return (struct heap_finding){
        .fault = fault,
        .time_ns = event->time_ns,
        .thread = thread,
        .address = event->as.free.address,
        .size = block.size,
        .allocated_by = origin_of(tracking, block)->family,
        .freed_by = (enum heap_family)(event->as.free.family % FAMILY_COUNT),
        .stack = (uint32_t)event->as.free.stack,
        .allocated_at = origin_of(tracking, block)->stack,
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
    early->finding = finding_for(tracking, is_double ? HEAP_DOUBLE_FREE : HEAP_INVALID_FREE, event,
                                 thread, is_double ? freed->block : (struct heap_block){0});
    early->finding.freed_at = is_double ? freed->freed_at : 0;
    early->is_fault = selected && !process->has_other_calls && (is_double || process->knows_all);
}

static void take_free(struct tracking *tracking, struct process *process, const struct event *event,
                      const struct thread *thread, bool selected)
{
    uint64_t address = event->as.free.address;
    struct heap_block next;
    struct heap_block block = take_block(tracking, process, event, &next);
    selected = selected && selection_has_stack(tracking->selection, event->as.free.stack);
    tracking->heap.frees += selected;
    if (!block.origin) {
        take_unknown_free(tracking, process, event, thread, selected);
        return;
    }
    if (selected && origin_of(tracking, block)->family != event->as.free.family &&
        event->as.free.family != FAMILY_ANY) {
        struct heap_finding finding =
            finding_for(tracking, HEAP_MISMATCHED_FREE, event, thread, block);
        report(tracking, &finding);
    }
    *freed_at(tracking, address) =
        (struct freed_block){address, process->number, block, (uint32_t)event->as.free.stack};
    release(tracking, block, next,
            event->time_ns - block.time_ns < HEAP_SHORT_LIFE_NS ? HEAP_ENDS_SHORT_LIFE : 0);
}

static void undo_free(struct tracking *tracking, struct process *process, const struct event *event,
                      bool selected)
{
    uint64_t address = event->as.free_undone.address;
    const struct freed_block *freed = freed_at(tracking, address);
    if (freed->address == address && freed->process_number == process->number)
        add_block(tracking, process, address, freed->block, 0);
    else
        process->knows_all = false;
    tracking->heap.frees -= selected && tracking->heap.frees;
}

static void take_bad_access(struct tracking *tracking, const struct event *event,
                            const struct thread *thread)
{
    struct heap_finding finding = {
        .fault = HEAP_OVERRUN + event->as.bad_access.fault % ACCESS_FAULTS,
        .time_ns = event->time_ns,
        .thread = thread,
        .address = event->as.bad_access.address,
        .size = event->as.bad_access.block_size,
        .stack = (uint32_t)event->as.bad_access.stack,
        .allocated_at = (uint32_t)event->as.bad_access.allocated_at,
        .freed_at = (uint32_t)event->as.bad_access.freed_at,
        .block = event->as.bad_access.block,
        .how = event->as.bad_access.how,
    };
    if (event->size)
        memcpy(finding.routine, event->data, MIN(event->size, sizeof finding.routine - 1));
    struct heap_finding *known = report(tracking, &finding);
    if (finding.fault != HEAP_UNINITIALISED_READ)
        return;
    GArray *reads = idmap_get(&tracking->last_reads, thread->index);
    if (!reads)
        idmap_put(&tracking->last_reads, thread->index,
                  reads = g_array_new(false, false, sizeof(struct last_read)));
    if (reads->len == LAST_READS_KEPT)
        g_array_remove_index(reads, 0);
    g_array_append_vals(reads, &(struct last_read){finding.address, known}, 1);
}

static void undo_read(struct tracking *tracking, uint64_t address, const struct thread *thread)
{
    GArray *reads = idmap_get(&tracking->last_reads, thread->index);
    for (guint i = reads ? reads->len : 0; i-- > 0;) {
        if (g_array_index(reads, struct last_read, i).address == address) {
            g_array_index(reads, struct last_read, i).finding->count--;
            g_array_remove_index(reads, i);
            return;
        }
    }
}

static void count_reach(void *sums, struct heap_block block)
{
    heap_sums_reach(sums, block);
}

static void end_search(struct tracking *tracking, struct process *process, uint64_t time_ns)
{
    struct heap *heap = &tracking->heap;
    heap->searched_ns = time_ns;
    heap_blocks_each(&process->blocks, count_reach, &tracking->sums);
    if (heap->on_search)
        heap->on_search(heap->context, time_ns, &process->blocks);
}

/* What the library has found out in the program. */
static void take_verdict(struct tracking *tracking, struct process *process,
                         const struct event *event, const struct thread *thread, bool selected)
{
    if (event->kind == KIND_BAD_ACCESS_UNDONE)
        undo_read(tracking, event->as.bad_access_undone.address, thread);
    else if (event->kind == KIND_BLOCK_LOST && process)
        heap_blocks_set_reach(&process->blocks, event->as.block_lost.address,
                              event->as.block_lost.reach % REACH_COUNT);
    else if (event->kind == KIND_BLOCKS_SEARCHED && process)
        end_search(tracking, process, event->time_ns);
    else if (event->kind == KIND_BAD_ACCESS && selected &&
             selection_has_stack(tracking->selection, event->as.bad_access.stack))
        take_bad_access(tracking, event, thread);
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
        take_alloc(tracking, process, event, thread);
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
    if (event->kind >= KIND_BAD_ACCESS) {
        take_verdict(tracking, process, event, thread, selected);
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
    for (guint i = tracking->heap.findings->len; i-- > 0;) {
        const struct heap_finding *finding = tracking->heap.findings->pdata[i];
        if (!finding->count ||
            (tracking->heap.doubts & HEAP_DOUBT_LOSS && heap_fault_is_of_free(finding->fault)))
            g_ptr_array_remove_index(tracking->heap.findings, i);
    }
    g_ptr_array_sort(tracking->heap.findings, earlier_first);
    heap_sums_finish(&tracking->sums);
}

struct heap *heap_new(struct pass *pass)
{
    static const uint8_t kinds[] = {
        KIND_ALLOC,           KIND_FREE, KIND_FREE_UNDONE, KIND_HEAP_BEGIN,        KIND_HEAP_DOUBT,
        KIND_THREAD_EXIT,     KIND_LOSS, KIND_BAD_ACCESS,  KIND_BAD_ACCESS_UNDONE, KIND_BLOCK_LOST,
        KIND_BLOCKS_SEARCHED, 0};
    struct tracking *tracking = g_new0(struct tracking, 1);
    const struct selection *selection = tracking->selection = pass->selection;
    tracking->heap.sites = g_ptr_array_new_with_free_func(g_free);
    tracking->heap.findings = g_ptr_array_new_with_free_func(g_free);
    tracking->heap.origins =
        g_array_set_size(g_array_new(false, true, sizeof(struct heap_origin)), 1);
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

void heap_add_leaks(struct heap *heap)
{
    for (guint i = 0; i < heap->sites->len; i++) {
        const struct heap_site *site = heap->sites->pdata[i];
        const struct heap_finding finding = {.fault = HEAP_LOST,
                                             .count = site->at_exit[REACH_LOST].blocks,
                                             .time_ns = heap->searched_ns,
                                             .size = site->at_exit[REACH_LOST].bytes,
                                             .stack = site->stack,
                                             .allocated_at = site->stack};
        if (finding.count)
            g_ptr_array_add(heap->findings, g_memdup2(&finding, sizeof finding));
    }
}

static void free_process(void *pointer)
{
    struct process *process = pointer;
    heap_blocks_free(&process->blocks);
    idmap_free(&process->early_frees, g_free);
    g_free(process);
}

void heap_free(struct heap *heap)
{
    struct tracking *tracking = (struct tracking *)heap;
    idmap_free(&tracking->processes, free_process);
    idmap_free(&tracking->sums.sites, NULL);
    g_queue_clear(&tracking->ended);
    idmap_free(&tracking->origin_ids, NULL);
    idmap_free(&tracking->last_reads, (GDestroyNotify)g_array_unref);
    g_array_unref(heap->origins);
    g_free(tracking->freed);
    g_hash_table_unref(tracking->findings);
    g_ptr_array_unref(heap->sites);
    g_ptr_array_unref(heap->findings);
    g_free(tracking);
}
