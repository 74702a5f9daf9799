/* Follows the kernel's tasks through their slots in its memory.
 *
 * New tasks join the end of a list, of processes or of one process's threads, so each reading
 * checks that the task before this one is known. A dead task's slot keeps its last counts until it
 * is used again, which is soon; so that is also where to find a task that began and ended between
 * two polls. */
#include "recorder/switches/poll/mem/mem_poller.h"

#include <stdlib.h>

/* Bits of a task's state, which are the same in every version that has them. */
#define TASK_UNINTERRUPTIBLE 0x2
#define TASK_STOPPED_OR_TRACED 0xc
#define TASK_NOLOAD 0x400 /* an idle kernel thread, which is not blocked */
/* Since Linux 4.14 the first of these is a parked kernel thread instead. */
#define TASK_DEAD_OF_OLD 0x40
#define TASK_DEAD 0x80

/* A task that has left the lists has a poisoned pointer there, far below the kernel's addresses. */
#define POISON_BELOW 0x10000000
#define KTHREADD_TID 2
#define TID_LIMIT (1 << 22)
#define MOST_UNREAD_ANCESTORS 8
/* What reporting these adds to a glance, at 250 MIPS. */
#define BIRTH_COST_NS 15000
#define CHANGE_COST_NS 7000
#define SKIP_COST_NS 120
/* Before the caller looks at the time again. */
#define MOST_SKIPPED 128

static void unlink_slot(struct mem_poller *mem, struct task_slot *slot)
{
    if (mem->next_quiet == slot)
        mem->next_quiet = slot->later;
    if (mem->next_probed == slot)
        mem->next_probed = slot->later;
    slot->earlier->later = slot->later;
    slot->later->earlier = slot->earlier;
}

static void link_after(struct task_slot *earlier, struct task_slot *slot)
{
    slot->earlier = earlier;
    slot->later = earlier->later;
    slot->later->earlier = earlier->later = slot;
}

void task_slot_move(struct mem_poller *mem, struct task_slot *slot, struct task_slot *ring)
{
    unlink_slot(mem, slot);
    link_after(ring, slot);
}

void task_slot_free(struct mem_poller *mem, struct task_slot *slot)
{
    unlink_slot(mem, slot);
    free(idmap_remove(&mem->slots, slot->address));
}

/* Has the slot at `address` read soon, unless a living thread is known to be there. */
static struct task_slot *expect_task(struct mem_poller *mem, uint32_t address)
{
    struct task_slot *slot = idmap_get(&mem->slots, address);
    if (slot && (slot->thread.state != STATE_DEAD || slot->read_poll == mem->poller->number))
        return NULL;
    if (slot) {
        unlink_slot(mem, slot);
    } else {
        slot = memory_new(1, sizeof *slot);
        slot->address = address;
        slot->view = kernel_memory_view(&mem->layout->memory, address,
                                        4 * mem->layout->name + TASK_NAME_BYTES);
        slot->thread.state = STATE_DEAD;
        slot->thread.files.tid = TID_UNKNOWN;
        slot->read_ns = mem->explained_ns;
        idmap_put(&mem->slots, address, slot);
    }
    link_after(&mem->unread, slot);
    slot->is_listed = true;
    slot->active_ns = mem->poller->now_ns;
    return slot;
}

static void set_state(struct mem_poller *mem, struct task_slot *slot, uint8_t state)
{
    struct watched_thread *thread = &slot->thread;
    mem->ready_count += (unsigned)(state == STATE_READY) - (thread->state == STATE_READY);
    thread->state = state;
    thread->channel = 0;
    if (state != STATE_DEAD) {
        waits_note(mem->poller, thread);
        return;
    }
    struct event record =
        event_make(KIND_THREAD_EXIT, mem->poller->now_ns, CPU_NONE, thread->files.tid);
    poller_send(mem->poller, &record);
    waits_forget(mem->poller, thread);
    idmap_remove(&mem->living, (uint32_t)thread->files.tid);
}

