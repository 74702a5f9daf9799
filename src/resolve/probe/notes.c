#include "resolve/probe/notes.h"

#include "base/clock.h"
#include "resolve/probe/stacks.h"
#include "resolve/spaces.h"

#include <elf.h>
#include <string.h>

enum {
    NAME_SIZE = NOTE_NAME_PIECES * 4,
    IRQS_OPEN_MOST = 32,
    CALLS_OPEN_MOST = 1024,
    LABEL_MOST = 200,
    ALIVE_MOST = 4096, /* tasks, or locks, at one time; further tasks count as unknown */
};

struct probe_task {
    uint32_t address;
    int32_t tid;
    int32_t prio;         /* as last described */
    char name[NAME_SIZE]; /* empty until it is */
    bool is_asleep, has_exited;
    bool is_waiting;
    struct event wait_end; /* while it is waiting */
    uint64_t blocked_at;   /* and the id of that wait's stack, or 0 */
    unsigned open_spans;
    GArray *open_calls; /* uint32_t: their functions */
};

struct lock {
    int32_t taker_tid;   /* who took it last, or 0 if it has been released since */
    uint64_t taken_at;   /* a return address, or 0 */
    bool serves_as_lock; /* its last release was by its taker: not so for a signal */
};

struct expansion {
    struct stage *stage;
    const struct probe_settings *settings;
    struct module *firmware; /* or NULL */
    struct probe_stacks stacks;
    struct raw_stacks stack_ids;
    struct idmap tasks, locks; /* by address */
    struct probe_task idle, unknown, *running;
    int32_t last_tid;
    int32_t no_task_tid; /* 0 until the heap is used outside every task */
    uint64_t now_ns;
    uint32_t open_irqs[IRQS_OPEN_MOST];
    unsigned irq_depth;
    /* What the notes just before have said of this one. */
    char name[NAME_SIZE];
    unsigned name_pieces;
    uint32_t high_half;
    uint32_t probe_pc; /* of a NOTE_HERE, or 0 */
};

static struct event event_now(const struct expansion *self, enum kind kind,
                              const struct probe_task *task)
{
    return event_make(kind, self->now_ns, 0, task->tid);
}

static void pass(struct expansion *self, struct event *event)
{
    stage_pass(self->stage, event);
}

static void pass_copy(void *self, const struct event *event)
{
    struct event copy = *event;
    pass(self, &copy);
}

static bool is_real(const struct probe_task *task)
{
    return task->tid > 0;
}

static int32_t prio_of(const struct expansion *self, uint32_t priority)
{
    return self->settings->policy == POLICY_RTOS_INVERTED ? -(int32_t)(uint8_t)priority
                                                          : (int32_t)(uint8_t)priority;
}

static struct probe_task *task_at(struct expansion *self, uint32_t address)
{
    if (address == NOTE_IDLE_TASK || address == self->settings->idle_task)
        return &self->idle;
    if (address == NOTE_UNKNOWN_TASK)
        return &self->unknown;
    struct probe_task *task = idmap_get(&self->tasks, address);
    if (!task && self->tasks.count >= ALIVE_MOST)
        return &self->unknown;
    if (!task) {
        task = g_new(struct probe_task, 1);
        *task = (struct probe_task){address, ++self->last_tid, PRIO_UNKNOWN, .is_asleep = true};
        idmap_put(&self->tasks, address, task);
    }
    return task;
}

static void free_task(void *pointer)
{
    struct probe_task *task = pointer;
    g_clear_pointer(&task->open_calls, g_array_unref);
    g_free(task);
}

static void describe(struct expansion *self, struct probe_task *task, const char *name,
                     int32_t prio)
{
    char made[NAME_SIZE];
    if (!*name) {
        g_snprintf(made, sizeof made, "task 0x%x", task->address);
        name = made;
    }
    if (!is_real(task) || (strcmp(task->name, name) == 0 && task->prio == prio))
        return;
    g_strlcpy(task->name, name, sizeof task->name);
    task->prio = prio;
    struct event event = event_now(self, KIND_THREAD, task);
    event.as.thread.pid = FIRMWARE_PID;
    event.as.thread.policy = self->settings->policy;
    event.as.thread.prio = prio;
    event.as.thread.flags = strcmp(name, "stint") == 0 ? THREAD_RECORDER : THREAD_TRACED;
    event_set_text(&event, task->name);
    pass(self, &event);
}

