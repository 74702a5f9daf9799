#include "resolve/resolver.h"

#include "base/memory.h"
#include "format/chunk.h"
#include "format/repeats.h"
#include "resolve/stage.h"

#include <inttypes.h>
#include <string.h>

/* In the order in which records pass through them. Each is defined in its stage_NAME.c. */
/* clang-format off */
#define STAGES(S) \
    /* Packed and target-specific records become ordinary ones. */ \
    S(deltas) S(kernel_symbols) S(probe) \
    /* All times are on one clock, which solving and sorting need. */ \
    S(clocks) \
    S(solve) \
    S(order) \
    /* A block is unpacked before the window is cut, since it can straddle the window's start. */ \
    S(blocks) S(window) \
    /* Threads are in their programs before those are given their mappings. */ \
    S(linuxthreads) \
    /* An address is named by the mappings that its process had at that moment. */ \
    S(spaces) S(stacks) \
    /* These need the catalog's stacks. */ \
    S(futexes) S(lock_names) S(variables) S(repeated_waits) S(patches) S(traps)
/* clang-format on */

#define DECLARE(name) extern const struct stage_type stage_##name;
#define ADDRESS(name) &stage_##name,
STAGES(DECLARE)
static const struct stage_type *const stage_types[] = {STAGES(ADDRESS)};

struct resolver {
    struct stage entry, exit;
    GPtrArray *stages;
    struct catalog *catalog;
    struct resolve_options options;
    struct event_sink sink;
    struct resolver_counts counts;
    struct buffer input; /* the start of a chunk that is still arriving */
    bool has_begun;      /* the place of the preamble has been passed */
    uint8_t sequence;    /* expected next */
    bool gap;            /* chunks went missing, and no LOSS has been sent yet */
    uint64_t latest_ns;
};

static void deliver(struct stage *stage, struct event *event)
{
    struct resolver *resolver = stage->resolver;
    bool raw = kind_shapes[event->kind].keep == KEEP_RAW;
    resolver->counts.events += !raw;
    if (event->kind == KIND_LOSS)
        resolver->counts.lost += MAX(event->as.loss.count, 1);
    if (!raw || event->kind == KIND_HORIZON)
        resolver->sink.put(resolver->sink.self, event);
}

static void deliver_calls(struct stage *stage, struct plain_call *calls, size_t count)
{
    struct resolver *resolver = stage->resolver;
    resolver->counts.events += count;
    resolver->sink.put_calls(resolver->sink.self, calls, count);
}

static const struct stage_type exit_type = {.push = deliver};
static const struct stage_type bulk_exit_type = {.push = deliver, .push_calls = deliver_calls};

void stage_pass_calls(struct stage *stage, struct plain_call *calls, size_t count)
{
    struct stage *next = stage->next[KIND_CALL_ENTER];
    if (next->type->push_calls) {
        next->type->push_calls(next, calls, count);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        struct event event = plain_call_event(&calls[i]);
        stage_pass(stage, &event);
    }
}

/* Lets each kind jump straight to the next stage that takes it. */
static void route(struct resolver *resolver)
{
    struct stage **first = resolver->entry.next;
    for (int kind = 0; kind < KIND_LIMIT; kind++)
        first[kind] = &resolver->exit;
    for (guint i = resolver->stages->len; i-- > 0;) {
        struct stage *stage = resolver->stages->pdata[i];
        const uint8_t *kinds = stage->type->kinds;
        memcpy(stage->next, first, sizeof stage->next);
        for (int kind = 1; kind < KIND_LIMIT; kind++)
            if (!kinds || strchr((const char *)kinds, kind))
                first[kind] = stage;
    }
}

struct resolver *resolver_new(struct catalog *catalog, const struct resolve_options *options,
                              struct event_sink sink)
{
    struct resolver *resolver = g_new0(struct resolver, 1);
    resolver->catalog = catalog;
    resolver->options = *options;
    resolver->sink = sink;
    resolver->exit.type = sink.put_calls ? &bulk_exit_type : &exit_type;
    resolver->exit.resolver = resolver;
    resolver->stages = g_ptr_array_new_with_free_func(g_free);
    for (size_t i = 0; i < COUNT_OF(stage_types); i++) {
        struct stage *stage = g_malloc0(stage_types[i]->size);
        stage->type = stage_types[i];
        stage->resolver = resolver;
        g_ptr_array_add(resolver->stages, stage);
    }
    route(resolver);
    for (guint i = 0; i < resolver->stages->len; i++) {
        struct stage *stage = resolver->stages->pdata[i];
        if (stage->type->init)
            stage->type->init(stage);
    }
    return resolver;
}