static struct task_change *add_change(struct mem_poller *mem, struct task_slot *slot)
{
    /* A glance stops reading in time; but the first look at all tasks does not, and has no use for
     * its changes. */
    struct task_change *change = &mem->changes[mem->change_count];
    mem->change_count += mem->change_count + 1 < MOST_CHANGES;
    slot->changed_poll = mem->poller->number;
    mem->spent_ns += CHANGE_COST_NS;
    *change = (struct task_change){.tid = slot->thread.files.tid,
                                   .pid = slot->thread.files.pid,
                                   .prio = slot->prio,
                                   .state = slot->thread.state};
    return change;
}

void task_slots_restate_ready(struct mem_poller *mem)
{
    unsigned wanted = mem->ready_count;
    for (struct task_slot *slot = mem->busy.later; wanted && slot != &mem->busy;
         slot = slot->later) {
        if (slot->thread.state != STATE_READY)
            continue;
        wanted--;
        if (slot->changed_poll != mem->poller->number)
            add_change(mem, slot);
    }
}

/* The policy is not among the fields that can be found, but it changes with the priority. */
static void describe(struct mem_poller *mem, const struct task_slot *slot,
                     const struct task_copy *copy, uint64_t time_ns)
{
    const struct kernel_layout *layout = mem->layout;
    int32_t tid = slot->thread.files.tid;
    struct proc_stat stat = {.base_prio = (int)copy->words[layout->prio + 2]};
    long policy = syscall(SYS_sched_getscheduler, tid);
    stat.policy = policy >= 0                        ? (unsigned)policy & 0xff
                  : stat.base_prio < PRIO_FIRST_NICE ? POLICY_UNKNOWN
                                                     : POLICY_OTHER;
    memcpy(stat.name, &copy->words[layout->name], TASK_NAME_BYTES - 1);
    poller_send_description(mem->poller, tid, &stat, time_ns);
}

static void note_description(struct mem_poller *mem, struct task_slot *slot,
                             const struct task_copy *copy)
{
    memcpy(slot->name, &copy->words[mem->layout->name], sizeof slot->name);
    slot->base_prio = (int)copy->words[mem->layout->prio + 2];
}

static bool is_same_name(const uint32_t *one, const uint32_t *other)
{
    return one[0] == other[0] && one[1] == other[1] && one[2] == other[2] && one[3] == other[3];
}

static bool is_released(const struct kernel_layout *layout, const struct task_copy *copy)
{
    return copy->words[layout->threads + 1] < POISON_BELOW;
}

/* The memory of a task that has been freed may have been put to any use, or may hold the copy of
 * its parent with which a fork begins. So no list vouches for it, and its counts must. */
static bool is_believable(const struct mem_poller *mem, const struct task_slot *slot,
                          const struct task_copy *copy)
{
    const struct kernel_layout *layout = mem->layout;
    uint32_t tid = copy->words[layout->tid];
    uint32_t switches = copy->words[layout->sleeps] + copy->words[layout->sleeps + 1];
    if (tid - 1 >= TID_LIMIT || copy->words[layout->tid + 1] - 1 >= TID_LIMIT ||
        idmap_get(&mem->living, tid))
        return false;
    /* A list's pointer to a slot is passed over while the slot's last thread is thought to live. */
    if (!is_released(layout, copy))
        return slot->is_listed ||
               kernel_memory_word(&layout->memory, copy->words[layout->threads + 1]) ==
                   slot->address + 4 * layout->threads;
    return switches && switches <= (uint32_t)mem->unexplained && mem->unexplained > 0 &&
           task_copy_ns(copy, layout->updated + 2) <=
               mem->poller->now_ns - slot->read_ns + mem->poller->abilities.accounting_step_ns;
}

static void read_slot(struct mem_poller *mem, struct task_slot *slot, unsigned depth);

