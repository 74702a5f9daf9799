/* Stack samples for Perfetto. Each string, module, frame and stack is sent once, before its first
 * use, under its id in the catalog plus one. */
#include "analysis/functions.h"
#include "export/perfetto.h"

enum sent {
    SENT_FUNCTION = 1 << 0,
    SENT_MODULE = 1 << 1,
    SENT_FRAME = 1 << 2,
    SENT_STACK = 1 << 3,
};

struct perfetto_samples {
    struct perfetto *perfetto;
    uint8_t *sent; /* enum sent, by id */
};

static bool is_new(struct perfetto_samples *samples, uint64_t id, enum sent what)
{
    bool was_sent = samples->sent[id] & what;
    samples->sent[id] |= what;
    return !was_sent;
}

static void put_interned(struct perfetto_samples *samples, Perfetto__Interned *interned)
{
    Perfetto__Packet packet = PERFETTO__PACKET__INIT;
    packet.interned_data = interned;
    perfetto_put(samples->perfetto, &packet);
}

static void send_frame(struct perfetto_samples *samples, uint32_t id)
{
    const struct catalog *catalog = samples->perfetto->job->catalog;
    const struct frame *frame = catalog_frame(catalog, id);
    Perfetto__Interned interned = PERFETTO__INTERNED__INIT;
    Perfetto__Frame sent = PERFETTO__FRAME__INIT;
    Perfetto__Mapping mapping = PERFETTO__MAPPING__INIT;
    Perfetto__Text name = PERFETTO__TEXT__INIT;
    Perfetto__Text path = PERFETTO__TEXT__INIT;
    g_autofree char *function = name.str = escape_utf8(function_name(catalog, frame));
    g_autofree char *module = path.str = escape_utf8(catalog_string(catalog, frame->module));
    sent.iid = id + 1;
    sent.function_name_id = name.iid = frame->function + 1;
    sent.mapping_id = mapping.iid = path.iid = frame->module + 1;
    sent.rel_pc = frame->offset;
    mapping.n_path_string_ids = 1;
    mapping.path_string_ids = &path.iid;
    interned.frames = &sent;
    if (is_new(samples, frame->function, SENT_FUNCTION))
        interned.function_names = &name;
    if (is_new(samples, frame->module, SENT_MODULE)) {
        interned.mapping_paths = &path;
        interned.mappings = &mapping;
    }
    put_interned(samples, &interned);
}

static void send_stack(struct perfetto_samples *samples, uint32_t id)
{
    const struct catalog *catalog = samples->perfetto->job->catalog;
    Perfetto__Interned interned = PERFETTO__INTERNED__INIT;
    Perfetto__Stack sent = PERFETTO__STACK__INIT;
    for (uint32_t stack = id; stack; stack = catalog_stack(catalog, stack)->caller)
        sent.n_frame_ids++;
    g_autofree uint64_t *frames = sent.frame_ids = g_new(uint64_t, sent.n_frame_ids);
    size_t place = sent.n_frame_ids;
    for (uint32_t stack = id; place; stack = catalog_stack(catalog, stack)->caller) {
        uint32_t frame = catalog_stack(catalog, stack)->frame;
        if (is_new(samples, frame, SENT_FRAME))
            send_frame(samples, frame);
        frames[--place] = frame + 1;
    }
    sent.iid = id + 1;
    interned.callstacks = &sent;
    put_interned(samples, &interned);
}

static void put_sample(void *self, const struct event *event, const struct thread *thread,
                       bool selected)
{
    struct perfetto_samples *samples = self;
    struct perfetto *perfetto = samples->perfetto;
    Perfetto__Packet packet = PERFETTO__PACKET__INIT;
    Perfetto__Sample sample = PERFETTO__SAMPLE__INIT;
    if (!selected || !selection_has_stack(perfetto->job->pass->selection, event->as.sample.stack))
        return;
    if (is_new(samples, event->as.sample.stack, SENT_STACK))
        send_stack(samples, (uint32_t)event->as.sample.stack);
    sample.cpu = (uint32_t)MAX(event->cpu, 0);
    sample.tid = (uint32_t)perfetto_thread(perfetto, thread);
    sample.pid = sample.tid ? (uint32_t)track_process_id(perfetto->job->catalog, thread) : 0;
    sample.callstack_iid = event->as.sample.stack + 1;
    packet.has_timestamp = true;
    packet.timestamp = event->time_ns;
    packet.perf_sample = &sample;
    perfetto_put(perfetto, &packet);
}

static void finish(void *self)
{
    g_free(((struct perfetto_samples *)self)->sent);
    g_free(self);
}

void perfetto_add_samples(struct perfetto *perfetto)
{
    static const uint8_t kinds[] = {KIND_SAMPLE, 0};
    const struct catalog *catalog = perfetto->job->catalog;
    struct perfetto_samples *samples = g_new(struct perfetto_samples, 1);
    samples->perfetto = perfetto;
    samples->sent =
        g_malloc0(MAX(catalog->strings->len, MAX(catalog->frames->len, catalog->stacks->len)));
    pass_add(perfetto->job->pass,
             (struct visitor){.self = samples, .kinds = kinds, .event = put_sample, .end = finish});
}
