#include "wording/checks_text.h"

#include "base/duration.h"
#include "text/escape.h"
#include "trace/sites.h"

#define NAMES_SHOWN 5

static const struct limit_wording {
    enum check_note note;
    unsigned classes;
    const char *text;
} limit_wordings[] = {
    {CHECK_OUT_OF_MEMORY, EVENTS_CHECKS,
     "checking reached its limit of memory, so memory that was first used after that was not "
     "checked (see --check-memory)"},
    {CHECK_TOO_MANY_THREADS, EVENTS_RACES,
     "more than 255 threads ran at once, and the accesses of the others were not checked"},
    {CHECK_TOO_MANY_FINDINGS, EVENTS_RACES | EVENTS_ACCESSES,
     "a process had more than ten thousand findings, and not all were reported"},
    {CHECK_OTHER_ALLOCATOR, EVENTS_ACCESSES,
     "the program does not use the C library's malloc(), so its blocks were not checked"},
    {CHECK_BAD_CACHE, EVENTS_CACHE, "--cache was not understood, so nothing was simulated"},
};

static bool applies(const struct limit_wording *limit, const struct checked *checked,
                    enum event_class class)
{
    return checked->limits & limit->note && limit->classes & class;
}

const char *checked_doubt(const struct checked *checked, enum event_class class)
{
    for (size_t i = 0; i < G_N_ELEMENTS(limit_wordings); i++)
        if (applies(&limit_wordings[i], checked, class))
            return limit_wordings[i].text;
    return NULL;
}

static json_t *unrebuilt_notice(const GPtrArray *names, enum event_class class)
{
    g_autoptr(GString) text = g_string_new(NULL);
    for (guint i = 0; i < names->len && i < NAMES_SHOWN; i++)
        g_string_append_printf(text, "%s%s", i ? ", " : "", (const char *)names->pdata[i]);
    if (names->len > NAMES_SHOWN)
        g_string_append_printf(text, " and %u more", names->len - NAMES_SHOWN);
    g_string_append_printf(
        text, " %s not built with `stint cc`, so there %s", names->len == 1 ? "was" : "were",
        class == EVENTS_RACES   ? "races are not seen"
        : class == EVENTS_CACHE ? "only memcpy() and its kin are counted"
                                : "bad reads are seen only in memcpy() and its kin, and other bad "
                                  "writes only later, by what they have changed");
    return json_text(text->str);
}

void checked_add_notices(const struct checked *checked, enum event_class class, json_t *notices)
{
    if (checked->unrebuilt->len)
        json_array_append_new(notices, unrebuilt_notice(checked->unrebuilt, class));
    for (size_t i = 0; i < G_N_ELEMENTS(limit_wordings); i++)
        if (applies(&limit_wordings[i], checked, class))
            json_array_append_new(notices, json_string(limit_wordings[i].text));
    if (class == EVENTS_CACHE && checked->has_unfinished)
        json_array_append_new(notices, json_string("a process was not seen to exit, so the counts "
                                                   "of its last moments are missing"));
}

char *cache_shapes_text(const struct cache *cache)
{
    static const enum cache_level levels[] = {CACHE_FIRST_DATA, CACHE_LAST, CACHE_INSTRUCTIONS};
    static const char *const names[] = {"data", "last level", "instructions"};
    static const char *const origins[] = {
        "", " (the target's own)", " (a guess, since the target does not tell; see --cache)"};
    GString *text = g_string_new(NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(levels); i++) {
        const struct cache_shape *shape = &cache->shapes[levels[i]];
        if (shape->bytes)
            g_string_append_printf(text, "%s%s %s, %u-way, %u B lines", text->len ? "; " : "",
                                   names[i], size_label(shape->bytes).text, shape->ways,
                                   shape->line_bytes);
    }
    return g_string_free(g_string_append(text, text->len ? origins[cache->origin] : "none"), false);
}

char *cache_data_text(const struct catalog *catalog, const struct cache_data *data)
{
    static const char *const unnamed[DATA_PLACES] = {"[other memory]", "[other variables]",
                                                     "[other blocks]", "[stacks]"};
    g_autofree char *site = site_text(catalog, data->allocated_at);
    if (*site)
        return g_strconcat("blocks from ", site, NULL);
    return g_strdup(*data->variable ? data->variable : unnamed[data->place]);
}
