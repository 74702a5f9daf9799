/* Polling the kernel's memory, on one CPU.
 *
 * The run queue counts every switch, and each task counts its own. So a glance (glance.c) reads
 * tasks, the latest to run first, only until the two agree; and then it is certain that no other
 * has run. Reading a task (tasks.c) also shows births, names and deaths. */
#ifndef STINT_RECORDER_SWITCHES_POLL_MEM_MEM_POLLER_H
#define STINT_RECORDER_SWITCHES_POLL_MEM_MEM_POLLER_H

#include "recorder/switches/poll/mem/kernel_layout.h"
#include "recorder/switches/poll/poller.h"

/* A glance stops reading before it has found so many. */
#define MOST_CHANGES 96
/* The poller's own switch follows that of the task which it interrupts by less than this. */
#define SAME_SWITCH_NS (3 * NS_PER_US)

/* A thread that sleeps twice within this time counts as busy, until it has slept for as long. */
#define BUSY_WITHIN_NS (256 * NS_PER_MS)

/* A place in the kernel's memory that holds a task, or lately did. */
struct task_slot {
    struct task_slot *earlier, *later; /* in one of the poller's three rings */
    uint32_t address;
    const struct task_copy *view; /* the task itself, where it can be mapped */
    struct watched_thread thread; /* its state is STATE_DEAD if the slot holds no living thread */
    bool is_listed;               /* one of the kernel's lists led here, and it is yet to be read */
    bool is_kernel;
    int prio, base_prio;
    uint32_t name[TASK_NAME_BYTES / 4];
    uint32_t sleeps, preemptions;
    uint32_t thread_before; /* the pointer in its list of threads */
    uint64_t run_ns;
    unsigned read_poll, changed_poll;
    uint64_t read_ns, active_ns;
    uint64_t slept_ns; /* when it was last found to have gone to sleep */
};

/* What has changed in a task since it was last read. */
struct task_change {
    int32_t tid, pid;
    int prio;
    uint8_t state;
    bool is_kernel;
    bool is_boosted; /* an ordinary thread that had inherited a real-time priority, at either end */
    uint32_t sleeps, preemptions;
    uint64_t run_ns, last_stint_ns;
    uint64_t updated_ns; /* on the scheduler's clock; 0 if the kernel has forgotten */
    uint32_t error_ns;   /* of that */
    uint64_t since_ns;
};

struct mem_poller {
    struct poller *poller;
    const struct kernel_layout *layout;
    struct idmap slots;  /* by address */
    struct idmap living; /* by tid */
    /* Slots that a list has led to; threads that are runnable or often run; and all the rest. In
     * each ring the head's `later` is the one that was last of interest. */
    struct task_slot unread, busy, quiet;
    struct task_slot *own, *idle;
    unsigned ready_count;

    /* What the glance in progress has found. */
    unsigned change_count;
    uint32_t spent_ns; /* on reading tasks, by estimate */
    uint32_t idle_stints;
    int32_t newly_unexplained; /* switches of this interval, less those known to lie in it */
    uint64_t arrived_ns;       /* when the scheduler's clock says that the poller got the CPU */
    uint64_t own_run_ns;
    uint64_t former_arrived_ns; /* at the poll before */
    struct task_copy room;
    struct task_change changes[MOST_CHANGES];

    /* The search for the tasks that made the switches which no task has yet owned to. */
    uint32_t switch_count;
    int32_t unexplained, least_unexplained; /* now; and since this round of all tasks began */
    uint64_t explained_ns;                  /* the last poll at which there were none */
    uint64_t puzzled_ns;                    /* the last poll that added to them */
    unsigned was_runnable, unfound_ready;   /* at the last poll: in all, and of those not found */
    struct task_slot *next_quiet;           /* NULL unless a round is under way */
    struct task_slot *next_probed;
    int32_t spare_ns; /* that it may spend */
    uint32_t read_cost_ns, probe_cost_ns;
    const uint32_t *run_queue; /* its counts themselves, where they can be mapped */

    uint64_t clock_offset_ns;   /* from the scheduler's clock to CLOCK_MONOTONIC */
    uint64_t lead_ns;           /* from getting the CPU to the first reading of the clock */
    uint64_t latency_ns;        /* that the kernel counted to the poller before it had the CPU */
    uint32_t worst_latency_ns;  /* of late, which other preemptions may have had too */
    uint32_t sampler_unseen_ns; /* of each of the sampler's stints, by its own clock */
};

/* The words of a task from `first` to before `end`: in the task itself, or else read into `room`.
 * NULL if they are not RAM. */
static inline const struct task_copy *task_slot_look(const struct mem_poller *mem,
                                                     const struct task_slot *slot,
                                                     struct task_copy *room, uint32_t first,
                                                     uint32_t end)
{
    if (VIEWS_ARE_CURRENT && slot->view)
        return slot->view;
    return kernel_memory_read(&mem->layout->memory, slot->address + 4 * first, &room->words[first],
                              4 * (size_t)(end - first))
               ? room
               : NULL;
}

/* Finds all tasks, and reports those that the recorder has not listed as new. */
void task_slots_begin(struct mem_poller *mem);
/* Reads a slot, unless this glance already has, and moves it to the ring where it belongs. */
void task_slot_read(struct mem_poller *mem, struct task_slot *slot);
/* The same, but only if a smaller and quicker reading shows that it has run or has new threads, or
 * with `for_wakeups`, that it wants to run. */
void task_slot_probe(struct mem_poller *mem, struct task_slot *slot, bool for_wakeups);
/* Returns the first slot of the ring, from `slot` on, that a view does not show to be unchanged. */
struct task_slot *task_slots_skip_unchanged(struct mem_poller *mem, struct task_slot *slot,
                                            bool for_wakeups);
/* Takes it as read that the thread, or the idle task, ran for `run_ns` until this poll. */
void task_slot_presume(struct mem_poller *mem, struct task_slot *slot, uint64_t run_ns);
void task_slot_move(struct mem_poller *mem, struct task_slot *slot, struct task_slot *ring);
void task_slot_free(struct mem_poller *mem, struct task_slot *slot);
/* Adds a change for each runnable thread that has none in this glance, saying only that. */
void task_slots_restate_ready(struct mem_poller *mem);

#endif
