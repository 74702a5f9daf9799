/* pprof's profile format. Protocol buffers merge when they are joined, so the profile is written as
 * many small ones, each with one item. */
#include "analysis/functions.h"
#include "export/export.h"
#include "pprof.pb-c.h"
#include "text/escape.h"

#define ZLIB_CONST
#include <zlib.h>

struct pprof {
    ProtobufCBuffer buffer; /* first, so that its callback finds the rest */
    struct export_job *job;
    z_stream gzip;
    GHashTable *strings;
    GHashTable *mappings;
    struct idmap functions;
    bool *located; /* by frame */
};

static void compress_bytes(struct pprof *pprof, const uint8_t *bytes, size_t size, int flush)
{
    uint8_t packed[4096];
    pprof->gzip.next_in = bytes;
    pprof->gzip.avail_in = (uInt)size;
    do {
        pprof->gzip.next_out = packed;
        pprof->gzip.avail_out = sizeof packed;
        deflate(&pprof->gzip, flush);
        print_bytes(pprof->job->out, packed, sizeof packed - pprof->gzip.avail_out);
    } while (pprof->gzip.avail_out == 0);
}

static void append(ProtobufCBuffer *buffer, size_t size, const uint8_t *bytes)
{
    compress_bytes((struct pprof *)buffer, bytes, size, Z_NO_FLUSH);
}

/* Writes a profile whose list `field` has the one item. */
#define PUT_ITEM(pprof, field, item)                             \
    do {                                                         \
        Pprof__Profile part = PPROF__PROFILE__INIT;              \
        __typeof__(item) items[] = {item};                       \
        part.n_##field = 1;                                      \
        part.field = items;                                      \
        pprof__profile__pack_to_buffer(&part, &(pprof)->buffer); \
    } while (0)

static int64_t string_index(struct pprof *pprof, const char *text)
{
    gpointer index;
    if (!g_hash_table_lookup_extended(pprof->strings, text, NULL, &index)) {
        g_autofree char *safe = escape_line(text);
        index = GUINT_TO_POINTER(g_hash_table_size(pprof->strings));
        g_hash_table_insert(pprof->strings, (gpointer)text, index);
        PUT_ITEM(pprof, strings, safe);
    }
    return GPOINTER_TO_UINT(index);
}

static uint64_t mapping_id(struct pprof *pprof, uint32_t module)
{
    Pprof__Mapping mapping = PPROF__MAPPING__INIT;
    mapping.id = module + 1;
    if (g_hash_table_add(pprof->mappings, GUINT_TO_POINTER(mapping.id))) {
        mapping.file = string_index(pprof, catalog_string(pprof->job->catalog, module));
        mapping.has_functions = mapping.has_files = mapping.has_lines = true;
        PUT_ITEM(pprof, mappings, &mapping);
    }
    return mapping.id;
}

static uint64_t function_id(struct pprof *pprof, const struct frame *frame)
{
    Pprof__Function function = PPROF__FUNCTION__INIT;
    uint64_t key = (uint64_t)frame->file << 32 | frame->function;
    function.id = GPOINTER_TO_SIZE(idmap_get(&pprof->functions, key));
    if (!function.id) {
        function.id = pprof->functions.count + 1;
        function.name = string_index(pprof, function_name(pprof->job->catalog, frame));
        function.file = string_index(pprof, catalog_string(pprof->job->catalog, frame->file));
        idmap_put(&pprof->functions, key, GSIZE_TO_POINTER(function.id));
        PUT_ITEM(pprof, functions, &function);
    }
    return function.id;
}

static uint64_t location_id(struct pprof *pprof, uint32_t frame_id)
{
    const struct frame *frame = catalog_frame(pprof->job->catalog, frame_id);
    if (!pprof->located[frame_id]) {
        Pprof__Location location = PPROF__LOCATION__INIT;
        Pprof__Line line = PPROF__LINE__INIT;
        line.function = function_id(pprof, frame);
        line.line = frame->line;
        location.id = frame_id + 1;
        location.mapping = mapping_id(pprof, frame->module);
        location.address = frame->offset;
        location.line = &line;
        PUT_ITEM(pprof, locations, &location);
        pprof->located[frame_id] = true;
    }
    return frame_id + 1;
}

static void put_sample(struct pprof *pprof, const struct profile_entry *entry, GArray *locations)
{
    Pprof__Sample sample = PPROF__SAMPLE__INIT;
    Pprof__Label name = PPROF__LABEL__INIT;
    Pprof__Label tid = PPROF__LABEL__INIT;
    Pprof__Label *labels[] = {&name, &tid};
    int64_t values[] = {(int64_t)entry->cost.samples, (int64_t)entry->cost.weight};
    uint32_t stack = entry->stack;
    g_array_set_size(locations, 0);
    do {
        uint64_t id = location_id(pprof, catalog_stack(pprof->job->catalog, stack)->frame);
        g_array_append_val(locations, id);
    } while ((stack = catalog_stack(pprof->job->catalog, stack)->caller));
    if (entry->thread) {
        name.key = string_index(pprof, "thread");
        name.text = string_index(pprof, entry->thread->name);
        tid.key = string_index(pprof, "tid");
        tid.number = track_id(entry->thread);
        name.has_text = tid.has_number = true;
        sample.n_labels = COUNT_OF(labels);
        sample.labels = labels;
    }
    sample.n_locations = locations->len;
    sample.locations = &g_array_index(locations, uint64_t, 0);
    sample.n_values = COUNT_OF(values);
    sample.values = values;
    PUT_ITEM(pprof, samples, &sample);
}

static void put_value_type(struct pprof *pprof, const char *name, const char *unit)
{
    Pprof__ValueType type = PPROF__VALUE_TYPE__INIT;
    type.type = string_index(pprof, name);
    type.unit = string_index(pprof, unit);
    PUT_ITEM(pprof, sample_types, &type);
}

static void write_pprof(struct export_job *job)
{
    enum {
        GZIP_WINDOW = 15 + 16,
        MEMORY_LEVEL = 8
    };
    g_autoptr(GArray) locations = g_array_new(false, false, sizeof(uint64_t));
    g_autoptr(GHashTable) strings = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) mappings = g_hash_table_new(NULL, NULL);
    g_autofree bool *located = g_new0(bool, job->catalog->frames->len);
    struct pprof pprof = {.buffer = {append},
                          .job = job,
                          .strings = strings,
                          .mappings = mappings,
                          .located = located};
    Pprof__Profile length = PPROF__PROFILE__INIT;
    if (deflateInit2(&pprof.gzip, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW, MEMORY_LEVEL,
                     Z_DEFAULT_STRATEGY) != Z_OK)
        g_error("out of memory");
    string_index(&pprof, "");
    put_value_type(&pprof, job->weights.count_name, "count");
    put_value_type(&pprof, job->weights.weight_name, job->weights.weight_unit);
    for (guint i = 0; i < job->weights.entries->len; i++)
        put_sample(&pprof, &g_array_index(job->weights.entries, struct profile_entry, i),
                   locations);
    length.has_duration_ns = true;
    length.duration_ns = (int64_t)(job->pass->selection->end_ns - job->pass->selection->begin_ns);
    pprof__profile__pack_to_buffer(&length, &pprof.buffer);
    compress_bytes(&pprof, NULL, 0, Z_FINISH);
    deflateEnd(&pprof.gzip);
    idmap_free(&pprof.functions, NULL);
}

const struct exporter export_pprof = {
    .name = "pprof", .is_profile = true, .is_binary = true, .write = write_pprof};
