/* The programs that run in the kernel. Offsets into its structures are filled in from its BTF. */
#include "recorder/switches/bpf/slots.h"

#include <linux/bpf.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#define KERNEL_TYPE __attribute__((preserve_access_index))
#define IRQ_SOFT 0x10000
#define CLOCK_MONOTONIC 1
#define MOST_NAMESPACE_LEVELS 8

struct ns_common {
    unsigned inum;
} KERNEL_TYPE;

struct pid_namespace {
    struct ns_common ns;
} KERNEL_TYPE;

struct upid {
    int nr;
    struct pid_namespace *ns;
} KERNEL_TYPE;

struct pid {
    unsigned level;
    struct upid numbers[1];
} KERNEL_TYPE;

struct task_struct {
    unsigned __state; /* NOLINT(bugprone-reserved-identifier) */
    int pid, tgid, prio, normal_prio;
    unsigned policy;
    unsigned in_iowait : 1;
    struct pid *thread_pid;
    struct task_struct *group_leader;
} KERNEL_TYPE;

struct hrtimer_clock_base {
    int clockid;
} KERNEL_TYPE;

struct hrtimer {
    __s64 _softexpires;
    struct hrtimer_clock_base *base;
} KERNEL_TYPE;

struct task_struct___before_5_14 {
    long state;
} KERNEL_TYPE;

/* The kernel lets only programs under a GPL-compatible licence read its structures. */
char licence[] SEC("license") = "Dual MIT/GPL";

const volatile struct bpf_settings settings;

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __type(key, __u32);
    __type(value, struct event_slot);
} slots SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __type(key, __u32);
    __type(value, struct head);
} heads SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1 << 20);
} lives SEC(".maps");

/* The number that the recorder's own namespace has for a thread; -1 if it has none. */
static __noinline int number_in_namespace(struct task_struct *task)
{
    struct pid *pid = BPF_CORE_READ(task, thread_pid);
    unsigned levels = BPF_CORE_READ(pid, level);
    const char *number = (char *)pid + bpf_core_field_offset(struct pid, numbers);
    if (BPF_CORE_READ(task, pid) == 0)
        return 0;
    for (unsigned level = 0; level < MOST_NAMESPACE_LEVELS && level <= levels; level++) {
        const struct upid *upid = (const struct upid *)number;
        if (BPF_CORE_READ(upid, ns, ns.inum) == settings.pid_namespace)
            return BPF_CORE_READ(upid, nr);
        number += bpf_core_type_size(struct upid);
    }
    return -1;
}

static __always_inline int tid_of(struct task_struct *task)
{
    return settings.pid_namespace ? number_in_namespace(task) : task->pid;
}

static __always_inline int current_tid(void)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return settings.pid_namespace
               ? number_in_namespace((struct task_struct *)bpf_get_current_task())
               : (int)bpf_get_current_pid_tgid();
}

static __always_inline struct event_slot *begin(enum lane lane, enum slot_type type, __u32 *mark)
{
    __u32 ring = bpf_get_smp_processor_id() * LANES + lane;
    struct head *head = bpf_map_lookup_elem(&heads, &ring);
    if (!head)
        return 0;
    __u64 position =
        lane == LANE_QUIET ? head->position++ : __sync_fetch_and_add(&head->position, 1);
    __u32 index = ring * settings.slots + (position & (settings.slots - 1));
    struct event_slot *slot = bpf_map_lookup_elem(&slots, &index);
    if (slot) {
        slot->time_ns = bpf_ktime_get_ns();
        slot->type = type;
    }
    *mark = position + 1;
    return slot;
}

static __always_inline int commit(struct event_slot *slot, __u32 mark)
{
    asm volatile("" ::: "memory");
    slot->lap_mark = mark;
    return 0;
}

SEC("tp_btf/sched_switch")
int on_switch(__u64 *arguments)
{
    struct task_struct *prev = (void *)arguments[1];
    struct task_struct *next = (void *)arguments[2];
    __u32 mark;
    struct event_slot *slot = begin(LANE_QUIET, SLOT_SWITCH, &mark);
    if (!slot)
        return 0;
    if ((__u8)arguments[0])
        slot->state = 0;
    else if (bpf_core_field_exists(prev->__state))
        slot->state = prev->__state;
    else
        slot->state = ((struct task_struct___before_5_14 *)prev)->state;
    slot->tid = tid_of(prev);
    slot->other = tid_of(next);
    slot->prio = (__s16)prev->prio;
    slot->other_prio = (__s16)next->prio;
    slot->base_prio = (__s16)prev->normal_prio;
    slot->policy = prev->policy;
    /* NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign): the loader fixes the size */
    slot->iowait = BPF_CORE_READ_BITFIELD(prev, in_iowait);
    return commit(slot, mark);
}

