#include "trace/namesakes.h"

#include <string.h>

enum {
    FOLDERS_MOST = 8,
    /* A made-up trace could otherwise have one huge name copied for each of a million files. */
    NEW_NAMES_MOST_BYTES = 64 << 20,
};

/* An inlined frame without a scope may only lack the debug data for one. */
static bool has_known_scope(const struct frame *frame)
{
    return !(frame->flags & FRAME_UNNAMED) && (frame->scope || !(frame->flags & FRAME_INLINED));
}

/* Adds the names that have several scopes in one module to the keys of `scopes_by_name`. */
static void find_namesakes(const struct catalog *catalog, GHashTable *scopes_by_name)
{
    struct idmap first_frames = {0};
    g_autofree bool *is_found = g_new0(bool, catalog->strings->len);
    for (guint id = 1; id < catalog->frames->len; id++) {
        const struct frame *frame = catalog_frame(catalog, id);
        uint32_t name = frame_source_name(frame);
        uint64_t key = (uint64_t)frame->module << 32 | name;
        if (!has_known_scope(frame) || is_found[name])
            continue;
        const struct frame *first = idmap_get(&first_frames, key);
        if (!first)
            idmap_put(&first_frames, key, (void *)frame);
        is_found[name] = first && first->scope != frame->scope;
        if (is_found[name])
            g_hash_table_insert(scopes_by_name, (gpointer)catalog_string(catalog, name),
                                g_hash_table_new(NULL, NULL));
    }
    idmap_free(&first_frames, NULL);
}

/* The file's name with so many of the folders before it. */
static const char *path_end(const char *path, unsigned folders)
{
    const char *slash = path + strlen(path);
    do
        slash = memrchr(path, '/', (size_t)(slash - path));
    while (slash && folders--);
    return slash ? slash + 1 : path;
}

/* The fewest folders with which all of `scopes` read differently. */
static unsigned folders_needed(const struct catalog *catalog, const GList *scopes)
{
    for (unsigned folders = 0;; folders++) {
        g_autoptr(GHashTable) ends = g_hash_table_new(g_str_hash, g_str_equal);
        const GList *scope = scopes;
        for (; scope; scope = scope->next) {
            const char *path = catalog_string(catalog, GPOINTER_TO_UINT(scope->data));
            if (!g_hash_table_add(ends, (gpointer)path_end(path, folders)))
                break;
        }
        if (!scope || folders == FOLDERS_MOST)
            return folders;
    }
}

/* Gives each scope the string of its new name. */
static void make_names(struct catalog *catalog, const char *name, GHashTable *scopes)
{
    g_autoptr(GList) ids = g_hash_table_get_keys(scopes);
    unsigned folders = folders_needed(catalog, ids);
    for (const GList *id = ids; id; id = id->next) {
        const char *path = catalog_string(catalog, GPOINTER_TO_UINT(id->data));
        g_autofree char *text = g_strdup_printf("%s (%s)", name, path_end(path, folders));
        g_hash_table_insert(scopes, id->data, GUINT_TO_POINTER(catalog_add_string(catalog, text)));
    }
}

/* For each string, the scopes under its text in `scopes_by_name`, or NULL. */
static GHashTable **collect_scopes(const struct catalog *catalog, GHashTable *scopes_by_name)
{
    GHashTable **scopes = g_new(GHashTable *, catalog->strings->len);
    size_t bytes = 0;
    for (guint id = 0; id < catalog->strings->len; id++)
        scopes[id] = g_hash_table_lookup(scopes_by_name, catalog_string(catalog, id));
    for (guint id = 1; id < catalog->frames->len && bytes < NEW_NAMES_MOST_BYTES; id++) {
        const struct frame *frame = catalog_frame(catalog, id);
        uint32_t name = frame_source_name(frame);
        if (scopes[name] && frame->scope && has_known_scope(frame) &&
            g_hash_table_add(scopes[name], GUINT_TO_POINTER(frame->scope)))
            bytes += strlen(catalog_string(catalog, name)) +
                     strlen(catalog_string(catalog, frame->scope));
    }
    return scopes;
}

void namesakes_tell_apart(struct catalog *catalog, const struct catalog *other)
{
    g_autoptr(GHashTable) scopes_by_name =
        g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)g_hash_table_unref);
    find_namesakes(catalog, scopes_by_name);
    if (other)
        find_namesakes(other, scopes_by_name);
    if (!g_hash_table_size(scopes_by_name))
        return;
    g_autofree GHashTable **scopes = collect_scopes(catalog, scopes_by_name);
    GHashTableIter each;
    g_hash_table_iter_init(&each, scopes_by_name);
    for (gpointer name, its_scopes; g_hash_table_iter_next(&each, &name, &its_scopes);)
        make_names(catalog, name, its_scopes);
    for (guint id = 1; id < catalog->frames->len; id++) {
        struct frame *frame = &g_array_index(catalog->frames, struct frame, id);
        uint32_t name = frame_source_name(frame);
        gpointer renamed =
            scopes[name] ? g_hash_table_lookup(scopes[name], GUINT_TO_POINTER(frame->scope)) : NULL;
        if (renamed) {
            frame->renamed_from = name;
            frame->function = GPOINTER_TO_UINT(renamed);
        }
    }
}