static void forget(struct expansion *self, struct probe_task *task)
{
    if (!*task->name)
        describe(self, task, "", task->prio);
    if (self->running == task)
        self->running = &self->unknown;
    free_task(idmap_remove(&self->tasks, task->address));
}

static void take_start(struct expansion *self, uint32_t address)
{
    struct probe_task *earlier = idmap_get(&self->tasks, address);
    if (earlier)
        forget(self, earlier);
    struct event event = event_now(self, KIND_THREAD_START, task_at(self, address));
    event.as.thread_start.pid = FIRMWARE_PID;
    event.as.thread_start.parent_tid = MAX(self->running->tid, 0);
    if (event.tid > 0)
        pass(self, &event);
}

static void take_exit(struct expansion *self, struct probe_task *task)
{
    if (!is_real(task))
        return;
    struct event event = event_now(self, KIND_THREAD_EXIT, task);
    pass(self, &event);
    task->has_exited = true;
    if (task == self->running)
        return;
    event = event_now(self, KIND_THREAD_STATE, task);
    event.as.thread_state.state = STATE_DEAD;
    event.as.thread_state.prio = PRIO_UNKNOWN;
    pass(self, &event);
    forget(self, task);
}

static void end_wait(struct expansion *self, struct probe_task *task)
{
    if (!task->is_waiting)
        return;
    task->is_waiting = false;
    task->wait_end.time_ns = self->now_ns;
    pass(self, &task->wait_end);
}

static void end_irq(struct expansion *self)
{
    if (!self->irq_depth)
        return;
    struct event event = event_now(self, KIND_IRQ_EXIT, self->running);
    event.as.irq_exit.irq = self->open_irqs[--self->irq_depth];
    pass(self, &event);
}

static void begin_irq(struct expansion *self, uint32_t number)
{
    if (self->irq_depth == IRQS_OPEN_MOST)
        end_irq(self);
    struct event event = event_now(self, KIND_IRQ_ENTER, self->running);
    event.as.irq_enter.irq = self->open_irqs[self->irq_depth++] = number % IRQ_SOFT;
    pass(self, &event);
}

static void take_switch(struct expansion *self, const struct unpacked_note *note)
{
    struct probe_task *left = self->running;
    struct probe_task *next = task_at(self, note->a);
    if (next == left)
        return;
    while (self->irq_depth)
        end_irq(self);
    left->is_asleep = !(note->b & 1);
    struct event event = event_now(self, KIND_SWITCH, left);
    event.as.sched_switch.next_tid = next->tid;
    event.as.sched_switch.prev_state = left->has_exited  ? STATE_DEAD
                                       : left->is_asleep ? STATE_SLEEPING
                                                         : STATE_READY;
    event.as.sched_switch.prev_prio = prio_of(self, note->b >> 1);
    event.as.sched_switch.next_prio = prio_of(self, note->small);
    pass(self, &event);
    if (left->is_waiting && left->is_asleep && left->blocked_at) {
        event = event_now(self, KIND_BLOCKED_AT, left);
        event.as.blocked_at.stack = left->blocked_at;
        pass(self, &event);
    }
    self->running = next;
    next->is_asleep = false;
    end_wait(self, next);
    if (left->has_exited)
        forget(self, left);
}