/* A child takes its flags from its parent, so the recorder must hear of the parent first. */
static const struct task_slot *find_parent(struct mem_poller *mem, const struct task_slot *slot,
                                           const struct task_copy *copy, unsigned depth)
{
    const struct thread_files *ids = &slot->thread.files;
    if (ids->tid != ids->pid)
        return idmap_get(&mem->living, (uint32_t)ids->pid);
    uint32_t address = copy->words[mem->layout->parent];
    struct task_slot *unread = depth < MOST_UNREAD_ANCESTORS ? expect_task(mem, address) : NULL;
    if (unread)
        read_slot(mem, unread, depth + 1);
    return idmap_get(&mem->slots, address);
}

/* All that the kernel has counted for a new task is news. Of one that the recorder had listed, only
 * what follows is. */
static void adopt(struct mem_poller *mem, struct task_slot *slot, const struct task_copy *copy,
                  unsigned depth)
{
    const struct kernel_layout *layout = mem->layout;
    struct watched_thread *thread = &slot->thread;
    int32_t tid = (int32_t)copy->words[layout->tid];
    struct task *listed = tasks_find(mem->poller->recorder, tid);
    *thread = (struct watched_thread){.has_wchan = mem->poller->abilities.has_wchan,
                                      .state = STATE_SLEEPING};
    thread_files_init(&thread->files, (int32_t)copy->words[layout->tid + 1], tid);
    idmap_put(&mem->living, (uint32_t)tid, slot);
    note_description(mem, slot, copy);
    slot->prio = slot->base_prio;
    slot->sleeps = slot->preemptions = 0;
    slot->run_ns = slot->slept_ns = 0;
    if (tid == mem->poller->own_tid || (listed && !listed->exited)) {
        thread->is_traced = listed && listed->flags & THREAD_TRACED;
        slot->is_kernel = listed && listed->flags & THREAD_KERNEL;
        slot->sleeps = copy->words[layout->sleeps];
        slot->preemptions = copy->words[layout->sleeps + 1];
        slot->run_ns = task_copy_ns(copy, layout->updated + 2);

        if (listed)
            listed->exited = true; /* so that the next thread to have this id counts as new */
        return;
    }
    const struct task_slot *parent = find_parent(mem, slot, copy, depth);
    int32_t parent_tid = parent ? parent->thread.files.tid : thread->files.pid;
    uint64_t born_ns = mem->poller->settled_ns;
    thread->is_traced = parent && parent->thread.is_traced;
    slot->is_kernel = parent_tid == KTHREADD_TID;
    mem->spent_ns += BIRTH_COST_NS;
    poller_send_birth(mem->poller, &thread->files, parent_tid, born_ns);
    if (!parent || parent->base_prio != slot->base_prio || !is_same_name(parent->name, slot->name))
        describe(mem, slot, copy, born_ns);
}

/* A thread that calls exec() takes over the id of its process's first thread, which ends. */
static void take_leaders_id(struct mem_poller *mem, struct task_slot *slot,
                            struct watched_thread former)
{
    struct task_slot *leader = idmap_get(&mem->living, (uint32_t)former.files.pid);
    if (leader)
        set_state(mem, leader, STATE_DEAD);
    slot->thread = (struct watched_thread){
        .is_traced = former.is_traced, .has_wchan = former.has_wchan, .state = STATE_SLEEPING};
    thread_files_init(&slot->thread.files, former.files.pid, former.files.pid);
    idmap_put(&mem->living, (uint32_t)former.files.pid, slot);
    poller_send_birth(mem->poller, &slot->thread.files, former.files.tid, mem->poller->now_ns);
}

