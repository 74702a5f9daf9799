/* Unpacks the firmware probe's batches, times their notes, and marks what is missing.
 *
 * Each batch says how many notes came before it, so a damaged chunk and a full ring both show as a
 * jump, of known size; a step back is a reset. */
#include "base/clock.h"
#include "base/cursor.h"
#include "format/classes.h"
#include "resolve/probe/notes.h"

#include <string.h>

/* A host that joins late has the settings within a second; this is far more. */
enum {
    EARLY_BATCHES_MOST = 1 << 16
};

/* Enough to judge their rate by. */
enum {
    STEADY_SAMPLES = 500
};

struct probe_stage {
    struct stage stage;
    struct probe_settings settings;
    struct expansion *expansion; /* NULL until the settings have come */
    GQueue early;                /* struct event, each followed by its data */
    bool has_begun;
    bool is_broken; /* the last batch could not be read to its end */
    uint32_t expected, shed_irqs, shed_samples;
    uint64_t ticks, now_ns;
    uint64_t start_ns;  /* of the probe's clock: not 0 after a reset */
    uint64_t unseen_ns; /* before the first batch, and in gaps */
    uint64_t samples;
};

static uint64_t time_of(const struct probe_stage *self, uint64_t ticks)
{
    uint64_t hz = self->settings.clock_hz;
    return self->start_ns + ticks / hz * NS_PER_S + ticks % hz * NS_PER_S / hz;
}

static void pass_plain(struct probe_stage *self, enum kind kind)
{
    struct event event = event_make(kind, self->now_ns, CPU_NONE, TID_UNKNOWN);
    stage_pass(&self->stage, &event);
}

static void pass_loss(struct probe_stage *self, unsigned classes, uint32_t count, uint64_t since_ns)
{
    struct event loss = event_make(KIND_LOSS, self->now_ns, CPU_NONE, TID_UNKNOWN);
    loss.as.loss.classes = classes;
    loss.as.loss.count = count;
    loss.as.loss.gap_ns = self->now_ns - MIN(since_ns, self->now_ns);
    stage_pass(&self->stage, &loss);
}

static uint32_t get_address(struct cursor *cursor, uint32_t *last)
{
    return *last += (uint32_t)unzigzag(cursor_uleb(cursor));
}

/* The reverse of note_pack(). */
static bool unpack(struct note_packer *packer, struct cursor *cursor, struct unpacked_note *note)
{
    unsigned head = (unsigned)cursor_uint(cursor, 1);
    if (head & NOTE_IS_SAMPLE) {
        uint32_t units = head & NOTE_LONG_STEP;
        packer->ticks += (units == NOTE_LONG_STEP ? (uint32_t)cursor_uleb(cursor) : units)
                         << packer->sample_shift;
        *note = (struct unpacked_note){NOTE_SAMPLE, .a = get_address(cursor, &packer->code)};
        note->b = head & NOTE_HAS_B ? get_address(cursor, &packer->caller) : 0;
        return !cursor->failed;
    }
    *note = (struct unpacked_note){head & NOTE_TYPE_MASK};
    packer->ticks += (uint32_t)cursor_uleb(cursor);
    if (note->type >= NOTE_FIRST_WITH_DATA)
        note->a = get_address(cursor, NOTE_HAS_DATA(note->type) ? &packer->data : &packer->code);
    else if (note->type >= NOTE_FIRST_WITH_NUMBER)
        note->a = (uint32_t)cursor_uleb(cursor);
    note->b = head & NOTE_HAS_B ? (uint32_t)cursor_uleb(cursor) : 0;
    note->small = head & NOTE_HAS_SMALL ? (uint8_t)cursor_uint(cursor, 1) : 0;
    return !cursor->failed;
}

/* Deals with whatever lies between the last batch and this one. */
static void join(struct probe_stage *self, const struct event *batch)
{
    uint32_t missing = (uint32_t)batch->as.probe_batch.first - self->expected;
    uint64_t before_ns = self->now_ns;
    uint64_t ticks = probe_batch_ticks(batch);
    bool was_reset = self->has_begun && (ticks < self->ticks || missing > INT32_MAX);
    if (was_reset) {
        resolver_notice(self->stage.resolver,
                        "the target was reset; what follows is put after a gap of unknown length");
        expansion_end_tasks(self->expansion, before_ns);
        self->start_ns = before_ns + 1;
    }
    self->now_ns = MAX(before_ns, time_of(self, ticks));
    if (!self->has_begun)
        pass_plain(self, KIND_BEGIN);
    else if (was_reset || missing || self->is_broken)
        pass_loss(self, EVENTS_ALL, was_reset ? 0 : missing, before_ns);
    else
        return;
    self->unseen_ns += self->now_ns - before_ns;
    if (was_reset || !self->has_begun) {
        bool is_whole = batch->as.probe_batch.first == 0;
        self->shed_irqs = is_whole ? 0 : (uint32_t)batch->as.probe_batch.shed_irqs;
        self->shed_samples = is_whole ? 0 : (uint32_t)batch->as.probe_batch.shed_samples;
    }
    self->has_begun = true;
    expansion_resume(self->expansion, self->now_ns, (uint32_t)batch->as.probe_batch.task);
}

static void count_shed(struct probe_stage *self, unsigned classes, uint32_t *counted,
                       uint32_t total, uint64_t since_ns)
{
    if (total == *counted || !(self->settings.classes & classes))
        return;
    pass_loss(self, classes, total - *counted, since_ns);
    *counted = total;
    resolver_notice(self->stage.resolver,
                    "the probe shed %s to keep the switches: give it a larger buffer, a faster "
                    "link or fewer events, or its sender a higher priority",
                    classes == EVENTS_IRQS ? "interrupts" : "samples");
}