/* Kernels also put a task on a ready list to change its priority. */
static void take_ready(struct expansion *self, const struct unpacked_note *note)
{
    struct probe_task *task = task_at(self, note->a);
    bool from_irq = note->b || self->irq_depth;
    if (task == self->running)
        end_wait(self, task);
    if (!is_real(task) || task == self->running || !task->is_asleep)
        return;
    task->is_asleep = false;
    task->wait_end.as.wait_end.waker_tid = from_irq ? 0 : MAX(self->running->tid, 0);
    struct event event = event_now(self, KIND_WAKEUP, self->running);
    event.as.wakeup.woken_tid = task->tid;
    event.as.wakeup.prio = prio_of(self, note->small);
    event.as.wakeup.flags = from_irq ? WAKEUP_FROM_IRQ : 0;
    pass(self, &event);
}

/* Names a lock at its first use: as the kernel knows it, or else after its variable. */
static struct lock *lock_at(struct expansion *self, uint32_t address, const char *name)
{
    struct lock *lock = idmap_get(&self->locks, address);
    if (lock && !*name)
        return lock;
    if (!lock && self->locks.count >= ALIVE_MOST)
        idmap_free(&self->locks, g_free);
    if (!lock)
        idmap_put(&self->locks, address, lock = g_new0(struct lock, 1));
    uint64_t offset = 0;
    if (!*name)
        name = self->firmware ? module_variable(self->firmware, address, &offset) : NULL;
    if (name) {
        g_autofree char *text =
            offset ? g_strdup_printf("%s+0x%x", name, (unsigned)offset) : g_strdup(name);
        struct event event = event_now(self, KIND_LOCK_NAME, self->running);
        event.as.lock_name.lock = address;
        event_set_text(&event, text);
        pass(self, &event);
    }
    return lock;
}

/* The id of a RAW_STACK for `event`, or 0 if there are no frames. */
static uint64_t stack_id(struct expansion *self, struct probe_stack stack,
                         const struct event *event)
{
    struct event sample = event_make(KIND_SAMPLE, event->time_ns, event->cpu, event->tid);
    if (stack.result.count)
        raw_stacks_name(&self->stack_ids, stack.frames, stack.result, &sample,
                        (struct event_sink){self, pass_copy});
    if (stack.result.end == UNWIND_COMPLETE)
        return sample.as.sample.stack;
    if (self->stacks.end == NOTE_STACK_SHED)
        resolver_notice(self->stage->resolver,
                        "the probe cut stacks to keep the switches: give it a larger buffer, a "
                        "faster link or fewer samples, or its sender a higher priority");
    else if (self->stacks.end == NOTE_STACK_TOO_DEEP && stack.result.end == UNWIND_NO_MEMORY)
        resolver_notice(self->stage->resolver,
                        "the probe cut stacks that are deeper than STINT_PROBE_STACK_WORDS");
    return sample.as.sample.stack;
}

/* Where the note was made, if the probe has said. */
static struct probe_stack stack_of_note(struct expansion *self)
{
    return self->probe_pc ? probe_stacks_of_call(&self->stacks, self->probe_pc)
                          : (struct probe_stack){0};
}

static void take_wait(struct expansion *self, const struct unpacked_note *note, const char *name)
{
    struct probe_task *task = self->running;
    if (!is_real(task))
        return;
    end_wait(self, task);
    const struct lock *lock = lock_at(self, note->a, name);
    struct event event = event_now(self, KIND_WAIT_BEGIN, task);
    event.as.wait_begin.lock = note->a;
    event.as.wait_begin.type = note->small == NOTE_SEMAPHORE ? LOCK_SEMAPHORE : LOCK_MUTEX;
    event.as.wait_begin.holder_tid = MAX(task_at(self, note->b)->tid, 0);
    if (note->small == NOTE_SEMAPHORE && lock->serves_as_lock && lock->taker_tid != task->tid)
        event.as.wait_begin.holder_tid = lock->taker_tid;
    if (event.as.wait_begin.holder_tid == lock->taker_tid)
        event.as.wait_begin.holder_site = lock->taken_at;
    if (event.as.wait_begin.holder_tid && !event.as.wait_begin.holder_site)
        event.as.wait_begin.holder_site = probe_stacks_own_site(&self->stacks, self->high_half);
    event.as.wait_begin.stack = stack_id(self, stack_of_note(self), &event);
    event.as.wait_begin.flags = note->small == NOTE_INHERITING_MUTEX ? LOCK_INHERITS : 0;
    task->blocked_at = event.as.wait_begin.stack;
    pass(self, &event);
    task->is_waiting = true;
    task->wait_end = event_now(self, KIND_WAIT_END, task);
    task->wait_end.as.wait_end.lock = note->a;
}

