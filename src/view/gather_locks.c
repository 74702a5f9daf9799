/* The tracks of waits and holds, the locks that they name, and the faults that were found. */
#include "analysis/locks.h"
#include "view/content.h"

/* That one thread has at once. */
#define MOST_HOLDS 1024

static void take_wait(void *self, const struct lock_interval *wait)
{
    struct content *content = self;
    bool held = lock_type_is_contended(wait->type);
    CONTENT_ADD(content, content_track(content, TRACK_WAIT, wait->thread, 0), wait->begin_ns,
                wait->end_ns, held ? STYLE_NOTABLE : 0, wait->lock->index,
                content_stack(content, wait->stack), content_thread(content, wait->other));
}

/* Holds need not nest, so each goes to the first level with room. */
static void take_hold(void *self, const struct lock_interval *hold)
{
    struct content *content = self;
    struct track *track =
        track_free_from(&content->tracks, TRACK_HOLD, content_thread(content, hold->thread),
                        content_time(content, hold->begin_ns), MOST_HOLDS);
    if (track)
        CONTENT_ADD(content, track, hold->begin_ns, hold->end_ns, hold->lock->index,
                    content_stack(content, hold->stack));
}

void gather_locks(struct content *content)
{
    content->locks = locks_new(content->pass);
    content->locks->observer = (struct lock_observer){content, take_wait, take_hold};
}

static json_t *finding_line(const struct lock_finding *finding)
{
    g_autoptr(GString) line = g_string_new(finding_kind_name(finding->kind));
    for (guint i = 0; i < finding->steps->len; i++) {
        const struct finding_step *step = &g_array_index(finding->steps, struct finding_step, i);
        g_string_append_printf(line, "%s %s", i ? "," : ":", step->thread->name);
        if (step->lock.total)
            g_string_append_printf(line, " at %s", step->lock.total->name);
    }
    return json_line(line->str);
}

void gather_lock_names(struct content *content)
{
    enum {
        MOST_FINDINGS = 10
    };
    const struct locks *locks = content->locks;
    json_t *names = json_array();
    json_t *findings = json_array();
    for (guint i = 0; i < locks->totals->len; i++) {
        const struct lock_total *total = locks->totals->pdata[i];
        json_array_append_new(names,
                              json_pack("{so ss}", "name",
                                        json_line(lock_total_is_used(total) ? total->name : ""),
                                        "type", lock_type_name(total->type)));
    }
    for (guint i = 0; i < MIN(locks->findings->len, MOST_FINDINGS); i++)
        json_array_append_new(findings, finding_line(locks->findings->pdata[i]));
    json_object_set_new(content->manifest, "locks", names);
    json_object_set_new(content->manifest, "findings", findings);
}