static void take_batch(struct probe_stage *self, const struct event *batch)
{
    struct cursor cursor = cursor_over(batch->data, batch->size, false);
    struct note_packer packer = {
        (uint32_t)batch->as.probe_batch.ticks, (uint32_t)batch->as.probe_batch.task,
        (uint32_t)batch->as.probe_batch.code, (uint32_t)batch->as.probe_batch.code,
        note_sample_shift(&self->settings)};
    join(self, batch);
    uint64_t begin_ns = self->now_ns;
    self->expected = (uint32_t)batch->as.probe_batch.first;
    self->ticks = probe_batch_ticks(batch);
    for (struct unpacked_note note; cursor_left(&cursor) && unpack(&packer, &cursor, &note);) {
        self->expected++;
        self->samples += note.type == NOTE_SAMPLE;
        self->ticks += packer.ticks - (uint32_t)self->ticks;
        self->now_ns = MAX(self->now_ns, time_of(self, self->ticks));
        expansion_take(self->expansion, self->now_ns, &note);
    }
    self->is_broken = cursor.failed;
    count_shed(self, EVENTS_IRQS, &self->shed_irqs, (uint32_t)batch->as.probe_batch.shed_irqs,
               begin_ns);
    count_shed(self, EVENTS_STACKS, &self->shed_samples,
               (uint32_t)batch->as.probe_batch.shed_samples, begin_ns);
    pass_plain(self, KIND_HORIZON);
}

static void state_facts(const struct probe_stage *self)
{
    struct catalog *catalog = resolver_catalog(self->stage.resolver);
    unsigned classes = (self->settings.classes & EVENTS_ALL) | EVENTS_SWITCHES;
    if (!self->settings.sample_hz)
        classes &= ~(unsigned)EVENTS_STACKS;
    catalog_set_fact(catalog, "source", "probe");
    catalog_set_fact(catalog, "events", classes_text(classes).text);
    catalog_set_fact(catalog, "cpus", "1");
    catalog_set_fact(catalog, "exact", "1");
}

static void take_hello(struct probe_stage *self, const struct event *hello)
{
    if (!(uint32_t)hello->as.probe_hello.clock_hz)
        return;
    self->settings = (struct probe_settings){
        (uint32_t)hello->as.probe_hello.clock_hz, (uint32_t)hello->as.probe_hello.sample_hz,
        (uint32_t)hello->as.probe_hello.classes,
        hello->as.probe_hello.policy == POLICY_RTOS_INVERTED ? POLICY_RTOS_INVERTED : POLICY_RTOS,
        (uint32_t)hello->as.probe_hello.idle_task};
    if (self->expansion)
        return;
    state_facts(self);
    self->expansion = expansion_new(&self->stage, &self->settings);
    for (struct event *batch; (batch = g_queue_pop_head(&self->early)); g_free(batch))
        take_batch(self, batch);
}

static void hold(struct probe_stage *self, const struct event *batch)
{
    struct event *copy = g_malloc(sizeof *copy + batch->size);
    *copy = *batch;
    copy->data = memcpy(copy + 1, batch->data, batch->size);
    g_queue_push_tail(&self->early, copy);
    if (self->early.length > EARLY_BATCHES_MOST)
        g_free(g_queue_pop_head(&self->early));
}

static void push(struct stage *stage, struct event *event)
{
    struct probe_stage *self = (struct probe_stage *)stage;
    if (event->kind == KIND_PROBE_HELLO)
        take_hello(self, event);
    else if (event->kind == KIND_PROBE_BATCH && self->expansion)
        take_batch(self, event);
    else if (event->kind == KIND_PROBE_BATCH)
        hold(self, event);
    else if (!self->expansion && !self->early.length)
        stage_pass(stage, event); /* in a probe's stream, join() says more exactly what is lost */
}

/* The sampler has a timer of its own, so it shows a clock that stands still at times. */
static void check_clock(const struct probe_stage *self)
{
    double hz = (double)self->samples * NS_PER_S / (double)MAX(self->now_ns - self->unseen_ns, 1);
    if (self->samples >= STEADY_SAMPLES && self->settings.sample_hz &&
        hz > 1.25 * self->settings.sample_hz)
        resolver_notice(self->stage.resolver,
                        "by the probe's clock, %.0f samples came a second and not %u: the clock "
                        "stops while the CPU sleeps, or clock_hz or sample_hz is wrong",
                        hz, self->settings.sample_hz);
}

static void finish(struct stage *stage)
{
    struct probe_stage *self = (struct probe_stage *)stage;
    if (!self->has_begun)
        return;
    check_clock(self);
    expansion_end_tasks(self->expansion, self->now_ns);
    pass_plain(self, KIND_END);
}

static void free_stage(struct stage *stage)
{
    struct probe_stage *self = (struct probe_stage *)stage;
    g_queue_clear_full(&self->early, g_free);
    g_clear_pointer(&self->expansion, expansion_free);
}

const struct stage_type stage_probe = {
    .size = sizeof(struct probe_stage),
    .kinds = (const uint8_t[]){KIND_PROBE_BATCH, KIND_PROBE_HELLO, KIND_LOSS, 0},
    .push = push,
    .finish = finish,
    .free = free_stage,
};