static void take_hold(struct expansion *self, const struct unpacked_note *note)
{
    bool acquires = note->type == NOTE_ACQUIRE;
    struct lock *lock = lock_at(self, note->a, "");
    struct event event =
        event_now(self, acquires ? KIND_LOCK_ACQUIRE : KIND_LOCK_RELEASE, self->running);
    event.as.lock_acquire.lock = note->a;
    lock->taken_at = event.as.lock_acquire.site = probe_stack_call_site(stack_of_note(self));
    if (acquires && note->small == NOTE_INHERITING_MUTEX)
        event.as.lock_acquire.flags = LOCK_INHERITS;
    /* FreeRTOS makes a mutex by releasing it. */
    if (note->small != NOTE_SEMAPHORE && is_real(self->running) && (acquires || lock->taker_tid))
        pass(self, &event);
    int32_t tid = MAX(self->running->tid, 0);
    if (acquires)
        lock->serves_as_lock &= !lock->taker_tid;
    else
        lock->serves_as_lock = tid && lock->taker_tid == tid;
    lock->taker_tid = acquires ? tid : 0;
}

static void take_sample(struct expansion *self, const struct unpacked_note *note)
{
    struct event event = event_now(self, KIND_SAMPLE, self->running);
    event.as.sample.weight = NS_PER_S / MAX(self->settings->sample_hz, 1);
    event.as.sample.stack =
        stack_id(self, probe_stacks_of_sample(&self->stacks, note->a, note->b), &event);
    pass(self, &event);
}

/* A heap belongs to a process, and idle has none. Yet firmware allocates before its first task
 * runs, and FreeRTOS frees a deleted task in idle. */
static int32_t tid_for_heap(struct expansion *self)
{
    if (is_real(self->running))
        return self->running->tid;
    if (!self->no_task_tid) {
        struct probe_task stand_in = {.tid = self->no_task_tid = ++self->last_tid};
        describe(self, &stand_in, "no task", PRIO_UNKNOWN);
    }
    return self->no_task_tid;
}

static void take_heap(struct expansion *self, const struct unpacked_note *note)
{
    bool allocates = note->type == NOTE_ALLOC;
    struct event event =
        event_make(allocates ? KIND_ALLOC : KIND_FREE, self->now_ns, 0, tid_for_heap(self));
    uint64_t stack = stack_id(self, stack_of_note(self), &event);
    if (allocates) {
        event.as.alloc.address = note->a;
        event.as.alloc.size = note->b;
        event.as.alloc.stack = stack;
    } else {
        event.as.free.address = note->a;
        event.as.free.stack = stack;
    }
    pass(self, &event);
}

/* The task may have ended while its stack was being measured. */
static void take_stack_use(struct expansion *self, const struct unpacked_note *note)
{
    const struct probe_task *task =
        note->a == self->settings->idle_task ? &self->idle : idmap_get(&self->tasks, note->a);
    if (!task || !self->high_half || note->b > self->high_half)
        return;
    struct event event = event_now(self, KIND_STACK_USE, task);
    event.as.stack_use.used = note->b;
    event.as.stack_use.size = self->high_half;
    pass(self, &event);
}

/* A function's address, as a return address that lies in it. */
static uint32_t inside(const struct expansion *self, uint32_t function)
{
    bool is_arm = self->firmware && module_abi(self->firmware).machine == EM_ARM;
    return is_arm ? (function & ~1U) + 2 : function + 1;
}

