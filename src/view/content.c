#include "view/content.h"

#include "analysis/calls.h"
#include "analysis/functions.h"
#include "analysis/locks.h"
#include "analysis/slices.h"
#include "analysis/syscalls.h"
#include "text/escape.h"
#include "text/table.h"
#include "trace/sites.h"

#include <string.h>

json_t *json_line(const char *text)
{
    g_autofree char *line = escape_line(text);
    return json_string(line);
}

uint32_t content_string(struct content *content, const char *text)
{
    gpointer id;
    if (!g_hash_table_lookup_extended(content->string_ids, text, NULL, &id)) {
        id = GUINT_TO_POINTER(g_hash_table_size(content->string_ids));
        g_autofree char *line = escape_line(text);
        g_hash_table_insert(content->string_ids, g_string_chunk_insert(content->string_keys, text),
                            id);
        g_string_append_c(g_string_append(content->strings, line), '\n');
    }
    return GPOINTER_TO_UINT(id);
}

static uint32_t add_stack(struct content *content, uint32_t caller, const struct frame *frame)
{
    const struct catalog *catalog = content->selection->catalog;
    struct track *stacks = track_of(&content->tracks, TRACK_STACKS, 0, 0);
    g_autofree char *bare = frame_function(catalog, frame);
    uint32_t name = content_string(content, function_name(catalog, frame));
    CONTENT_ADD(content, stacks, 0, 0, caller, name,
                content_string(content, function_module(catalog, frame)),
                content_string(content, basename(catalog_string(catalog, frame->file))),
                frame->line, (frame->flags & FRAME_KERNEL) != 0,
                *bare ? content_string(content, bare) : name);
    return (uint32_t)stacks->rows - 1;
}

uint32_t content_stack(struct content *content, uint64_t stack)
{
    const struct catalog *catalog = content->selection->catalog;
    if (stack >= catalog->stacks->len)
        return 0;
    if (stack >= content->stack_ids->len) /* paths of calls are added during the pass */
        g_array_set_size(content->stack_ids, catalog->stacks->len);
    uint32_t *ids = (uint32_t *)content->stack_ids->data;
    if (ids[stack] || !stack)
        return ids[stack];
    /* Callers are added first, without recursion, since a stack may be of any depth. */
    g_autoptr(GArray) missing = g_array_new(false, false, sizeof(uint64_t));
    for (; stack && !ids[stack]; stack = catalog_stack(catalog, stack)->caller)
        g_array_append_val(missing, stack);
    uint32_t id = ids[stack];
    for (guint i = missing->len; i-- > 0;) {
        stack = g_array_index(missing, uint64_t, i);
        id = ids[stack] = add_stack(content, id, catalog_leaf(catalog, stack));
    }
    return id;
}

uint32_t content_site(struct content *content, uint64_t stack)
{
    if (!stack || stack >= content->site_ids->len)
        return 0;
    uint32_t *id = &g_array_index(content->site_ids, uint32_t, stack);
    if (!*id)
        *id = content_stack(content, site_of_stack(content->selection->catalog, stack));
    return *id;
}

static json_t *finding_entry(struct content *content, const struct finding_text *text)
{
    json_t *parts = json_array();
    for (guint i = 0; i < text->parts->len; i++) {
        const struct finding_part *part = &g_array_index(text->parts, struct finding_part, i);
        json_array_append_new(parts, json_pack("{so si}", "text", json_line(part->text), "stack",
                                               content_site(content, part->stack)));
    }
    json_t *entry = json_pack("{so so si so}", "title", json_line(text->title), "detail",
                              json_line(text->detail ? text->detail : ""), "thread",
                              content_thread(content, text->thread), "parts", parts);
    json_put_number(entry, "time", content_time(content, text->time_ns));
    json_put_number(entry, "count", text->count);
    return entry;
}

void content_add_finding(struct content *content, const char *panel, struct finding_text text)
{
    enum {
        MOST_IN_PANEL = 200
    };
    json_t *panels = json_object_get(content->manifest, "findings");
    if (!json_object_get(panels, panel))
        json_object_set_new(panels, panel, json_pack("{s[] si}", "list", "count", 0));
    json_t *findings = json_object_get(panels, panel);
    json_put_number(findings, "count", (uint64_t)json_number_at(findings, "count") + 1);
    if (json_number_at(findings, "count") <= MOST_IN_PANEL)
        json_array_append_new(json_object_get(findings, "list"), finding_entry(content, &text));
    finding_text_clear(&text);
}

void content_init(struct content *content, struct pass *pass)
{
    const struct catalog *catalog = pass->selection->catalog;
    *content = (struct content){
        .pass = pass,
        .selection = pass->selection,
        .manifest = json_pack("{s{} s[]}", "findings", "notices"),
        .threads = g_array_new(false, true, sizeof(struct page_thread)),
        .string_ids = g_hash_table_new(g_str_hash, g_str_equal),
        .string_keys = g_string_chunk_new(1 << 16),
        .strings = g_string_new(NULL),
        .site_ids = g_array_new(false, true, sizeof(uint32_t)),
        .stack_ids = g_array_new(false, true, sizeof(uint32_t)),
    };
    g_array_set_size(content->site_ids, catalog->stacks->len);
    content_string(content, "");
    add_stack(content, 0, catalog_frame(catalog, 0));
}

void content_free(struct content *content)
{
    profile_free(content->samples);
    profile_free(content->off_cpu);
    locks_free(content->locks);
    calls_free(content->calls);
    syscalls_free(content->syscalls);
    slices_free(content->slices);
    tracks_free(&content->tracks);
    json_decref(content->manifest);
    g_array_unref(content->threads);
    g_hash_table_unref(content->string_ids);
    g_string_chunk_free(content->string_keys);
    g_string_free(content->strings, true);
    g_array_unref(content->stack_ids);
    g_array_unref(content->site_ids);
    g_array_unref(content->other_uses);
    idmap_free(&content->counters, NULL);
    idmap_free(&content->functions, NULL);
}
