/* What the checkers in a program found: its races, the tracks of its cache misses, and their
 * notices. Bad accesses are findings of the heap. */
#include "analysis/races.h"
#include "view/content.h"
#include "wording/checks_text.h"

static void take_site(void *self, const struct event *event, const struct thread *thread)
{
    struct content *content = self;
    CONTENT_ADD(content, content_track(content, TRACK_CACHE_CODE, thread, 0), event->time_ns,
                event->time_ns, content_site(content, event->as.cache_site.site),
                event->as.cache_site.misses, event->as.cache_site.last_misses,
                event->as.cache_site.accesses, event->as.cache_site.fetch_misses);
}

static void take_data(void *self, const struct event *event, const struct thread *thread,
                      const struct cache_data *data)
{
    struct content *content = self;
    g_autofree char *name = cache_data_text(content->selection->catalog, data);
    CONTENT_ADD(content, content_track(content, TRACK_CACHE_DATA, thread, 0), event->time_ns,
                event->time_ns, content_string(content, name), event->as.cache_data.misses,
                event->as.cache_data.last_misses);
}

void gather_checks(struct content *content)
{
    content->races = races_new(content->pass);
    content->checked = checked_new(content->pass);
    content->cache = cache_new(content->pass);
    content->cache->context = content;
    content->cache->on_site = take_site;
    content->cache->on_data = take_data;
}

static json_t *notices_of(const struct content *content, enum event_class class)
{
    json_auto_t *notices = json_array();
    json_t *lines = json_array();
    if (catalog_classes(content->selection->catalog) & class)
        checked_add_notices(content->checked, class, notices);
    for (size_t i = 0; i < json_array_size(notices); i++)
        json_array_append_new(lines, json_line(json_string_value(json_array_get(notices, i))));
    return lines;
}

void gather_check_results(struct content *content)
{
    const GPtrArray *races = content->races->findings;
    g_autofree char *shapes = cache_shapes_text(content->cache);
    for (guint i = 0; i < races->len; i++)
        content_add_finding(content, "races",
                            race_finding_text(content->selection->catalog, races->pdata[i]));
    json_object_set_new(content->manifest, "unchecked",
                        json_pack("{so so so}", "races", notices_of(content, EVENTS_RACES),
                                  "accesses", notices_of(content, EVENTS_ACCESSES), "cache",
                                  notices_of(content, EVENTS_CACHE)));
    json_object_set_new(content->manifest, "cache",
                        json_pack("{ss sb}", "shapes", shapes, "has_last",
                                  content->cache->shapes[CACHE_LAST].bytes > 0));
    g_clear_pointer(&content->races, races_free);
    g_clear_pointer(&content->checked, checked_free);
    g_clear_pointer(&content->cache, cache_free);
}