/* An exit also ends the calls inside it, which a longjmp has left open. */
static void take_call(struct expansion *self, const struct unpacked_note *note)
{
    struct probe_task *task = self->running;
    if (!task->open_calls)
        task->open_calls = g_array_new(false, false, sizeof(uint32_t));
    GArray *calls = task->open_calls;
    if (note->type == NOTE_CALL_ENTER) {
        struct event event = event_now(self, KIND_CALL_ENTER, task);
        event.as.call_enter.depth = calls->len;
        event.as.call_enter.function = inside(self, note->a);
        if (calls->len < CALLS_OPEN_MOST) {
            g_array_append_val(calls, note->a);
            pass(self, &event);
        }
        return;
    }
    guint depth = calls->len;
    while (depth && g_array_index(calls, uint32_t, depth - 1) != note->a)
        depth--;
    while (depth && calls->len >= depth) {
        struct event event = event_now(self, KIND_CALL_EXIT, task);
        event.as.call_exit.depth = g_array_set_size(calls, calls->len - 1)->len;
        pass(self, &event);
    }
}

/* Passes an event whose name is the firmware's string constant at `address`. */
static void pass_labelled(struct expansion *self, struct event *event, uint32_t address)
{
    char made[NAME_SIZE];
    size_t size = 0;
    const uint8_t *text = self->firmware ? module_bytes(self->firmware, address, &size) : NULL;
    if (text) {
        event_set_data(event, text, strnlen((const char *)text, MIN(size, LABEL_MOST)));
    } else {
        g_snprintf(made, sizeof made, "name at 0x%x", address);
        event_set_text(event, made);
    }
    pass(self, event);
}

static void take_annotation(struct expansion *self, const struct unpacked_note *note)
{
    struct probe_task *task = self->running;
    uint64_t value = unzigzag((uint64_t)self->high_half << 32 | note->b);
    struct event event = event_now(self, KIND_MARK, task);
    if (note->type == NOTE_SPAN_END) {
        if (!task->open_spans)
            return;
        event.kind = KIND_SPAN_END;
        event.as.span_end.depth = --task->open_spans;
        pass(self, &event);
        return;
    }
    if (note->type == NOTE_SPAN_BEGIN) {
        event.kind = KIND_SPAN_BEGIN;
        event.as.span_begin.depth = task->open_spans++;
        event.as.span_begin.deadline_ns = value;
    } else if (note->type == NOTE_COUNTER) {
        event.kind = KIND_COUNTER;
        event.as.counter.value = (int64_t)value;
    }
    pass_labelled(self, &event, note->a);
}

static void name_irq(struct expansion *self, const struct unpacked_note *note)
{
    const char *name =
        self->firmware ? module_function(self->firmware, inside(self, note->a) - 1) : NULL;
    if (!name)
        return;
    struct event event = event_now(self, KIND_IRQ_NAME, &self->unknown);
    event.as.irq_name.irq = note->b % IRQ_SOFT;
    event_set_text(&event, name);
    pass(self, &event);
}

/* A name whose first pieces were lost is no name. */
static void take_text(struct expansion *self, const struct unpacked_note *note)
{
    if (note->small == 0)
        self->name_pieces = 0;
    if (note->small != self->name_pieces || note->small >= NOTE_NAME_PIECES)
        return;
    uint32_t bytes = GUINT32_TO_LE(note->a);
    memcpy(self->name + sizeof bytes * self->name_pieces++, &bytes, sizeof bytes);
    self->name[MIN(sizeof bytes * self->name_pieces, NAME_SIZE - 1)] = '\0';
}

