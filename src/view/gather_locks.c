/* The tracks of waits, holds and takings, the locks that they name, and their findings. */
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
                content_site(content, wait->stack), content_thread(content, wait->other),
                content_site(content, wait->other_site), wait->timed_out);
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
                    content_site(content, hold->stack));
}

static void take_taking(void *self, const struct lock_interval *at, uint64_t count)
{
    struct content *content = self;
    CONTENT_ADD(content, content_track(content, TRACK_TAKE, at->thread, 0), at->begin_ns,
                at->end_ns, at->lock->index, content_site(content, at->stack), count);
}

void gather_locks(struct content *content)
{
    content->locks = locks_new(content->pass);
    content->locks->observer = (struct lock_observer){content, take_wait, take_hold, take_taking};
}

static json_t *lock_entry(const struct lock_total *total)
{
    bool used = lock_total_is_used(total);
    return json_pack("{so ss so sI sb}", "name", json_line(used ? total->name : ""), "type",
                     lock_type_name(total->type), "process",
                     json_line(used ? total->process->name : ""), "instances",
                     (json_int_t)(total->type == LOCK_JOIN ? 1 : total->instances), "for_work",
                     !lock_total_is_contended(total));
}

void gather_lock_results(struct content *content)
{
    const struct locks *locks = content->locks;
    json_t *entries = json_array();
    for (guint i = 0; i < locks->totals->len; i++)
        json_array_append_new(entries, lock_entry(locks->totals->pdata[i]));
    json_object_set_new(content->manifest, "locks", entries);
    for (guint i = 0; i < locks->findings->len; i++)
        content_add_finding(
            content, "locks",
            lock_finding_text(content->selection->catalog, locks->findings->pdata[i]));
}