/* The slot holds another thread than it did. Returns whether that is a real one. */
static bool change_tenant(struct mem_poller *mem, struct task_slot *slot,
                          const struct task_copy *copy, unsigned depth)
{
    const struct watched_thread former = slot->thread;
    if (former.state != STATE_DEAD) {
        set_state(mem, slot, STATE_DEAD);
        add_change(mem, slot);
        task_slot_move(mem, slot, &mem->quiet);
        if (copy->words[mem->layout->tid] == (uint32_t)former.files.pid &&
            copy->words[mem->layout->sleeps] >= slot->sleeps && !is_released(mem->layout, copy)) {
            take_leaders_id(mem, slot, former);
            return true;
        }
    }
    if (!is_believable(mem, slot, copy))
        return false;
    adopt(mem, slot, copy, depth);
    return true;
}

/* A thread can be preempted after it has set its state and before it sleeps, and is then runnable
 * whatever that says; and a freed task's state may have been overwritten. */
static uint8_t state_of(const struct mem_poller *mem, const struct task_slot *slot,
                        const struct task_copy *copy, const struct task_change *change)
{
    uint32_t bits = copy->words[mem->layout->state];
    bool left_just_now = change->updated_ns + SAME_SWITCH_NS > mem->arrived_ns &&
                         !mem->poller->abilities.coarse_accounting;
    bool was_interrupted = change->preemptions && (!change->sleeps || left_just_now);
    if (was_interrupted || (slot->thread.state == STATE_READY && !change->sleeps))
        return STATE_READY;
    if (is_released(mem->layout, copy) ||
        ((bits == TASK_DEAD || bits == TASK_DEAD_OF_OLD) && !slot->is_kernel))
        return STATE_DEAD;
    if (bits & TASK_STOPPED_OR_TRACED)
        return STATE_STOPPED;
    if (bits & TASK_UNINTERRUPTIBLE && !(bits & TASK_NOLOAD))
        return STATE_BLOCKED;
    return bits ? STATE_SLEEPING : STATE_READY;
}

static void note_change(struct mem_poller *mem, struct task_slot *slot,
                        const struct task_copy *copy, struct task_change *change)
{
    const struct kernel_layout *layout = mem->layout;
    uint64_t run_ns = task_copy_ns(copy, layout->updated + 2);
    bool has_switched = change->sleeps || change->preemptions;
    if (slot->base_prio != (int)copy->words[layout->prio + 2] ||
        !is_same_name(slot->name, &copy->words[layout->name])) {
        note_description(mem, slot, copy);
        describe(mem, slot, copy, mem->poller->now_ns);
    }

    change->prio = (int)copy->words[layout->prio];
    change->state = state_of(mem, slot, copy, change);
    if (!has_switched && change->state == slot->thread.state && change->prio == slot->prio)
        return;
    change->tid = slot->thread.files.tid;
    change->pid = slot->thread.files.pid;
    change->is_kernel = slot->is_kernel;

    change->run_ns = run_ns > slot->run_ns ? run_ns - slot->run_ns : 0;
    bool was_real_time = change->prio < PRIO_FIRST_NICE || slot->prio < PRIO_FIRST_NICE;
    change->is_boosted = was_real_time && slot->base_prio >= PRIO_FIRST_NICE;
    if (layout->picked_run && !was_real_time && change->sleeps + change->preemptions > 1)
        change->last_stint_ns = run_ns - task_copy_ns(copy, layout->picked_run);
    *add_change(mem, slot) = *change;
    slot->run_ns = run_ns;
    slot->prio = change->prio;
    slot->active_ns = mem->poller->now_ns;
    bool is_busy =
        change->state == STATE_READY ||
        (change->state != STATE_DEAD && slot->slept_ns + BUSY_WITHIN_NS > slot->active_ns);
    task_slot_move(mem, slot, is_busy ? &mem->busy : &mem->quiet);
    slot->slept_ns = change->sleeps ? slot->active_ns : slot->slept_ns;
    if (change->sleeps || change->state != slot->thread.state)
        set_state(mem, slot, change->state);
}

