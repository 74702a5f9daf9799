#include "cli/heap_json.h"

#include "cli/stacks_json.h"
#include "text/escape.h"
#include "wording/finding_text.h"

static void put_free(json_t *row, const struct catalog *catalog, const struct heap_finding *finding)
{
    bool has_block = finding->fault != HEAP_INVALID_FREE;
    json_object_update_new(row,
                           json_pack("{ss ss? so}", "freed_by", heap_freer_name(finding->freed_by),
                                     "allocated_by",
                                     has_block ? heap_allocator_name(finding->allocated_by) : NULL,
                                     "first_freed_at", stack_json(catalog, finding->freed_at)));
    json_put_number_if(row, "size", finding->size, has_block);
}

static void put_access(json_t *row, const struct catalog *catalog,
                       const struct heap_finding *finding)
{
    json_object_update_new(
        row,
        json_pack("{ss so sb so so}", "access", access_name(ACCESS_FLAGS(finding->how)), "routine",
                  *finding->routine ? json_text(finding->routine) : json_null(), "found_late",
                  (finding->how & ACCESS_FOUND_LATE) != 0, "offset",
                  finding->block ? json_integer((json_int_t)(finding->address - finding->block))
                                 : json_null(),
                  "freed_at", stack_json(catalog, finding->freed_at)));
    json_put_number_if(row, "access_size", ACCESS_SIZE(finding->how), ACCESS_SIZE(finding->how));
    json_put_number_if(row, "size", finding->size, finding->block);
}

static json_t *finding_row(const struct catalog *catalog, const struct heap_finding *finding)
{
    json_t *row =
        json_pack("{ss so so}", "kind", heap_fault_name(finding->fault), "thread",
                  thread_json(finding->thread), "address",
                  finding->fault == HEAP_LOST ? json_null() : address_json(finding->address));
    json_put_number(row, "count", finding->count);
    json_put_number(row, "time_ns", finding->time_ns);
    json_object_set_new(row, "stack", stack_json(catalog, finding->stack));
    json_object_set_new(row, "allocated_at", stack_json(catalog, finding->allocated_at));
    if (heap_fault_is_of_free(finding->fault))
        put_free(row, catalog, finding);
    else if (finding->fault == HEAP_LOST)
        json_put_number(row, "size", finding->size);
    else
        put_access(row, catalog, finding);
    return row;
}

/* Each is null if no process was searched. */
static void put_reaches(json_t *result, const struct heap *heap)
{
    static const char *const keys[REACH_COUNT][2] = {
        [REACH_LOST] = {"lost_blocks", "lost_bytes"},
        [REACH_INDIRECTLY_LOST] = {"indirectly_lost_blocks", "indirectly_lost_bytes"},
        [REACH_POSSIBLY_LOST] = {"possibly_lost_blocks", "possibly_lost_bytes"},
        [REACH_REACHABLE] = {"reachable_blocks", "reachable_bytes"},
    };
    for (int reach = REACH_LOST; reach < REACH_COUNT; reach++) {
        json_put_number_if(result, keys[reach][0], heap->at_exit[reach].blocks, heap->searched_ns);
        json_put_number_if(result, keys[reach][1], heap->at_exit[reach].bytes, heap->searched_ns);
    }
}

static json_t *notices_for(unsigned doubts)
{
    json_t *notices = json_array();
    for (unsigned left = doubts; left; left &= left - 1)
        json_array_append_new(notices, json_string(heap_doubt_text(left & -left)));
    return notices;
}

json_t *heap_json(const struct reading *reading, const struct heap *heap)
{
    const struct selection *selection = &reading->selection;
    json_t *result = json_object(), *timeline = json_array(), *findings = json_array();
    json_put_number(result, "peak_bytes", heap->peak_bytes);
    json_put_number_if(result, "peak_time_ns", heap->peak_ns, heap->peak_bytes);
    json_put_number(result, "allocations", heap->allocations);
    json_put_number(result, "allocated_bytes", heap->allocated_bytes);
    json_put_number(result, "frees", heap->frees);
    json_put_number(result, "unfreed_blocks", heap->unfreed_blocks);
    json_put_number(result, "unfreed_bytes", heap->unfreed_bytes);
    put_reaches(result, heap);
    json_put_number(result, "lost", reading->pass.lost);
    json_object_set_new(result, "notices", notices_for(heap->doubts));
    uint64_t part_ns = (selection->end_ns - selection->begin_ns) / HEAP_TIMELINE_PARTS;
    for (unsigned i = 0; i < HEAP_TIMELINE_PARTS; i++) {
        json_t *part = json_object();
        json_put_number(part, "time_ns", selection->begin_ns + i * part_ns);
        json_put_number(part, "bytes", heap->timeline[i]);
        json_array_append_new(timeline, part);
    }
    json_object_set_new(result, "timeline", timeline);
    for (guint i = 0; i < heap->findings->len; i++)
        json_array_append_new(findings, finding_row(selection->catalog, heap->findings->pdata[i]));
    json_object_set_new(result, "findings", findings);
    return result;
}
