/* A wait whose stack was seen counts there in full. Where a recorder looks only now and then, it
 * sees a short wait with a chance of its length over the period, so that wait stands for others
 * like it: the thread's unseen time is shared among such waits, by what each lacks of a period. */
#include "analysis/profile.h"

#include "base/clock.h"

struct sum {
    struct profile_entry entry;
    uint64_t unseen_share_ns;
};

struct seen_wait {
    uint32_t stack;
    uint64_t from_ns, seen_ns, period_ns;
};

struct placed_wait {
    uint32_t stack;
    uint64_t begin_ns, end_ns, share_ns;
};

#define SIGHTINGS_MOST 8U
#define STOP_MOST_NS (10 * NS_PER_MS)
#define GUESSED_RUN_MOST_NS NS_PER_MS

struct thread_waits {
    /* Of the wait that it is in. There are several if the trace missed brief runs in between. */
    struct seen_wait sightings[SIGHTINGS_MOST];
    unsigned sighting_count;
    uint64_t waited_ns, end_ns;
    struct placed_wait last; /* whose share is not settled yet */
    bool profiled;           /* the recorder took stacks of it */
    uint64_t unseen_ns, unseen_shares_ns;
};

const char *counter_name(enum sample_counter counter)
{
    static const char *const names[] = {COUNTER_NAMES};
    return counter < COUNTER_COUNT ? names[counter] : "events";
}

static struct thread_waits *waits_of(const struct profile *profile, const struct thread *thread)
{
    return thread_item(profile->waits, thread, sizeof(struct thread_waits));
}

static struct sum *sum_at(struct profile *profile, const struct thread *thread, uint32_t stack)
{
    uint64_t key = (uint64_t)thread->index << 32 | stack;
    struct sum *sum = idmap_get(&profile->sums, key);
    if (!sum) {
        sum = g_new0(struct sum, 1);
        sum->entry = (struct profile_entry){thread, stack, {0, 0}};
        idmap_put(&profile->sums, key, sum);
    }
    return sum;
}

static uint32_t checked_stack(const struct profile *profile, uint64_t stack)
{
    return stack < profile->catalog->stacks->len ? (uint32_t)stack : 0;
}

static void take_sample(struct profile *profile, const struct event *event,
                        const struct thread *thread)
{
    if (!profile->sums.count && profile->kind == PROFILE_CPU)
        profile->counter = MIN(event->as.sample.counter, COUNTER_COUNT);
    if (MIN(event->as.sample.counter, COUNTER_COUNT) != profile->counter)
        return;
    uint32_t stack = checked_stack(profile, event->as.sample.stack);
    uint64_t weight = MAX(event->as.sample.weight, 1);
    cost_add(&sum_at(profile, thread, stack)->entry.cost, (struct cost){1, weight});
    if (profile->on_sample)
        profile->on_sample(profile->context, thread, stack, event->time_ns, weight);
}

bool stack_is_cut(const struct catalog *catalog, uint32_t stack)
{
    while (catalog_stack(catalog, stack)->caller)
        stack = catalog_stack(catalog, stack)->caller;
    return catalog_leaf(catalog, stack)->flags & FRAME_CUT;
}

uint32_t stack_without_kernel(const struct catalog *catalog, uint32_t stack)
{
    uint32_t user = stack;
    while (catalog_leaf(catalog, user)->flags & FRAME_KERNEL)
        user = catalog_stack(catalog, user)->caller;
    return user && !(catalog_leaf(catalog, user)->flags & FRAME_CUT) ? user : stack;
}

static void take_sighting(struct profile *profile, struct thread_waits *waits,
                          const struct event *event)
{
    struct seen_wait sighting = {checked_stack(profile, event->as.blocked_at.stack), event->time_ns,
                                 event->time_ns, event->as.blocked_at.period_ns};
    struct seen_wait *last =
        waits->sighting_count ? &waits->sightings[waits->sighting_count - 1] : NULL;
    if (profile->waits_in_user_code)
        sighting.stack = stack_without_kernel(profile->catalog, sighting.stack);
    if (last && last->stack == sighting.stack) {
        last->seen_ns = sighting.seen_ns;
        return;
    }
    if (last && sighting.period_ns) /* it moved at some time since the look before */
        sighting.from_ns -= MIN(sighting.period_ns, sighting.seen_ns - last->seen_ns) / 2;
    waits->sighting_count = MIN(waits->sighting_count + 1, SIGHTINGS_MOST);
    waits->sightings[waits->sighting_count - 1] = sighting;
}

