/* Reads the notes that the probe keeps in RAM, and makes of them the batches that it would send. */
#include "base/clock.h"
#include "base/cursor.h"
#include "base/idmap.h"
#include "format/probe_notes.h"
#include "stub/image.h"
#include "stub/rtos.h"
#include "stub/session.h"

#include <string.h>

enum {
    CAPACITY_MOST = 1 << 22,
    NOTES_IN_BATCH = 4096,
};

#define STARTING_NS (3 * NS_PER_S)
#define SHORTEST_PAUSE_NS (2 * NS_PER_MS)
#define LONGEST_PAUSE_NS (100 * NS_PER_MS)

struct ring_reader {
    struct stub_session *session;
    struct target target;
    struct rtos rtos;
    uint64_t address; /* of stint_probe */
    struct probe_shared shared;
    bool has_begun;
    uint32_t next;      /* the number of the first note not yet read */
    uint32_t added;     /* notes made here, which move the numbers of all later ones */
    uint32_t task;      /* runs at `next` */
    struct idmap named; /* tasks, by address */
};

/* Both structures are made of 32-bit words alone. */
static bool read_words(struct target *target, uint64_t address, void *structure, size_t size)
{
    uint32_t *words = structure;
    if (!target_read(target, address, words, size))
        return false;
    for (size_t i = 0; i < size / sizeof *words; i++)
        words[i] = target->abi.big_endian ? GUINT32_FROM_BE(words[i]) : GUINT32_FROM_LE(words[i]);
    return true;
}

static bool read_shared(struct ring_reader *self)
{
    struct probe_shared *shared = &self->shared;
    return read_words(&self->target, self->address, shared, sizeof *shared) &&
           shared->settings.state == self->address &&
           (shared->settings.classes & PROBE_KEEPS_RING) && shared->settings.clock_hz &&
           shared->capacity > 1 && shared->capacity <= CAPACITY_MOST &&
           !(shared->capacity & (shared->capacity - 1));
}

static bool read_notes(struct ring_reader *self, uint32_t first, GArray *notes)
{
    uint32_t capacity = self->shared.capacity;
    for (guint done = 0, count; done < notes->len; done += count) {
        uint32_t slot = (first + done) % capacity;
        count = MIN(notes->len - done, capacity - slot);
        if (!read_words(&self->target, self->shared.ring + slot * sizeof(struct note),
                        &g_array_index(notes, struct note, done), count * sizeof(struct note)))
            return false;
    }
    return true;
}

static void add_name(struct ring_reader *self, GArray *notes, uint32_t address)
{
    struct rtos_task task = rtos_read_task(&self->rtos, &self->target, address);
    struct note note = g_array_index(notes, struct note, notes->len - 1);
    uint32_t high_ticks = note.head & 0xffff0000U;
    struct cursor name = cursor_over(task.name, sizeof task.name, false);
    if (!*task.name)
        return;
    for (uint32_t piece = 0; piece < NOTE_NAME_PIECES; piece++) {
        note.head = high_ticks | piece << 8 | NOTE_TEXT;
        note.a = (uint32_t)cursor_uint(&name, 4);
        note.b = 0;
        g_array_append_val(notes, note);
    }
    note = (struct note){note.ticks, high_ticks | (uint32_t)(uint8_t)task.priority << 8 | NOTE_TASK,
                         address, 0};
    g_array_append_val(notes, note);
}

/* The probe's own names may have been overwritten, so the tasks that still live are looked up. */
static void add_names(struct ring_reader *self, GArray *notes)
{
    g_autoptr(GHashTable) wanted = g_hash_table_new(NULL, NULL);
    g_hash_table_add(wanted, GUINT_TO_POINTER(self->shared.task));
    for (guint i = 0; i < notes->len; i++) {
        const struct note *note = &g_array_index(notes, struct note, i);
        uint8_t type = (uint8_t)note->head;
        if (type == NOTE_SWITCH || type == NOTE_READY || type == NOTE_WAIT)
            g_hash_table_add(wanted, GUINT_TO_POINTER(type == NOTE_WAIT ? note->b : note->a));
        if (type == NOTE_TASK)
            idmap_put(&self->named, note->a, self);
        if (type == NOTE_TASK_EXIT)
            g_hash_table_remove(wanted, GUINT_TO_POINTER(note->a));
    }
    GHashTableIter each;
    g_hash_table_iter_init(&each, wanted);
    for (gpointer task; notes->len && g_hash_table_iter_next(&each, &task, NULL);) {
        if (!task || idmap_get(&self->named, GPOINTER_TO_UINT(task)))
            continue;
        idmap_put(&self->named, GPOINTER_TO_UINT(task), self);
        add_name(self, notes, GPOINTER_TO_UINT(task));
    }
}

static void put_hello(struct ring_reader *self)
{
    struct event hello = event_make(KIND_PROBE_HELLO, 0, CPU_NONE, TID_UNKNOWN);
    hello.as.probe_hello.clock_hz = self->shared.settings.clock_hz;
    hello.as.probe_hello.sample_hz = self->shared.settings.sample_hz;
    hello.as.probe_hello.classes = self->shared.settings.classes;
    hello.as.probe_hello.policy = self->shared.settings.policy;
    hello.as.probe_hello.idle_task = self->shared.settings.idle_task;
    raw_stream_put(self->session->stream, &hello);
}