static void follow_lists(struct mem_poller *mem, struct task_slot *slot,
                         const struct task_copy *copy)
{
    const struct kernel_layout *layout = mem->layout;

    slot->thread_before = copy->words[layout->threads + 1];
    /* Before Linux 2.6.35 the idle task's list of threads is two null pointers. */
    if (slot != mem->idle) {
        if (is_released(layout, copy))
            return;
        /* The first thread leads to the newest, and so does the one that was the newest before. */
        for (uint32_t link = layout->threads; link <= layout->threads + 1; link++)
            if (copy->words[link] - 4 * layout->threads != slot->address)
                expect_task(mem, copy->words[link] - 4 * layout->threads);
    }
    /* Only a process's first thread is on the list of processes. */
    if (slot->thread.files.tid == slot->thread.files.pid)
        expect_task(mem, copy->words[layout->processes + 1] - 4 * layout->processes);
}

/* The poll after which the task's new switches lie. Every interval before `explained_ns` and after
 * `puzzled_ns` is explained without them, unless some were written off too soon. */
static uint64_t since_of(const struct mem_poller *mem, const struct task_slot *slot,
                         uint64_t updated_ns)
{
    const struct poller *poller = mem->poller;
    uint64_t since_ns = slot->read_ns > mem->explained_ns ? slot->read_ns : mem->explained_ns;
    if (slot == mem->idle || slot == mem->own)
        return poller->last_ns;
    if (since_ns < mem->puzzled_ns)
        return since_ns;
    bool is_old =
        updated_ns && updated_ns < mem->former_arrived_ns && !poller->abilities.coarse_accounting;
    return is_old && slot->read_ns < poller->last_ns ? slot->read_ns : poller->last_ns;
}

static void take_counts(struct mem_poller *mem, struct task_slot *slot,
                        const struct task_copy *copy)
{
    const struct kernel_layout *layout = mem->layout;
    struct task_change change = {.sleeps = copy->words[layout->sleeps] - slot->sleeps,
                                 .preemptions =
                                     copy->words[layout->sleeps + 1] - slot->preemptions};
    slot->sleeps += change.sleeps;
    slot->preemptions += change.preemptions;

    int32_t switches = (int32_t)(change.sleeps + change.preemptions);
    change.updated_ns = switches ? task_copy_ns(copy, layout->updated) : 0;
    change.since_ns = since_of(mem, slot, change.updated_ns);
    mem->unexplained -= switches;
    mem->newly_unexplained -= change.since_ns == mem->poller->last_ns ? switches : 0;
    /* Old switches that had been written off explain nothing of this interval. */
    if (mem->unexplained < mem->newly_unexplained && slot->read_ns < mem->explained_ns &&
        change.since_ns < mem->explained_ns)
        mem->unexplained = mem->newly_unexplained;
    if (slot == mem->idle) {
        mem->idle_stints = change.sleeps + change.preemptions;

    } else if (slot->thread.state != STATE_DEAD && slot->thread.files.tid != mem->poller->own_tid) {
        note_change(mem, slot, copy, &change);
    }
}

static void read_slot(struct mem_poller *mem, struct task_slot *slot, unsigned depth)
{
    const struct kernel_layout *layout = mem->layout;
    struct task_copy room;
    if (slot->read_poll == mem->poller->number)
        return;
    slot->read_poll = mem->poller->number;
    mem->spent_ns += mem->read_cost_ns;
    if (slot->is_listed)
        task_slot_move(mem, slot, &mem->quiet);
    const struct task_copy *copy =
        task_slot_look(mem, slot, &room, 0, layout->name + TASK_NAME_BYTES / 4);
    if (copy && (copy->words[layout->tid] == (uint32_t)slot->thread.files.tid ||
                 change_tenant(mem, slot, copy, depth))) {
        take_counts(mem, slot, copy);
        follow_lists(mem, slot, copy);
    }
    slot->is_listed = false;
    slot->read_ns = mem->poller->now_ns;
}

void task_slot_read(struct mem_poller *mem, struct task_slot *slot)
{
    read_slot(mem, slot, 0);
}

