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

static void describe_free(GString *detail, const struct heap_finding *finding)
{
    add_thread(detail, "", finding->thread);
    g_string_append_printf(detail, " gave %s 0x%" PRIx64, heap_freer_name(finding->freed_by),
                           finding->address);
    if (finding->fault != HEAP_INVALID_FREE)
        g_string_append_printf(detail, ", %s from %s,", size_label(finding->size).text,
                               heap_allocator_name(finding->allocated_by));
}

const char *access_name(unsigned flags)
{
    return flags & ACCESS_FREES ? "free" : flags & ACCESS_WRITES ? "write" : "read";
}

static const char *access_verb(unsigned flags)
{
    return flags & ACCESS_FREES ? "freed" : flags & ACCESS_WRITES ? "wrote" : "read";
}

/* Sizes are exact here, since one byte is often the whole point. */
static void describe_access(GString *detail, const struct heap_finding *finding)
{
    const int64_t offset = (int64_t)(finding->address - finding->block);
    const char *freed = finding->fault == HEAP_USE_AFTER_FREE ? "freed " : "";
    if (finding->how & ACCESS_FOUND_LATE) {
        g_string_append(detail, "something had written");
    } else {
        add_thread(detail, "", finding->thread);
        g_string_append_printf(detail, " %s %" PRIu64 " B%s%s",
                               access_verb(ACCESS_FLAGS(finding->how)), ACCESS_SIZE(finding->how),
                               *finding->routine ? " with " : "", finding->routine);
    }
    if (finding->fault == HEAP_OVERLAP)
        g_string_append(detail, " over its own source,");
    else if (!finding->block)
        g_string_append_printf(detail, " at 0x%" PRIx64 ",", finding->address);
    else if (finding->how & ACCESS_FOUND_LATE && *freed)
        g_string_append_printf(detail, " to a freed block of %" PRIu64 " B,", finding->size);
    else
        g_string_append_printf(detail, "%s offset %" PRId64 " of a %sblock of %" PRIu64 " B,",
                               *finding->routine ? ", reaching" : " at", offset, freed,
                               finding->size);
    if (finding->how & ACCESS_FOUND_LATE)
        g_string_append(detail, " found");
}

struct finding_text heap_finding_text(const struct heap_finding *finding)
{
    static const char *const titles[HEAP_FAULTS] = {
        "Double free",      "Free of what was not allocated",
        "Mismatched free",  "Overrun",
        "Use after free",   "Uninitialised read",
        "Overlapping copy", "Lost block"};
    const bool is_free = heap_fault_is_of_free(finding->fault);
    GString *detail = g_string_new(NULL);
    if (is_free)
        describe_free(detail, finding);
    else if (finding->fault == HEAP_LOST)
        g_string_append_printf(detail, "nothing pointed to %s", size_label(finding->size).text);
    else
        describe_access(detail, finding);
    struct finding_text text = {titles[finding->fault], g_string_free(detail, false),
                                finding->thread,        finding->time_ns,
                                finding->count,         no_parts()};
    if (finding->fault != HEAP_LOST)
        add_place(&text, finding->how & ACCESS_FOUND_LATE ? "found in" : "in", finding->stack);
    add_place(&text, is_free ? "already freed in" : "freed in", finding->freed_at);
    add_place(&text, "allocated in", finding->allocated_at);
    return text;
}

char *heap_reaches_text(const struct heap *heap)
{
    static const char *const words[REACH_COUNT] = {NULL, "lost", "lost through those",
                                                   "possibly lost", "still reachable"};
    if (!heap->searched_ns)
        return NULL;
    GString *text = g_string_new("At exit:");
    for (int reach = REACH_LOST; reach < REACH_COUNT; reach++) {
        const struct heap_amount *amount = &heap->at_exit[reach];
        if (amount->blocks)
            g_string_append_printf(text, "%s %s in %" PRIu64 " block%s %s",
                                   reach == REACH_LOST ? "" : ",", size_label(amount->bytes).text,
                                   amount->blocks, amount->blocks == 1 ? "" : "s", words[reach]);
        else if (reach == REACH_LOST)
            g_string_append(text, " nothing lost");
    }
    return g_string_free(text, false);
}

char *race_variable_text(const struct catalog *catalog, const struct race *race)
{
    g_autofree char *site = site_text(catalog, heap_own_code_in(catalog, race->allocated_at));
    if (*race->variable)
        return g_strndup(race->variable, (size_t)race_variable_length(race));
    if (race->block)
        return *site ? g_strconcat("block from ", site, NULL) : g_strdup("heap block");
    if (race->stack_thread)
        return g_strconcat("stack of ", race->stack_thread->name, NULL);
    return g_strdup_printf("0x%" PRIx64, race->address);
}

static char *race_access_line(const struct catalog *catalog, const struct race_access *access,
                              bool is_earlier)
{
    GString *line = g_string_new(is_earlier ? "earlier, " : "");
    add_thread(line, "", access->thread);
    g_string_append_printf(
        line, "%s %s it%s%s, holding", access->thread ? "" : "an ended thread",
        access_verb(access->flags), access->flags & ACCESS_ATOMIC ? " atomically" : "",
        access->flags & ACCESS_NEARBY ? " (this line, or one that used the bytes beside it)" : "");
    for (guint i = 0; i < access->locks->len; i++) {
        const struct race_lock *lock = &g_array_index(access->locks, struct race_lock, i);
        g_autofree char *site = site_text(catalog, lock->site);
        g_string_append_printf(line, "%s %s %s", i ? " and" : "", lock_type_name(lock->type),
                               lock->variable);
        if (!*lock->variable)
            g_string_append_printf(line, "0x%" PRIx64, lock->address);
        g_string_append_printf(line, "%s%s%s", lock->type == LOCK_READ ? " for reading" : "",
                               *site ? " from " : "", site);
    }
    if (!access->locks->len)
        g_string_append(line, access->flags & ACCESS_LOCKS_UNKNOWN ? " locks that are forgotten"
                                                                   : " no lock");
    return g_string_free(line, false);
}

struct finding_text race_finding_text(const struct catalog *catalog, const struct race *race)
{
    g_autofree char *variable = race_variable_text(catalog, race);
    char *detail = race_offset(race)
                       ? g_strdup_printf("on %s, %" PRIu64 " B in,", variable, race_offset(race))
                       : g_strdup_printf("on %s", variable);
    struct finding_text text = {"Data race",   detail,      race->accesses[0].thread,
                                race->time_ns, race->count, no_parts()};
    for (int i = 0; i < 2; i++)
        add_part(&text, race_access_line(catalog, &race->accesses[i], i), race->accesses[i].stack);
    add_place(&text, "allocated in", race->allocated_at);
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
