/* Perfetto's protobuf format. This file has the packets, threads and slices. */
#include "analysis/slices.h"
#include "export/perfetto.h"

enum {
    SEQUENCE_STATE_CLEARED = 1,
    SEQUENCE_NEEDS_STATE = 2,
    TRACKS_EACH = SLICE_TYPES + 1, /* the thread's own, and one below it for each type of slice */
};

struct perfetto_tracks {
    struct perfetto *perfetto;
    GArray *described; /* a bit for each track of each thread */
    GHashTable *counters;
    struct escaped_names names;
};

/* Measuring a packet takes as long as packing it, and there may be millions of slices. */
static size_t room_for(const Perfetto__Packet *packet)
{
    enum {
        SLICE_NUMBERS_MOST_BYTES = 128
    };
    const Perfetto__TrackEvent *slice = packet->track_event;
    return slice ? SLICE_NUMBERS_MOST_BYTES + (slice->name ? strlen(slice->name) : 0)
                 : perfetto__packet__get_packed_size(packet);
}

void perfetto_put(struct perfetto *perfetto, Perfetto__Packet *packet)
{
    /* Packets are the items of one list, field 1 of a Trace, so each can be written alone. */
    uint8_t prefix[1 + VARINT_MOST] = {1 << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED};
    packet->trusted_packet_sequence_id = 1;
    packet->has_sequence_flags = !perfetto->begun || packet->interned_data || packet->perf_sample;
    packet->sequence_flags = perfetto->begun ? SEQUENCE_NEEDS_STATE : SEQUENCE_STATE_CLEARED;
    perfetto->begun = true;
    uint8_t *bytes = buffer_room(&perfetto->packed, room_for(packet));
    size_t size = perfetto__packet__pack(packet, bytes);
    print_bytes(perfetto->job->out, prefix, (size_t)(varint_put(prefix + 1, size) - prefix));
    print_bytes(perfetto->job->out, bytes, size);
}

static void announce(struct perfetto *perfetto, const struct thread *thread)
{
    const struct thread *leader = catalog_process_of(perfetto->job->catalog, thread);
    Perfetto__Packet packet = PERFETTO__PACKET__INIT;
    Perfetto__ProcessTree tree = PERFETTO__PROCESS_TREE__INIT;
    Perfetto__Process process = PERFETTO__PROCESS__INIT;
    Perfetto__Thread described = PERFETTO__THREAD__INIT;
    described.tid = track_id(thread);
    described.name = (char *)escaped_name(&perfetto->thread_names, thread->index, thread->name);
    described.tgid = process.pid = track_process_id(perfetto->job->catalog, thread);
    process.n_cmdline = tree.n_processes = tree.n_threads = 1;
    process.cmdline =
        (char *[]){(char *)escaped_name(&perfetto->thread_names, leader->index, leader->name)};
    tree.processes = (Perfetto__Process *[]){&process};
    tree.threads = (Perfetto__Thread *[]){&described};
    packet.process_tree = &tree;
    packet.has_timestamp = true;
    packet.timestamp = perfetto->job->pass->selection->begin_ns;
    perfetto_put(perfetto, &packet);
}

int32_t perfetto_thread(struct perfetto *perfetto, const struct thread *thread)
{
    bool *announced = thread_item(perfetto->announced, thread, sizeof(bool));
    if (thread->index == THREAD_INDEX_IDLE)
        return 0;
    if (!*announced)
        announce(perfetto, thread);
    *announced = true;
    return track_id(thread);
}

static void put_track(struct perfetto *perfetto, Perfetto__Track *track)
{
    Perfetto__Packet packet = PERFETTO__PACKET__INIT;
    packet.track_descriptor = track;
    perfetto_put(perfetto, &packet);
}

/* `type` is an enum slice_type, or SLICE_TYPES for the thread's own track. */
static uint64_t track_of(struct perfetto_tracks *tracks, const struct thread *thread, unsigned type)
{
    uint8_t *described = thread_item(tracks->described, thread, 1);
    uint64_t uuid = ((uint64_t)thread->index * TRACKS_EACH + type + 1) * 2;
    if (*described >> type & 1)
        return uuid;
    *described |= (uint8_t)(1U << type);
    Perfetto__Track track = PERFETTO__TRACK__INIT;
    Perfetto__TrackThread owner = PERFETTO__TRACK_THREAD__INIT;
    g_autofree char *name = NULL;
    track.uuid = uuid;
    if (type == SLICE_TYPES) {
        owner.tid = perfetto_thread(tracks->perfetto, thread);
        owner.pid = owner.tid ? track_process_id(tracks->perfetto->job->catalog, thread) : 0;
        track.thread = &owner;
    } else {
        track.name = name = g_strconcat(slice_type_name(type), "s", NULL);
        track.has_parent_uuid = true;
        track.parent_uuid = track_of(tracks, thread, SLICE_TYPES);
    }
    put_track(tracks->perfetto, &track);
    return uuid;
}