static void put_batches(struct ring_reader *self, uint32_t first, const GArray *notes)
{
    g_autofree uint8_t *bytes = g_malloc((size_t)NOTES_IN_BATCH * NOTE_PACKED_MOST);
    for (guint done = 0; done < notes->len;) {
        const struct note *note = &g_array_index(notes, struct note, done);
        struct note_packer packer = {note->ticks, self->task, 0, 0,
                                     note_sample_shift(&self->shared.settings)};
        uint32_t high = note->head >> 16;
        struct event batch = event_make(KIND_PROBE_BATCH, 0, CPU_NONE, TID_UNKNOWN);
        batch.as.probe_batch.first = (uint32_t)(first + done);
        batch.as.probe_batch.ticks = packer.ticks;
        batch.as.probe_batch.ticks_high = note_ticks_high(note, self->shared.ticks_high);
        batch.as.probe_batch.task = self->task;
        uint8_t *out = bytes;
        for (guint end = MIN(done + NOTES_IN_BATCH, notes->len);
             done < end && note->head >> 16 == high; done++, note++) {
            self->session->samples += (uint8_t)note->head == NOTE_SAMPLE;
            if ((uint8_t)note->head == NOTE_SWITCH)
                self->task = note->a;
            out = note_pack(&packer, note, out);
        }
        event_set_data(&batch, bytes, (size_t)(out - bytes));
        raw_stream_put(self->session->stream, &batch);
    }
}

static uint32_t task_before(const struct ring_reader *self, const GArray *notes)
{
    for (guint i = 0; i < notes->len; i++)
        if ((uint8_t)g_array_index(notes, struct note, i).head == NOTE_SWITCH)
            return NOTE_UNKNOWN_TASK;
    return self->shared.task;
}

/* The target is stopped. Returns the share of the ring that was new. */
static double read_new(struct ring_reader *self)
{
    const struct probe_shared *shared = &self->shared;
    if (self->has_begun && shared->made - self->next > INT32_MAX) { /* it was reset */
        self->has_begun = false;
        self->next = self->added = 0;
        idmap_free(&self->named, NULL);
    }
    /* The oldest slot may be half overwritten. */
    uint32_t count = MIN(shared->made - self->next, shared->capacity - 1);
    uint32_t first = shared->made - count;
    g_autoptr(GArray) notes =
        g_array_set_size(g_array_new(false, false, sizeof(struct note)), count);
    if (!read_notes(self, first, notes))
        return packets_fail(&self->target.packets, "cannot read the probe's ring");
    if (!self->has_begun || first != self->next)
        self->task = task_before(self, notes);
    add_names(self, notes);
    put_hello(self);
    put_batches(self, first + self->added, notes);
    self->added += notes->len - count;
    self->next = shared->made;
    self->has_begun = true;
    return (double)count / shared->capacity;
}

static bool pause_target(struct ring_reader *self, uint64_t pause_ns)
{
    target_resume(&self->target);
    target_run_until(&self->target, clock_now_ns() + pause_ns);
    return target_stop(&self->target);
}

/* Leaves the target stopped, with `shared` read. */
static bool find_ring(struct ring_reader *self, struct error *error)
{
    struct stub_session *session = self->session;
    uint64_t until_ns = clock_now_ns() + STARTING_NS;
    uint64_t code;
    uint64_t size;
    bool is_there;
    if (self->target.is_process ||
        !module_find_symbol(session->elf, "stint_probe", &self->address, NULL))
        return error_set(error, "--ring: %s has no probe", module_path(session->elf));
    while (!(is_there = read_shared(self) && self->shared.made) && clock_now_ns() < until_ns &&
           session->goes_on(session->context) && pause_target(self, LONGEST_PAUSE_NS))
        continue;
    if ((module_find_symbol(session->elf, "stint_probe_note", &code, NULL) ||
         module_code_range(session->elf, 0, &code, &size)) &&
        !image_compare(session->elf, code, 0, &self->target, error))
        return false;
    if (self->target.packets.failed)
        return error_set(error, "%s", self->target.packets.error.text);
    return is_there || error_set(error, "the target keeps no ring: its probe has not started, or "
                                        "has a write function, and then --probe records it");
}

static bool follow(struct ring_reader *self, struct error *error)
{
    struct stub_session *session = self->session;
    uint64_t begin_ns = clock_now_ns();
    uint64_t pause_ns = SHORTEST_PAUSE_NS;
    for (bool is_there = true;; is_there = read_shared(self)) {
        uint64_t stop_ns = clock_now_ns();
        double share = is_there ? read_new(self) : 0;
        raw_stream_flush(session->stream);
        uint64_t halted_ns = clock_now_ns() - stop_ns;
        session->halted_ns += halted_ns;
        session->elapsed_ns = clock_now_ns() - begin_ns;
        /* Aim to come back when it is an eighth full. */
        pause_ns = share > 0.125 ? pause_ns / 2 : pause_ns * 5 / 4;
        pause_ns = MAX(CLAMP(pause_ns, SHORTEST_PAUSE_NS, LONGEST_PAUSE_NS), 2 * halted_ns);
        if (session->elapsed_ns >= session->duration_ns || session->stream->failed ||
            !session->goes_on(session->context) || !pause_target(self, pause_ns))
            break;
    }
    return !self->target.packets.failed || error_set(error, "%s", self->target.packets.error.text);
}

bool stub_read_ring(struct stub_session *session, struct error *error)
{
    struct ring_reader self = {session};
    rtos_find(&self.rtos, session->elf);
    bool is_read = target_open(&self.target, session->link, session->elf, error) &&
                   find_ring(&self, error) && follow(&self, error);
    target_close(&self.target);
    idmap_free(&self.named, NULL);
    return is_read;
}