static void report_gap(struct resolver *resolver, const struct event *next)
{
    struct event loss = event_make(KIND_LOSS, next->time_ns, CPU_NONE, TID_UNKNOWN);
    loss.clock = next->clock;
    loss.as.loss.classes = EVENTS_ALL;
    if (next->clock == RAW_CLOCK_MONOTONIC && next->time_ns > resolver->latest_ns)
        loss.as.loss.gap_ns = next->time_ns - resolver->latest_ns;
    resolver->gap = false;
    stage_pass(&resolver->entry, &loss);
}

void resolver_put(struct resolver *resolver, struct event *record)
{
    if (record->kind == KIND_INFO) {
        catalog_load(resolver->catalog, record);
        return;
    }
    if (record->kind == KIND_NOTICE) {
        resolver_notice(resolver, "%.*s", (int)record->size, (const char *)record->data);
        return;
    }
    if (resolver->gap)
        report_gap(resolver, record);
    if (record->kind == KIND_HORIZON && record->clock == RAW_CLOCK_MONOTONIC)
        resolver->latest_ns = record->time_ns;
    resolver->counts.finished |= record->kind == KIND_END;
    stage_pass(&resolver->entry, record);
}

static void take_chunk(struct resolver *resolver, const struct chunk *chunk)
{
    struct coded coded = {chunk->payload, chunk->payload + chunk->size, NULL, NULL};
    struct repeat_coder coder;
    struct event records[64];
    resolver->gap |= resolver->counts.chunks && chunk->sequence != resolver->sequence;
    resolver->sequence = (uint8_t)(chunk->sequence + 1);
    resolver->counts.chunks++;
    if (chunk->type != CHUNK_RAW)
        return;
    repeat_coder_reset(&coder);
    for (size_t count; (count = repeat_coder_get(&coder, &coded, records, COUNT_OF(records)));)
        for (size_t i = 0; i < count; i++)
            resolver_put(resolver, &records[i]);
    resolver->gap |= coded.records < coded.records_end;
}

static void take_input(struct resolver *resolver, bool last)
{
    struct buffer *input = &resolver->input;
    size_t used = 0;
    if (input->size < PREAMBLE_SIZE)
        return;
    if (!resolver->has_begun && memcmp(input->bytes, PREAMBLE_MAGIC, PREAMBLE_MAGIC_SIZE) == 0)
        used = PREAMBLE_SIZE;
    resolver->has_begun = true;
    struct chunk chunk;
    size_t skipped;
    while (chunk_find(input->bytes + used, input->size - used, last, &chunk, &skipped)) {
        take_chunk(resolver, &chunk);
        resolver->counts.skipped_bytes += skipped;
        used += skipped + chunk.size + CHUNK_OVERHEAD;
    }
    if (!last) /* else it is the torn end of a cut stream */
        resolver->counts.skipped_bytes += skipped;
    buffer_consume(input, used + skipped);
}

void resolver_feed(struct resolver *resolver, const uint8_t *bytes, size_t size)
{
    buffer_append(&resolver->input, bytes, size);
    take_input(resolver, false);
}

void resolver_finish(struct resolver *resolver)
{
    take_input(resolver, true);
    for (guint i = 0; i < resolver->stages->len; i++) {
        struct stage *stage = resolver->stages->pdata[i];
        if (stage->type->finish)
            stage->type->finish(stage);
    }
    if (resolver->counts.skipped_bytes) {
        g_autofree char *count = g_strdup_printf("%" PRIu64, resolver->counts.skipped_bytes);
        catalog_set_fact(resolver->catalog, "skipped_bytes", count);
    }
}

const struct resolver_counts *resolver_counts(const struct resolver *resolver)
{
    return &resolver->counts;
}

void resolver_free(struct resolver *resolver)
{
    for (guint i = 0; i < resolver->stages->len; i++) {
        struct stage *stage = resolver->stages->pdata[i];
        if (stage->type->free)
            stage->type->free(stage);
    }
    g_ptr_array_unref(resolver->stages);
    buffer_free(&resolver->input);
    g_free(resolver);
}

struct catalog *resolver_catalog(const struct resolver *resolver)
{
    return resolver->catalog;
}

bool resolver_is_on_target(const struct resolver *resolver)
{
    return strcmp(catalog_fact(resolver->catalog, "host"), g_get_host_name()) == 0;
}

const struct resolve_options *resolver_options(const struct resolver *resolver)
{
    return &resolver->options;
}

struct stage *resolver_stage(const struct resolver *resolver, const struct stage_type *type)
{
    for (guint i = 0;; i++) {
        struct stage *stage = resolver->stages->pdata[i];
        if (stage->type == type)
            return stage;
    }
}

void resolver_notice(struct resolver *resolver, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    if (catalog_add_notice(resolver->catalog, text) && resolver->options.notice)
        resolver->options.notice(text);
}
