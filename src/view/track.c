#include "view/track.h"

#include "format/varint.h"

#include <string.h>

/* A "name" is one of the page's strings, and a "blur" is the uncertainty of a row's beginning.
 * "earlier" is how long the thing had lasted before its row. "bare" is a function's name
 * without its parameters. A "function" is one stack that ends in it, always the same. */
static const struct {
    const char *name;
    const char *columns[VALUE_COLUMNS];
} kinds[TRACK_KINDS] = {
    [TRACK_CPU] = {"cpu", {"style", "thread", "blur"}},
    [TRACK_IRQ] = {"irq", {"name", "resumed", "earlier"}},
    [TRACK_LOSS] = {"loss", {"name", "count"}},
    [TRACK_IRQ_RATE] = {"irq-rate", {"change", "count"}},
    [TRACK_COUNTER] = {"counter", {"change"}},
    [TRACK_HEAP] = {"heap", {"effects", "origin", "size", "age"}},
    [TRACK_THREAD] = {"thread", {"style", "cpu", "waker", "priority", "blur"}},
    [TRACK_SAMPLE] = {"sample", {"stack", "weight"}},
    [TRACK_OFF_CPU] = {"off-cpu", {"style", "stack", "room"}},
    [TRACK_WAIT] = {"wait", {"style", "lock", "stack", "holder", "site", "timeout"}},
    [TRACK_HOLD] = {"hold", {"lock", "stack"}},
    [TRACK_TAKE] = {"take", {"lock", "stack", "count"}},
    [TRACK_SPAN] = {"span", {"style", "name", "deadline", "late"}},
    [TRACK_MARK] = {"mark", {"name"}},
    [TRACK_SYSCALL] = {"syscall", {"style", "name", "result", "error", "earlier", "untimed"}},
    [TRACK_CALL] = {"call", {"name"}},
    [TRACK_ENTRY] = {"entry", {"stack"}},
    [TRACK_CHARGE] = {"charge", {"stack", "self"}},
    [TRACK_RETURN] = {"return", {"function", "lasted", "ready", "waited"}},
    [TRACK_CACHE_CODE] = {"cache-code", {"stack", "misses", "last", "accesses", "fetch"}},
    [TRACK_CACHE_DATA] = {"cache-data", {"name", "misses", "last"}},
    [TRACK_STACKS] = {"stacks", {"caller", "name", "module", "file", "line", "kernel", "bare"}},
    [TRACK_ORIGINS] = {"origins", {"thread", "site", "stack"}},
};

const char *track_kind_name(enum track_kind kind)
{
    return kinds[kind].name;
}

const char *track_column_name(const struct track *track, unsigned column)
{
    static const char *const times[TIME_COLUMNS] = {"gap", "length"};
    return column < TIME_COLUMNS ? times[column]
                                 : kinds[track->kind].columns[column - TIME_COLUMNS];
}

struct track *track_of(struct tracks *tracks, enum track_kind kind, uint32_t owner, uint32_t level)
{
    uint64_t key = ((uint64_t)level * TRACK_KINDS + kind) << 32 | owner;
    struct track *track = idmap_get(&tracks->by_key, key);
    if (track)
        return track;
    track = g_new(struct track, 1);
    *track = (struct track){kind, owner, level, .column_count = TIME_COLUMNS};
    while (track->column_count < G_N_ELEMENTS(track->columns) &&
           track_column_name(track, track->column_count))
        track->column_count++;
    idmap_put(&tracks->by_key, key, track);
    return track;
}

struct track *track_free_from(struct tracks *tracks, enum track_kind kind, uint32_t owner,
                              uint64_t begin_ns, uint32_t levels)
{
    for (uint32_t level = 0; level < levels; level++) {
        struct track *track = track_of(tracks, kind, owner, level);
        if (track->end_ns <= begin_ns)
            return track;
    }
    return NULL;
}

static inline void put(struct track_column *column, uint64_t row, uint64_t value)
{
    struct buffer *varints = &column->varints;
    if (!column->most) {
        if (!value)
            return;
        memset(buffer_room(varints, row), 0, row);
        varints->size = row;
    }
    column->most = MAX(column->most, value);
    uint8_t *end = varint_put(buffer_room(varints, VARINT_MOST), value);
    varints->size = (size_t)(end - varints->bytes);
}

void track_add(struct track *track, uint64_t begin_ns, uint64_t end_ns,
               const uint64_t values[VALUE_COLUMNS])
{
    if (!track->rows)
        track->first_ns = track->end_ns = begin_ns;
    begin_ns = MAX(begin_ns, track->end_ns);
    end_ns = MAX(end_ns, begin_ns);
    put(&track->columns[0], track->rows, begin_ns - track->end_ns);
    put(&track->columns[1], track->rows, end_ns - begin_ns);
    for (unsigned i = TIME_COLUMNS; i < track->column_count; i++)
        put(&track->columns[i], track->rows, values[i - TIME_COLUMNS]);
    track->end_ns = end_ns;
    track->rows++;
}

void track_add_value(struct track *track, uint64_t time_ns, int64_t value, uint64_t count)
{
    uint64_t change = zigzag((uint64_t)value - (uint64_t)track->value);
    track_add(track, time_ns, time_ns, (uint64_t[VALUE_COLUMNS]){change, count});
    track->value = value;
}

static void free_track(void *self)
{
    struct track *track = self;
    for (unsigned i = 0; i < track->column_count; i++)
        buffer_free(&track->columns[i].varints);
    g_free(track);
}

void tracks_free(struct tracks *tracks)
{
    idmap_free(&tracks->by_key, free_track);
}