void expansion_take(struct expansion *self, uint64_t time_ns, const struct unpacked_note *note)
{
    self->now_ns = time_ns;
    switch (note->type) {
    case NOTE_TEXT:
        take_text(self, note);
        return;
    case NOTE_WIDE:
        self->high_half = note->a;
        return;
    case NOTE_HERE:
        self->probe_pc = note->a;
        return;
    case NOTE_STACK:
    case NOTE_STACK_TABLE:
    case NOTE_STACK_CODE:
    case NOTE_STACK_DATA:
        probe_stacks_take(&self->stacks, note);
        break;
    case NOTE_STACK_USE:
        take_stack_use(self, note);
        break;
    case NOTE_ALLOC:
    case NOTE_FREE:
        take_heap(self, note);
        break;
    case NOTE_IRQ_ENTER:
        begin_irq(self, note->a);
        break;
    case NOTE_IRQ_EXIT:
        end_irq(self);
        break;
    case NOTE_IRQ_HANDLER:
        name_irq(self, note);
        break;
    case NOTE_SWITCH:
        take_switch(self, note);
        break;
    case NOTE_READY:
        take_ready(self, note);
        break;
    case NOTE_TASK:
        if (self->name_pieces)
            describe(self, task_at(self, note->a), self->name, prio_of(self, note->small));
        break;
    case NOTE_TASK_START:
        take_start(self, note->a);
        break;
    case NOTE_TASK_EXIT:
        take_exit(self, task_at(self, note->a));
        break;
    case NOTE_WAIT:
        take_wait(self, note, self->name_pieces ? self->name : "");
        break;
    case NOTE_ACQUIRE:
    case NOTE_RELEASE:
        take_hold(self, note);
        break;
    case NOTE_SAMPLE:
        take_sample(self, note);
        break;
    case NOTE_CALL_ENTER:
    case NOTE_CALL_EXIT:
        take_call(self, note);
        break;
    case NOTE_SPAN_BEGIN:
    case NOTE_SPAN_END:
    case NOTE_MARK:
    case NOTE_COUNTER:
        take_annotation(self, note);
        break;
    }
    self->name_pieces = self->high_half = self->probe_pc = 0;
}

static void drop_what_is_open(struct probe_task *task)
{
    task->is_asleep = true; /* so that its next wakeup counts */
    task->is_waiting = false;
    task->open_spans = 0;
    g_clear_pointer(&task->open_calls, g_array_unref);
}

void expansion_resume(struct expansion *self, uint64_t time_ns, uint32_t address)
{
    struct probe_task *task;
    IDMAP_EACH (&self->tasks, task)
        drop_what_is_open(task);
    drop_what_is_open(&self->idle);
    drop_what_is_open(&self->unknown);
    struct lock *lock;
    IDMAP_EACH (&self->locks, lock)
        *lock = (struct lock){.serves_as_lock = lock->serves_as_lock};
    self->now_ns = time_ns;
    self->irq_depth = self->name_pieces = self->high_half = self->probe_pc = 0;
    probe_stacks_forget(&self->stacks);
    self->running = task_at(self, address);
    struct event event = event_now(self, KIND_THREAD_STATE, self->running);
    event.as.thread_state.state = STATE_RUNNING;
    event.as.thread_state.prio = PRIO_UNKNOWN;
    if (self->running != &self->unknown)
        pass(self, &event);
}

void expansion_end_tasks(struct expansion *self, uint64_t time_ns)
{
    struct probe_task *task;
    self->now_ns = time_ns;
    IDMAP_EACH (&self->tasks, task)
        if (!*task->name)
            describe(self, task, "", task->prio);
    idmap_free(&self->tasks, free_task);
    idmap_free(&self->locks, g_free);
    self->running = &self->unknown;
}

struct expansion *expansion_new(struct stage *stage, const struct probe_settings *settings)
{
    struct expansion *self = g_new0(struct expansion, 1);
    self->stage = stage;
    self->settings = settings;
    self->firmware = spaces_firmware(spaces_of(stage->resolver));
    probe_stacks_init(&self->stacks, self->firmware);
    self->idle.tid = TID_IDLE;
    self->unknown.tid = TID_UNKNOWN;
    self->running = &self->unknown;
    self->last_tid = FIRMWARE_PID;
    return self;
}

void expansion_free(struct expansion *self)
{
    drop_what_is_open(&self->idle);
    drop_what_is_open(&self->unknown);
    idmap_free(&self->tasks, free_task);
    idmap_free(&self->locks, g_free);
    raw_stacks_free(&self->stack_ids);
    probe_stacks_free(&self->stacks);
    g_free(self);
}