static void take_event(void *self, const struct event *event, const struct thread *thread,
                       bool selected)
{
    struct profile *profile = self;
    struct thread_waits *waits = waits_of(profile, thread);
    waits->profiled = true;
    if (event->kind == KIND_BLOCKED_AT && selection_has_thread(profile->selection, thread))
        take_sighting(profile, waits, event);
    else if (event->kind == KIND_SAMPLE && selected && profile->kind != PROFILE_OFF_CPU)
        take_sample(profile, event, thread);
}

static void settle_last_wait(struct profile *profile, const struct thread *thread)
{
    struct thread_waits *waits = waits_of(profile, thread);
    const struct placed_wait last = waits->last;
    if (last.end_ns == last.begin_ns)
        return;
    waits->last = (struct placed_wait){0};
    sum_at(profile, thread, last.stack)->unseen_share_ns += last.share_ns;
    waits->unseen_shares_ns += last.share_ns;
    if (profile->on_wait)
        profile->on_wait(profile->context, thread, last.stack, last.begin_ns, last.end_ns,
                         last.share_ns);
}

static void place_wait(struct profile *profile, const struct thread *thread,
                       const struct seen_wait *sighting, uint64_t begin_ns, uint64_t end_ns)
{
    struct placed_wait *last = &waits_of(profile, thread)->last;
    uint64_t length_ns = end_ns - begin_ns;
    /* A look that stops a thread cuts its wait in two, but it is the whole that made it seen. */
    if (!sighting->period_ns && sighting->stack == last->stack &&
        begin_ns - last->end_ns < STOP_MOST_NS)
        last->share_ns -= MIN(last->share_ns, length_ns);
    settle_last_wait(profile, thread);
    cost_add(&sum_at(profile, thread, sighting->stack)->entry.cost, (struct cost){1, length_ns});
    *last = (struct placed_wait){sighting->stack, begin_ns, end_ns,
                                 sighting->period_ns - MIN(sighting->period_ns, length_ns)};
    if (!last->share_ns)
        settle_last_wait(profile, thread);
}

static void end_wait(struct profile *profile, const struct thread *thread)
{
    struct thread_waits *waits = waits_of(profile, thread);
    uint64_t begin_ns = waits->end_ns - waits->waited_ns;
    if (!waits->sighting_count)
        waits->unseen_ns += waits->waited_ns;
    for (unsigned i = 0; i < waits->sighting_count; i++) {
        uint64_t end_ns = i + 1 < waits->sighting_count
                              ? MIN(waits->sightings[i + 1].from_ns, waits->end_ns)
                              : waits->end_ns;
        if (end_ns > begin_ns)
            place_wait(profile, thread, &waits->sightings[i], begin_ns, end_ns);
        begin_ns = MAX(begin_ns, end_ns);
    }
    waits->sighting_count = 0;
    waits->waited_ns = 0;
}

/* Where accounting is coarse, a count may be all that shows a brief run, and its place is a guess.
 * That does not end a wait, whose sightings say better where the thread was when. */
static void take_interval(void *self, const struct interval *interval)
{
    struct thread_waits *waits = waits_of(self, interval->thread);
    uint64_t length_ns = interval->end_ns - interval->begin_ns;
    if (interval->state == STATE_RUNNING && waits->waited_ns && length_ns > GUESSED_RUN_MOST_NS)
        end_wait(self, interval->thread);
    if (interval->state < STATE_READY || interval->state == STATE_DEAD)
        return;
    waits->waited_ns += length_ns;
    waits->end_ns = interval->end_ns;
    if (interval->next_state == STATE_UNKNOWN ||
        (interval->next_state == STATE_RUNNING && interval->end_uncertainty_ns < STOP_MOST_NS))
        end_wait(self, interval->thread);
}

static gint by_thread_and_stack(gconstpointer one, gconstpointer other)
{
    const struct profile_entry *a = one;
    const struct profile_entry *b = other;
    if (a->thread != b->thread)
        return a->thread->index < b->thread->index ? -1 : 1;
    return (a->stack > b->stack) - (a->stack < b->stack);
}