/* Both tracepoints fire under the woken thread's pi_lock, with interrupts off. */
static __always_inline int wakeup(struct task_struct *woken)
{
    __u32 mark;
    struct event_slot *slot = begin(LANE_QUIET, SLOT_WAKEUP, &mark);
    if (!slot)
        return 0;
    slot->tid = current_tid();
    slot->other = tid_of(woken);
    slot->other_prio = (__s16)woken->prio;
    return commit(slot, mark);
}

SEC("tp_btf/sched_waking")
int on_waking(__u64 *arguments)
{
    return wakeup((void *)arguments[0]);
}

SEC("tp_btf/sched_wakeup_new")
int on_wakeup_new(__u64 *arguments)
{
    return wakeup((void *)arguments[0]);
}

static __always_inline int plain(enum lane lane, enum slot_type type, int other)
{
    __u32 mark;
    struct event_slot *slot = begin(lane, type, &mark);
    if (!slot)
        return 0;
    slot->tid = current_tid();
    slot->other = other;
    return commit(slot, mark);
}

SEC("tp_btf/irq_handler_entry")
int on_irq_enter(__u64 *arguments)
{
    return plain(LANE_QUIET, SLOT_IRQ_ENTER, (int)arguments[0]);
}

SEC("tp_btf/irq_handler_exit")
int on_irq_exit(__u64 *arguments)
{
    return plain(LANE_QUIET, SLOT_IRQ_EXIT, (int)arguments[0]);
}

SEC("tp_btf/softirq_entry")
int on_softirq_enter(__u64 *arguments)
{
    return plain(LANE_SHARED, SLOT_IRQ_ENTER, IRQ_SOFT + (int)arguments[0]);
}

SEC("tp_btf/softirq_exit")
int on_softirq_exit(__u64 *arguments)
{
    return plain(LANE_SHARED, SLOT_IRQ_EXIT, IRQ_SOFT + (int)arguments[0]);
}

/* Timers run from the CPU's own interrupt, which has no handler and so no other tracepoint. */
SEC("tp_btf/hrtimer_expire_entry")
int on_timer_enter(__u64 *arguments)
{
    const struct hrtimer *timer = (void *)arguments[0];
    __u32 mark;
    struct event_slot *slot = begin(LANE_SHARED, SLOT_IRQ_ENTER, &mark);
    if (!slot)
        return 0;
    __u64 late_ns = slot->time_ns - timer->_softexpires;
    slot->tid = current_tid();
    slot->other = SLOT_TIMER_IRQ;
    slot->state = timer->base->clockid == CLOCK_MONOTONIC && late_ns >> 32 == 0 ? late_ns : 0;
    return commit(slot, mark);
}

SEC("tp_btf/hrtimer_expire_exit")
int on_timer_exit(__u64 *arguments)
{
    (void)arguments;
    return plain(LANE_SHARED, SLOT_IRQ_EXIT, SLOT_TIMER_IRQ);
}

/* Run on each CPU by request, to learn who has one that never switches. */
SEC("raw_tp")
int who_is_running(void *context)
{
    (void)context;
    return plain(LANE_SHARED, SLOT_RUNNING, 0);
}

static __always_inline int tell(struct life *life, struct task_struct *task)
{
    life->time_ns = bpf_ktime_get_ns();
    life->tid = tid_of(task);
    life->pid = tid_of(task->group_leader);
    life->parent_tid = current_tid();
    bpf_ringbuf_output(&lives, life, sizeof *life, BPF_RB_NO_WAKEUP);
    return 0;
}

SEC("tp_btf/task_newtask")
int on_start(__u64 *arguments)
{
    struct life life = {.type = LIFE_START};
    return tell(&life, (void *)arguments[0]);
}

SEC("tp_btf/task_rename")
int on_rename(__u64 *arguments)
{
    struct life life = {.type = LIFE_RENAME};
    bpf_probe_read_kernel_str(life.name, sizeof life.name, (void *)arguments[1]);
    return tell(&life, (void *)arguments[0]);
}

SEC("tp_btf/sched_process_exit")
int on_exit(__u64 *arguments)
{
    struct life life = {.type = LIFE_EXIT};
    return tell(&life, (void *)arguments[0]);
}
