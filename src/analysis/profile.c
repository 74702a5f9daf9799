/* A wait whose stack was seen counts there in full. Where a recorder looks only now and then, it
 * sees a short wait with a chance of its length over the period, so that wait stands for others
 * like it: the thread's unseen time is shared among such waits, by what each lacks of a period.
 *
 * Waits are placed by the looks of the whole trace and only then cut to the range, since the look
 * that found a wait may lie on either side of it. */
#include "analysis/profile.h"

#include "base/clock.h"

struct sum {
    struct profile_entry entry;
    uint64_t room_ns;
};

struct seen_wait {
    uint32_t stack;
    uint64_t from_ns, seen_ns, period_ns;
};

/* Time off the CPU with no run in it. */
struct wait_piece {
    uint64_t begin_ns, end_ns;
};

struct placed_wait {
    uint32_t stack;
    struct wait_piece piece;
    bool is_last; /* of its wait's pieces, and so is counted and has the share */
    uint64_t share_ns;
};

#define SIGHTINGS_MOST 8U
#define PIECES_MOST 4096
/* Unseen time far beyond what the seen waits can stand for stays unseen. */
#define ROOM_FOR_SHARE 2
#define STOP_MOST_NS (10 * NS_PER_MS)
#define GUESSED_RUN_MOST_NS NS_PER_MS