/* A task that takes the slot over, or joins its process, changes these words too. */
static inline __attribute__((always_inline)) bool is_unchanged(const struct kernel_layout *layout,
                                                               const struct task_slot *slot,
                                                               const struct task_copy *part,
                                                               bool for_wakeups)
{
    if (for_wakeups)
        return part->words[layout->state] || slot->thread.state == STATE_READY ||
               slot->thread.state == STATE_DEAD;
    return part->words[layout->sleeps] == slot->sleeps &&
           part->words[layout->sleeps + 1] == slot->preemptions &&
           part->words[layout->threads + 1] == slot->thread_before;
}

void task_slot_probe(struct mem_poller *mem, struct task_slot *slot, bool for_wakeups)
{
    const struct kernel_layout *layout = mem->layout;
    bool may_wake = slot->thread.state != STATE_READY && slot->thread.state != STATE_DEAD &&
                    slot != mem->idle && slot != mem->own;
    if (slot->read_poll == mem->poller->number || (for_wakeups && !may_wake))
        return;
    /* Two tasks that come and go in one slot can end with the same counts. */
    const struct task_copy *part =
        slot->thread.state == STATE_DEAD ? NULL
        : for_wakeups
            ? task_slot_look(mem, slot, &mem->room, layout->state, layout->state + 1)
            : task_slot_look(mem, slot, &mem->room, layout->threads + 1, layout->sleeps + 2);
    mem->spent_ns += mem->probe_cost_ns;
    if (!part || !is_unchanged(layout, slot, part, for_wakeups))
        task_slot_read(mem, slot);
    else if (!for_wakeups)
        slot->read_ns = mem->poller->now_ns;
}

struct task_slot *task_slots_skip_unchanged(struct mem_poller *mem, struct task_slot *slot,
                                            bool for_wakeups)
{
    const struct kernel_layout *layout = mem->layout;
    uint64_t now_ns = mem->poller->now_ns;
    unsigned count = 0;
    for (; slot->view && count < MOST_SKIPPED && slot->thread.state != STATE_DEAD &&
           is_unchanged(layout, slot, slot->view, for_wakeups);
         slot = slot->later, count++)
        if (VIEWS_ARE_CURRENT && !for_wakeups)
            slot->read_ns = now_ns;
    mem->spent_ns += count * SKIP_COST_NS;
    return slot;
}

void task_slot_presume(struct mem_poller *mem, struct task_slot *slot, uint64_t run_ns)
{
    slot->preemptions++;
    slot->run_ns += run_ns;
    slot->active_ns = mem->poller->now_ns;
    mem->unexplained--;
    mem->newly_unexplained--;
    if (slot == mem->idle) {
        mem->idle_stints = 1;
        return;
    }
    struct task_change *change = add_change(mem, slot);
    change->preemptions = 1;
    change->run_ns = run_ns;
    change->updated_ns = mem->arrived_ns;
    change->since_ns = mem->poller->last_ns;
}

void task_slots_begin(struct mem_poller *mem)
{
    struct task_slot *rings[] = {&mem->unread, &mem->busy, &mem->quiet};
    for (size_t i = 0; i < COUNT_OF(rings); i++)
        rings[i]->earlier = rings[i]->later = rings[i];
    mem->idle = expect_task(mem, mem->layout->idle_task);
    mem->idle->thread.files.tid = TID_IDLE;
    mem->idle->thread.state = STATE_SLEEPING;
    /* A task that ends meanwhile breaks the chain, so all are read once more. */
    for (int round = 0; round < 2 || (!mem->own && round < 10); round++) {
        mem->poller->number++;
        while (mem->quiet.later != &mem->quiet)
            task_slot_move(mem, mem->quiet.later, &mem->unread);
        for (struct task_slot *slot; (slot = mem->unread.later) != &mem->unread;) {
            task_slot_move(mem, slot, &mem->quiet);
            task_slot_read(mem, slot);
        }
        mem->own = idmap_get(&mem->living, (uint32_t)mem->poller->own_tid);
    }
    if (!mem->own)
        _exit(1);
}