static uint64_t counter_track(struct perfetto_tracks *tracks, char *name)
{
    Perfetto__Track track = PERFETTO__TRACK__INIT;
    Perfetto__Counter counter = PERFETTO__COUNTER__INIT;
    track.uuid = GPOINTER_TO_SIZE(g_hash_table_lookup(tracks->counters, name));
    if (!track.uuid) {
        track.uuid = g_hash_table_size(tracks->counters) * 2 + 1;
        track.name = name;
        track.counter = &counter;
        g_hash_table_insert(tracks->counters, g_strdup(name), GSIZE_TO_POINTER(track.uuid));
        put_track(tracks->perfetto, &track);
    }
    return track.uuid;
}

static void put_track_event(struct perfetto_tracks *tracks, Perfetto__TrackEvent *event,
                            uint64_t time_ns)
{
    Perfetto__Packet packet = PERFETTO__PACKET__INIT;
    packet.has_timestamp = true;
    packet.timestamp = time_ns;
    packet.track_event = event;
    perfetto_put(tracks->perfetto, &packet);
}

static void begin_slice(void *self, const struct slice *slice)
{
    struct perfetto_tracks *tracks = self;
    Perfetto__TrackEvent event = PERFETTO__TRACK_EVENT__INIT;
    event.type = PERFETTO__TRACK_EVENT__TYPE__TYPE_SLICE_BEGIN;
    event.track_uuid = track_of(tracks, slice->thread, slice->type);
    event.name = (char *)escaped_name(&tracks->names, slice->name_id, slice->name);
    put_track_event(tracks, &event, slice->begin_ns);
}

static void end_slice(void *self, const struct slice *slice)
{
    Perfetto__TrackEvent event = PERFETTO__TRACK_EVENT__INIT;
    event.type = PERFETTO__TRACK_EVENT__TYPE__TYPE_SLICE_END;
    event.track_uuid = track_of(self, slice->thread, slice->type);
    put_track_event(self, &event, slice->end_ns);
}

static void put_mark(void *self, const struct event *mark, const struct thread *thread,
                     bool selected)
{
    Perfetto__TrackEvent event = PERFETTO__TRACK_EVENT__INIT;
    if (!selected)
        return;
    g_autofree char *name = escape_utf8(event_text(mark));
    if (mark->kind == KIND_COUNTER) {
        event.type = PERFETTO__TRACK_EVENT__TYPE__TYPE_COUNTER;
        event.track_uuid = counter_track(self, name);
        event.has_counter_value = true;
        event.counter_value = mark->as.counter.value;
    } else {
        event.type = PERFETTO__TRACK_EVENT__TYPE__TYPE_INSTANT;
        event.track_uuid = track_of(self, thread, SLICE_SPAN);
        event.name = name;
    }
    put_track_event(self, &event, mark->time_ns);
}

static void write_perfetto(struct export_job *job)
{
    static const uint8_t kinds[] = {KIND_MARK, KIND_COUNTER, 0};
    g_autoptr(GArray) announced = g_array_new(false, true, sizeof(bool));
    g_autoptr(GArray) described = g_array_new(false, true, 1);
    g_autoptr(GHashTable) counters = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    struct perfetto perfetto = {.job = job, .thread_names = {escape_utf8}, .announced = announced};
    struct perfetto_tracks tracks = {&perfetto, described, counters, {escape_utf8}};
    struct slices *slices =
        slices_new(job->pass, (struct slice_observer){&tracks, begin_slice, end_slice});
    pass_add(job->pass, (struct visitor){.self = &tracks, .kinds = kinds, .event = put_mark});
    perfetto_add_scheduling(&perfetto);
    perfetto_add_samples(&perfetto);
    perfetto_put(&perfetto, &(Perfetto__Packet)PERFETTO__PACKET__INIT);
    pass_run(job->pass);
    slices_free(slices);
    escaped_names_free(&tracks.names);
    escaped_names_free(&perfetto.thread_names);
    buffer_free(&perfetto.packed);
}

const struct exporter export_perfetto = {
    .name = "perfetto", .is_binary = true, .write = write_perfetto};
