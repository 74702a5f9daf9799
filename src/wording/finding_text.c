#include "wording/finding_text.h"

#include "base/duration.h"
#include "trace/sites.h"

#include <inttypes.h>

static void clear_part(gpointer part)
{
    g_free(((struct finding_part *)part)->text);
}

static GArray *no_parts(void)
{
    GArray *parts = g_array_new(false, false, sizeof(struct finding_part));
    g_array_set_clear_func(parts, clear_part);
    return parts;
}

/* Takes over the line. */
static void add_part(struct finding_text *text, char *line, uint32_t stack)
{
    struct finding_part part = {.stack = stack};
    part.text = line;
    g_array_append_val(text->parts, part);
}

void finding_text_clear(struct finding_text *text)
{
    g_free(text->detail);
    g_array_unref(text->parts);
}

/* How a step of a finding reads: THREAD verb LOCK, then its other parts. */
static const struct lock_wording {
    const char *title, *verb, *before_other, *before_held;
} lock_wordings[FINDING_KINDS] = {
    [FINDING_DEADLOCK] = {"Deadlock", " waits for ", ", held by ", NULL},
    [FINDING_STUCK] = {"Stuck at the end, in waits that had begun", " waits for ", ", held by ",
                       NULL},
    [FINDING_LOCK_ORDER] = {"Lock order that could deadlock", " took ", NULL, " while it held "},
    [FINDING_NOT_OWNER] = {"Unlock by a thread that does not hold the lock", " unlocked ",
                           ", held by ", NULL},
    [FINDING_DESTROYED_HELD] = {"Lock destroyed while held", " destroyed ", ", held by ", NULL},
    [FINDING_EXIT_HOLDING] = {"Thread ended while holding a lock", " still held ", NULL, NULL},
    [FINDING_TWO_MUTEXES] = {"Condition used with two mutexes at once", " waited on ", NULL,
                             " with "},
};

static void add_thread(GString *line, const char *before, const struct thread *thread)
{
    if (before && thread)
        g_string_append_printf(line, "%s%s [%d]", before, thread->name, thread->tid);
}

static void add_lock(GString *line, const char *before, struct lock_ref lock)
{
    if (!before || !lock.total)
        return;
    g_string_append_printf(line, "%s%s %s", before, lock_type_name(lock.total->type),
                           lock.total->name);
    if (lock.total->instances > 1)
        g_string_append_printf(line, " at 0x%" PRIx64, lock.address);
}

static char *step_line(const struct catalog *catalog, const struct lock_wording *wording,
                       const struct finding_step *step)
{
    GString *line = g_string_new(NULL);
    g_autofree char *held_site = site_text(catalog, step->held_site);
    add_thread(line, "", step->thread);
    if (step->lock.total && step->lock.total->type == LOCK_JOIN) {
        add_thread(line, " waits for the end of ", step->other);
    } else {
        add_lock(line, wording->verb, step->lock);
        add_thread(line, wording->before_other, step->other);
        add_lock(line, wording->before_held, step->held);
        if (*held_site)
            g_string_append_printf(line, ", taken in %s", held_site);
    }
    return g_string_free(line, false);
}

struct finding_text lock_finding_text(const struct catalog *catalog,
                                      const struct lock_finding *finding)
{
    const struct lock_wording *wording = &lock_wordings[finding->kind];
    struct finding_text text = {wording->title, .count = finding->count, .parts = no_parts()};
    for (guint i = 0; i < finding->steps->len; i++) {
        const struct finding_step *step = &g_array_index(finding->steps, struct finding_step, i);
        add_part(&text, step_line(catalog, wording, step), step->stack);
        if (step->time_ns >= text.time_ns) {
            text.time_ns = step->time_ns;
            text.thread = step->thread;
        }
    }
    return text;
}

const char *heap_allocator_name(enum heap_family family)
{
    static const char *const names[FAMILY_COUNT] = {"malloc", "new", "new[]", "malloc"};
    return names[family];
}

const char *heap_freer_name(enum heap_family family)
{
    static const char *const names[FAMILY_COUNT] = {"free", "delete", "delete[]", "dallocx"};
    return names[family];
}

static void add_place(struct finding_text *text, const char *line, uint32_t stack)
{
    if (stack)
        add_part(text, g_strdup(line), stack);
}

struct finding_text heap_finding_text(const struct heap_finding *finding)
{
    static const char *const titles[HEAP_FAULTS] = {"Double free", "Free of what was not allocated",
                                                    "Mismatched free"};
    GString *detail = g_string_new(NULL);
    add_thread(detail, "", finding->thread);
    g_string_append_printf(detail, " gave %s 0x%" PRIx64, heap_freer_name(finding->freed_by),
                           finding->address);
    if (finding->fault != HEAP_INVALID_FREE)
        g_string_append_printf(detail, ", %s from %s,", size_label(finding->size).text,
                               heap_allocator_name(finding->allocated_by));
    struct finding_text text = {titles[finding->fault], g_string_free(detail, false),
                                finding->thread,        finding->time_ns,
                                finding->count,         no_parts()};
    add_place(&text, "in", finding->stack);
    add_place(&text, "already freed in", finding->freed_at);
    add_place(&text, "allocated in", finding->allocated_at);
    return text;
}

const char *heap_doubt_text(unsigned doubt)
{
    static const char *const texts[] = {
        "the program has its own malloc(), so what it allocates with that is not seen",
        "the program has its own operator new, so only what that takes from malloc() is seen",
        ("heap events were lost, so blocks from before the last gap are not counted as unfreed, "
         "the peak is a lower bound, and bad frees were not looked for"),
        "the trace begins after the program did, so earlier blocks are not counted",
        ("the program also uses its allocator's own functions, which are not seen, so blocks may "
         "be missing or wrongly unfreed, and bad frees were not looked for"),
    };
    return texts[__builtin_ctz(doubt)];
}