void profile_entries_sort(GArray *entries)
{
    g_array_sort(entries, by_thread_and_stack);
}

static void add_entry(struct profile *profile, struct profile_entry entry)
{
    if (!selection_has_stack(profile->selection, entry.stack))
        return;
    g_array_append_val(profile->entries, entry);
    cost_add(&profile->total, entry.cost);
}

/* Unseen time far beyond what the seen waits can stand for stays unseen. */
static uint64_t shared_ns(const struct thread_waits *waits)
{
    return MIN(waits->unseen_ns, 2 * waits->unseen_shares_ns);
}

double profile_share_factor(const struct profile *profile, const struct thread *thread)
{
    const struct thread_waits *waits = waits_of(profile, thread);
    return waits->unseen_shares_ns ? (double)shared_ns(waits) / (double)waits->unseen_shares_ns : 0;
}

void profile_clear(struct profile *profile)
{
    idmap_free(&profile->sums, g_free);
    for (guint index = 0; index < profile->waits->len; index++) {
        struct thread_waits *waits = &g_array_index(profile->waits, struct thread_waits, index);
        waits->waited_ns = waits->unseen_ns = waits->unseen_shares_ns = 0;
    }
}

void profile_update(struct profile *profile)
{
    const struct sum *sum;
    g_array_set_size(profile->entries, 0);
    profile->total = (struct cost){0, 0};
    for (guint index = 0; index < profile->waits->len; index++) {
        const struct thread *thread = catalog_thread(profile->catalog, index);
        const struct thread_waits *waits = waits_of(profile, thread);
        if (waits->profiled && waits->unseen_ns > shared_ns(waits))
            sum_at(profile, thread, 0);
    }
    IDMAP_EACH (&profile->sums, sum) {
        const struct thread_waits *waits = waits_of(profile, sum->entry.thread);
        struct profile_entry entry = sum->entry;
        entry.cost.weight +=
            (uint64_t)(profile_share_factor(profile, entry.thread) * (double)sum->unseen_share_ns);
        if (!entry.stack)
            entry.cost.weight += waits->unseen_ns - shared_ns(waits);
        add_entry(profile, entry);
    }
    profile_entries_sort(profile->entries);
}

static void end(void *self)
{
    struct profile *profile = self;
    for (guint index = 0; index < profile->waits->len; index++) {
        end_wait(profile, catalog_thread(profile->catalog, index));
        settle_last_wait(profile, catalog_thread(profile->catalog, index));
    }
    profile_update(profile);
}

struct profile *profile_new(struct pass *pass, enum profile_kind kind)
{
    static const uint8_t samples[] = {KIND_SAMPLE, 0};
    static const uint8_t waits_too[] = {KIND_SAMPLE, KIND_BLOCKED_AT, 0};
    struct profile *profile = g_new0(struct profile, 1);
    profile->entries = g_array_new(false, false, sizeof(struct profile_entry));
    profile->waits = g_array_new(false, true, sizeof(struct thread_waits));
    profile->catalog = pass->selection->catalog;
    profile->selection = pass->selection;
    profile->kind = kind;
    struct visitor visitor = {profile, samples, take_event, .end = end};
    if (kind != PROFILE_CPU) {
        visitor.kinds = waits_too;
        visitor.interval = take_interval;
        pass->from_start = true; /* a snapshot does not say where threads wait */
    }
    pass_add(pass, visitor);
    return profile;
}

void profile_free(struct profile *profile)
{
    g_array_unref(profile->entries);
    g_array_unref(profile->waits);
    idmap_free(&profile->sums, g_free);
    g_free(profile);
}

struct profile_part profile_part(const struct profile *profile, const struct thread *thread)
{
    const struct profile_entry *entries = (const struct profile_entry *)profile->entries->data;
    size_t count = profile->entries->len;
    if (!thread || !count)
        return (struct profile_part){profile->catalog, entries, count, profile->total};
    size_t first = 0;
    for (size_t last = count; first < last;) {
        size_t middle = (first + last) / 2;
        if (entries[middle].thread->index < thread->index)
            first = middle + 1;
        else
            last = middle;
    }
    struct profile_part part = {profile->catalog, entries + first, 0, {0, 0}};
    for (; first + part.count < count && part.entries[part.count].thread == thread; part.count++)
        cost_add(&part.total, part.entries[part.count].cost);
    return part;
}
