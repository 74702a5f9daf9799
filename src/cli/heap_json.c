#include "cli/heap_json.h"

#include "cli/stacks_json.h"
#include "text/escape.h"
#include "wording/finding_text.h"

static json_t *finding_row(const struct catalog *catalog, const struct heap_finding *finding)
{
    bool has_block = finding->fault != HEAP_INVALID_FREE;
    g_autofree char *address = g_strdup_printf("0x%" G_GINT64_MODIFIER "x", finding->address);
    json_t *row = json_pack("{ss so ss ss ss?}", "kind", heap_fault_name(finding->fault), "thread",
                            thread_json(finding->thread), "address", address, "freed_by",
                            heap_freer_name(finding->freed_by), "allocated_by",
                            has_block ? heap_allocator_name(finding->allocated_by) : NULL);
    json_put_number(row, "count", finding->count);
    json_put_number(row, "time_ns", finding->time_ns);
    json_put_number_if(row, "size", finding->size, has_block);
    json_object_set_new(row, "stack", stack_json(catalog, finding->stack));
    json_object_set_new(row, "allocated_at", stack_json(catalog, finding->allocated_at));
    json_object_set_new(row, "first_freed_at", stack_json(catalog, finding->freed_at));
    return row;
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
