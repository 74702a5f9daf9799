/* What the BPF programs write and the bpf source reads.
 *
 * Each CPU has two rings of fixed slots in mapped arrays. Programs that run with interrupts off own
 * the first and take a slot with a plain increment; the rest share the second, atomically. A writer
 * never waits or checks for room: the reader sees from the head how much it missed. */
#ifndef STINT_RECORDER_SWITCHES_BPF_SLOTS_H
#define STINT_RECORDER_SWITCHES_BPF_SLOTS_H

#include <linux/types.h>

enum lane {
    LANE_QUIET, /* interrupts are off */
    LANE_SHARED,
    LANES,
};

enum slot_type {
    SLOT_SWITCH,
    SLOT_WAKEUP,
    SLOT_IRQ_ENTER,
    SLOT_IRQ_EXIT,
    SLOT_RUNNING,
};

/* IRQ_TIMERS, for the programs, which cannot include the table of kinds. */
#define SLOT_TIMER_IRQ 0x2ffff

struct event_slot {
    __u64 time_ns;
    __u32 lap_mark; /* the slot's position plus one, written last */
    __s32 tid;
    __s32 other; /* the next or woken thread, or the interrupt */
    __u32 state; /* a leaving thread's bits, 0 if it was preempted; or how late a timer is */
    __s16 prio, other_prio, base_prio;
    __u8 type;
    __u8 policy : 7, iowait : 1;
};

struct head {
    __u64 position;
    __u64 padding[7]; /* a cache line each */
};

/* Threads' starts, names and exits are rare, and go through the kernel's own ring buffer. */
enum life_type {
    LIFE_START,
    LIFE_RENAME,
    LIFE_EXIT,
};

struct life {
    __u64 time_ns;
    __u32 type;
    __s32 tid, pid, parent_tid;
    char name[16];
};

/* Set before loading, so that the verifier drops the branches that they rule out. */
struct bpf_settings {
    __u32 slots;         /* in each ring; a power of two */
    __u32 pid_namespace; /* the recorder's inode number, or 0 in the first namespace */
};

#endif