struct thread_waits {
    /* Of the wait that it is in. There are several if the trace missed brief runs in between. */
    struct seen_wait sightings[SIGHTINGS_MOST];
    unsigned sighting_count;
    GArray *pieces;          /* struct wait_piece, likewise */
    struct placed_wait last; /* whose share is not settled yet */
    bool profiled;           /* the recorder took stacks of it */
    uint64_t unseen_ns, room_ns;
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

static void take_sample(void *self, const struct event *event, const struct thread *thread,
                        bool selected)
{
    struct profile *profile = self;
    if (!selected)
        return;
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

static void take_stack(void *self, const struct event *event, const struct thread *thread,
                       bool selected)
{
    struct profile *profile = self;
    struct thread_waits *waits = waits_of(profile, thread);
    waits->profiled = true;
    if (event->kind == KIND_BLOCKED_AT && selected)
        take_sighting(profile, waits, event);
}

/* Empty if nothing of it is between the two. */
static struct wait_piece piece_between(struct wait_piece piece, uint64_t from_ns, uint64_t until_ns)
{
    from_ns = MAX(piece.begin_ns, from_ns);
    return (struct wait_piece){from_ns, MAX(MIN(piece.end_ns, until_ns), from_ns)};
}

static uint64_t waited_between(const struct thread_waits *waits, uint64_t from_ns,
                               uint64_t until_ns)
{
    uint64_t sum_ns = 0;
    for (guint i = 0; i < waits->pieces->len; i++) {
        struct wait_piece part =
            piece_between(g_array_index(waits->pieces, struct wait_piece, i), from_ns, until_ns);
        sum_ns += part.end_ns - part.begin_ns;
    }
    return sum_ns;
}

static void settle_last_wait(struct profile *profile, const struct thread *thread)
{
    struct thread_waits *waits = waits_of(profile, thread);
    const struct placed_wait last = waits->last;
    struct wait_piece part =
        piece_between(last.piece, profile->selection->begin_ns, profile->selection->end_ns);
    uint64_t room_ns = ROOM_FOR_SHARE * last.share_ns;
    waits->last = (struct placed_wait){0};
    if (part.end_ns == part.begin_ns)
        return;
    struct sum *sum = sum_at(profile, thread, last.stack);
    cost_add(&sum->entry.cost, (struct cost){last.is_last, part.end_ns - part.begin_ns});
    sum->room_ns += room_ns;
    waits->room_ns += room_ns;
    if (profile->on_wait)
        profile->on_wait(profile->context, thread, last.stack, part.begin_ns, part.end_ns, room_ns);
}

/* Gives a sighting what the thread's present wait has between two times. */
static void place_wait(struct profile *profile, const struct thread *thread,
                       const struct seen_wait *sighting, uint64_t from_ns, uint64_t until_ns)
{
    struct thread_waits *waits = waits_of(profile, thread);
    struct placed_wait *last = &waits->last;
    uint64_t length_ns = waited_between(waits, from_ns, until_ns);
    for (guint i = 0; i < waits->pieces->len; i++) {
        struct wait_piece part =
            piece_between(g_array_index(waits->pieces, struct wait_piece, i), from_ns, until_ns);
        if (part.end_ns == part.begin_ns)
            continue;
        /* A look that stops a thread cuts its wait in two, but it is the whole that made it seen.
         */
        if (!sighting->period_ns && sighting->stack == last->stack &&
            part.begin_ns - last->piece.end_ns < STOP_MOST_NS)
            last->share_ns -= MIN(last->share_ns, length_ns);
        settle_last_wait(profile, thread);
        *last = (struct placed_wait){sighting->stack, part};
    }
    if (!length_ns)
        return;
    last->is_last = true;
    last->share_ns = sighting->period_ns - MIN(sighting->period_ns, length_ns);
}

static void end_wait(struct profile *profile, const struct thread *thread)
{
    struct thread_waits *waits = waits_of(profile, thread);
    uint64_t from_ns = 0;
    if (!waits->pieces)
        waits->sighting_count = 0;
    else if (!waits->sighting_count)
        waits->unseen_ns +=
            waited_between(waits, profile->selection->begin_ns, profile->selection->end_ns);
    for (unsigned i = 0; i < waits->sighting_count; i++) {
        uint64_t until_ns =
            i + 1 < waits->sighting_count ? waits->sightings[i + 1].from_ns : UINT64_MAX;
        place_wait(profile, thread, &waits->sightings[i], from_ns, until_ns);
        from_ns = MAX(from_ns, until_ns);
    }
    waits->sighting_count = 0;
    if (waits->pieces)
        waits->pieces->len = 0;
}

static void add_piece(struct thread_waits *waits, struct wait_piece piece)
{
    if (!waits->pieces)
        waits->pieces = g_array_new(false, false, sizeof piece);
    guint count = waits->pieces->len;
    struct wait_piece *latest =
        count ? &g_array_index(waits->pieces, struct wait_piece, count - 1) : NULL;
    if (latest && latest->end_ns == piece.begin_ns)
        latest->end_ns = piece.end_ns;
    else if (piece.end_ns > piece.begin_ns)
        g_array_append_val(waits->pieces, piece);
}

/* Where accounting is coarse, a count may be all that shows a brief run, and its place is a guess.
 * That does not end a wait, whose sightings say better where the thread was when. */
static void take_interval(void *self, const struct interval *interval)
{
    struct thread_waits *waits = waits_of(self, interval->thread);
    if (interval->state == STATE_RUNNING && waits->pieces && waits->pieces->len &&
        interval->end_ns - interval->begin_ns > GUESSED_RUN_MOST_NS)
        end_wait(self, interval->thread);
    if (interval->state < STATE_READY || interval->state == STATE_DEAD)
        return;
    add_piece(waits, (struct wait_piece){interval->begin_ns, interval->end_ns});
    if (interval->next_state == STATE_UNKNOWN || waits->pieces->len == PIECES_MOST ||
        (interval->next_state == STATE_RUNNING && interval->end_uncertainty_ns < STOP_MOST_NS))
        end_wait(self, interval->thread);
}

static void end_waits(void *self)
{
    struct profile *profile = self;
    for (guint index = 0; index < profile->waits->len; index++) {
        end_wait(profile, catalog_thread(profile->catalog, index));
        settle_last_wait(profile, catalog_thread(profile->catalog, index));
    }
}

/* The pass must be of the whole trace. */
static void follow_waits(struct profile *profile, struct pass *pass)
{
    static const uint8_t kinds[] = {KIND_SAMPLE, KIND_BLOCKED_AT, 0};
    pass_add(pass, (struct visitor){profile, kinds, take_stack, take_interval, .end = end_waits});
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

static uint64_t shared_ns(const struct thread_waits *waits)
{
    return MIN(waits->unseen_ns, waits->room_ns);
}

bool profile_covers(const struct profile *profile, const struct thread *thread)
{
    return waits_of(profile, thread)->profiled;
}

void profile_clear(struct profile *profile)
{
    idmap_free(&profile->sums, g_free);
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
        if (sum->room_ns)
            entry.cost.weight += (uint64_t)((double)shared_ns(waits) / (double)waits->room_ns *
                                            (double)sum->room_ns);
        if (!entry.stack)
            entry.cost.weight += waits->unseen_ns - shared_ns(waits);
        add_entry(profile, entry);
    }
    profile_entries_sort(profile->entries);
}

static bool is_whole_time(const struct selection *selection)
{
    return selection->begin_ns == selection->trace->begin_ns &&
           selection->end_ns == selection->trace->end_ns;
}

static void end(void *self)
{
    struct profile *profile = self;
    if (profile->kind != PROFILE_CPU && !is_whole_time(profile->selection) &&
        catalog_classes(profile->catalog) & EVENTS_STACKS) {
        struct selection whole = *profile->selection;
        g_autofree struct pass *pass = g_new(struct pass, 1);
        whole.begin_ns = whole.trace->begin_ns;
        whole.end_ns = whole.trace->end_ns;
        pass_init(pass, &whole);
        pass->purpose = "placing waits";
        follow_waits(profile, pass);
        pass_run(pass);
        pass_free(pass);
    }
    profile_update(profile);
}

static void clear_waits(gpointer waits)
{
    g_clear_pointer(&((struct thread_waits *)waits)->pieces, g_array_unref);
}

struct profile *profile_new(struct pass *pass, enum profile_kind kind)
{
    static const uint8_t samples[] = {KIND_SAMPLE, 0};
    struct profile *profile = g_new0(struct profile, 1);
    profile->entries = g_array_new(false, false, sizeof(struct profile_entry));
    profile->waits = g_array_new(false, true, sizeof(struct thread_waits));
    profile->catalog = pass->selection->catalog;
    profile->selection = pass->selection;
    profile->kind = kind;
    g_array_set_clear_func(profile->waits, clear_waits);
    if (kind != PROFILE_CPU && is_whole_time(pass->selection))
        follow_waits(profile, pass);
    pass_add(pass, (struct visitor){profile, samples, kind == PROFILE_OFF_CPU ? NULL : take_sample,
                                    .end = end});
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
