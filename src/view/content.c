#include "view/content.h"

#include "analysis/functions.h"
#include "analysis/heap.h"
#include "analysis/locks.h"
#include "analysis/slices.h"
#include "text/escape.h"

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
        g_hash_table_insert(content->string_ids, g_strdup(text), id);
        json_array_append_new(json_object_get(content->manifest, "strings"), json_line(text));
    }
    return GPOINTER_TO_UINT(id);
}

static uint32_t add_stack(struct content *content, uint32_t caller, const struct frame *frame)
{
    const struct catalog *catalog = content->selection->catalog;
    struct track *stacks = track_of(&content->tracks, TRACK_STACKS, 0, 0);
    CONTENT_ADD(content, stacks, 0, 0, caller,
                content_string(content, function_name(catalog, frame)),
                content_string(content, function_module(catalog, frame)),
                content_string(content, basename(catalog_string(catalog, frame->file))),
                frame->line, (frame->flags & FRAME_KERNEL) != 0);
    return (uint32_t)stacks->rows - 1;
}

uint32_t content_stack(struct content *content, uint64_t stack)
{
    const struct catalog *catalog = content->selection->catalog;
    uint32_t *ids = (uint32_t *)content->stack_ids->data;
    if (stack >= content->stack_ids->len)
        return 0;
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

void content_init(struct content *content, struct pass *pass)
{
    const struct catalog *catalog = pass->selection->catalog;
    *content = (struct content){
        .pass = pass,
        .selection = pass->selection,
        .manifest = json_pack("{s[]}", "strings"),
        .threads = g_array_new(false, true, sizeof(struct page_thread)),
        .string_ids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .stack_ids = g_array_new(false, true, sizeof(uint32_t)),
    };
    g_array_set_size(content->stack_ids, catalog->stacks->len);
    content_string(content, "");
    add_stack(content, 0, catalog_frame(catalog, 0));
}

void content_free(struct content *content)
{
    profile_free(content->samples);
    profile_free(content->off_cpu);
    locks_free(content->locks);
    heap_free(content->heap);
    slices_free(content->slices);
    tracks_free(&content->tracks);
    json_decref(content->manifest);
    g_array_unref(content->threads);
    g_hash_table_unref(content->string_ids);
    g_array_unref(content->stack_ids);
}
