/* The firmware probe: records into a ring, and sends it through a function of yours.
 *
 * Define STINT_PROBE for the whole build; without it every call here compiles to nothing. Any
 * call but stint_probe_poll() may come from any task or interrupt. The target has one core and
 * 32-bit addresses. docs/firmware.md is the guide. */
#ifndef STINT_PROBE_H
#define STINT_PROBE_H

#include <stddef.h>
#include <stdint.h>

#if defined(STINT_PROBE) && !defined(STINT_DISABLE)
#define STINT_PROBE_ON 1
#else
#define STINT_PROBE_ON 0
#endif

/* How many words of a stack can be sent: a power of two from 64 to 2048, each of which takes 4
 * bytes of RAM. 0 compiles out stacks, their use and the heap. Define it for the whole build. */
#ifndef STINT_PROBE_STACK_WORDS
#define STINT_PROBE_STACK_WORDS 256
#endif

/* The bytes of a buffer for stint_rtt_write(), from 1024 up. Define it for the whole build. */
#ifndef STINT_PROBE_RTT
#define STINT_PROBE_RTT 0
#endif

/* What to record. Marks, spans and counters (stint.h) always are. */
#define STINT_PROBE_SWITCHES 0x01U
#define STINT_PROBE_WAKEUPS 0x02U
#define STINT_PROBE_IRQS 0x04U
#define STINT_PROBE_SAMPLES 0x08U
#define STINT_PROBE_WAITS 0x10U
#define STINT_PROBE_LOCKS 0x20U /* every lock and unlock of a mutex */
#define STINT_PROBE_HEAP (STINT_PROBE_STACK_WORDS ? 0x40U : 0U) /* every allocation and free */
#define STINT_PROBE_CALLS 0x80U /* of code built with -finstrument-functions */
#define STINT_PROBE_DEFAULT 0x1fU

/* For `static uint32_t buffer[STINT_PROBE_WORDS(256)]`; the count is a power of two, from 32. */
#define STINT_PROBE_FRAME_SIZE 384U
#define STINT_PROBE_WORDS(events) (STINT_PROBE_FRAME_SIZE / 4 + 4 * (events))

/* How a task waits for or holds a lock. */
#define STINT_PROBE_MUTEX 0U
#define STINT_PROBE_INHERITING_MUTEX 1U
#define STINT_PROBE_SEMAPHORE 2U

/* What an interrupt found. `link` and `frame`, the frame pointer, may be 0. On an ARM that has both
 * instruction sets, bit 0 of `pc` is set for Thumb. */
struct stint_probe_registers {
    uint32_t pc, link, sp, frame;
};

struct stint_probe_config {
    /* A counter that rises and wraps, also while the CPU sleeps; called with interrupts off.
     * Something must call the probe at least once in each of its periods: the sampler does, as does
     * stint_probe_tick(). */
    uint32_t (*clock)(void);
    uint32_t clock_hz;
    uint32_t clock_bits; /* 0 means 32 */
    uint32_t sample_hz;  /* the mean rate of stint_probe_sample(); 0 if it is never called */
    uint32_t events;     /* STINT_PROBE_...; 0 means the default */
    /* Sends or drops the bytes, and may block. NULL keeps the latest events in the buffer, for
     * `stint record --gdb --ring`. */
    void (*write)(const uint8_t *bytes, size_t size);
    uint32_t *buffer;
    size_t buffer_size; /* bytes */
};

/* For the headers of ports. */
#define STINT_PORT_INLINE static inline __attribute__((always_inline, no_instrument_function))
#ifdef __cplusplus
#define STINT_PORT_C extern "C"
#define STINT_PORT_C_VARIABLE extern "C"
#else
#define STINT_PORT_C
#define STINT_PORT_C_VARIABLE extern
#endif

#if defined(__ARM_ARCH_6M__) || defined(__ARM_ARCH_7M__) || defined(__ARM_ARCH_7EM__) || \
    (defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M')
#define STINT_CPU_CORTEX_M 1
#else
#define STINT_CPU_CORTEX_M 0
#endif

/* Uses its arguments as far as warnings go, but neither evaluates them nor needs them linked. */
#define STINT_PROBE_NOTHING(used) ((void)sizeof(used))

#if STINT_PROBE_ON

#ifdef __cplusplus
extern "C" {
#endif

/* Starts recording; call it once. The configuration is copied. Returns 0 if it has no clock or too
 * small a buffer. */
int stint_probe_start(const struct stint_probe_config *config);

/* Sends what has been recorded, and once a second the settings and names. Call it every 50 ms or
 * so, from one task or from the main loop. */
void stint_probe_poll(void);

/* Makes the next poll send the settings and names, as when a host has just connected. */
void stint_probe_announce(void);

/* Only reads the clock, so that no wrap is missed. */
void stint_probe_tick(void);

/* The running code was interrupted at `pc`. `link` is its link register, or 0. */
void stint_probe_sample(uint32_t pc, uint32_t link);

#if STINT_PROBE_STACK_WORDS
/* The same, with the stack. */
void stint_probe_sample_stack(const struct stint_probe_registers *registers);

/* For an allocator, while it holds its lock; or else after it allocates and before it frees. NULL
 * is ignored. */
void stint_probe_alloc(const void *block, size_t size);
void stint_probe_free(const void *block);
#endif

#if STINT_PROBE_RTT
/* A write function for a debug probe that reads RAM while the CPU runs. It never blocks. */
void stint_rtt_write(const uint8_t *bytes, size_t size);

/* Makes that use a free channel of the application's RTT control block, such as &_SEGGER_RTT,
 * instead of a block of its own. Call it once the block is set up, and before the first poll.
 * Returns the channel's number, or -1 if none is free. */
int stint_rtt_share(void *control_block);
#endif

/* A random number from mean / 2 to 3 * mean / 2. Reloading the sampling timer with it keeps the
 * samples out of step with periodic work. */
uint32_t stint_probe_jitter(uint32_t mean);

/* Bracket an interrupt's handler. They may nest 32 deep. */
void stint_probe_irq_enter(uint32_t number);
void stint_probe_irq_exit(void);

/* The rest is for ports. A task is any address that is its own; NULL is idle. Priorities are from
 * 0 to 255. */
void stint_probe_switch(const void *next, unsigned next_priority, unsigned previous_priority,
                        int previous_is_ready);
/* The `next` of the last switch. */
const void *stint_probe_running(void);
void stint_probe_ready(const void *task, unsigned priority, int from_interrupt);
void stint_probe_task_start(const void *task);
void stint_probe_task_exit(const void *task);
/* Copies up to 31 bytes of the name, which may be NULL. */
void stint_probe_task(const void *task, const char *name, unsigned priority);
/* Time in this task counts as idle. */
void stint_probe_idle_task(const void *task);
/* Names an interrupt after its handler. */
void stint_probe_irq_handler(uint32_t number, uint32_t handler);
/* The running task is about to block on a lock. `name` and `holder` may be NULL. */
void stint_probe_wait(const void *lock, unsigned type, const char *name, const void *holder);
/* For a binary semaphore, these let the host see whether it serves as a lock, and who holds it. */
void stint_probe_acquire(const void *lock, unsigned type);
void stint_probe_release(const void *lock, unsigned type);

#if STINT_PROBE_STACK_WORDS
/* The running task has taken the lock, in the call that returns to `site`. That is only remembered,
 * until stint_probe_release(), and sent if another task comes to wait. */
void stint_probe_taken_at(const void *lock, const void *site);

/* Measures how much of a task's stack no longer holds the word that it was filled with. It takes a
 * while, and needs no lock. */
void stint_probe_stack_use(const void *task, const void *lowest, size_t size, uint32_t fill);

/* A port may define this: where the stack that `sp` points into ends, or 0 if that is not known.
 * All from `sp` up to there is read, with interrupts off. */
uint32_t stint_port_stack_top(uint32_t sp);
#endif

/* The port defines this. It describes task or interrupt number `index` of its own counting, if
 * there is one, and returns 0 when no more follow. */
int stint_port_describe(unsigned index);

#ifdef __cplusplus
}
#endif

#else

#define stint_probe_start(config) (STINT_PROBE_NOTHING(config), stint_probe_absent())
#define stint_probe_poll() ((void)0)
#define stint_probe_announce() ((void)0)
#define stint_probe_tick() ((void)0)
#define stint_probe_sample(pc, link) STINT_PROBE_NOTHING((pc) + (link))
#define stint_probe_jitter(mean) (mean)
#define stint_probe_irq_enter(number) STINT_PROBE_NOTHING(number)
#define stint_probe_irq_exit() ((void)0)
#define stint_rtt_write NULL
#define stint_rtt_share(control_block) (STINT_PROBE_NOTHING(control_block), stint_probe_absent())

static inline __attribute__((always_inline)) int stint_probe_absent(void)
{
    return 0;
}

#endif

#if !STINT_PROBE_ON || !STINT_PROBE_STACK_WORDS
#define stint_probe_sample_stack(registers) stint_probe_sample((registers)->pc, (registers)->link)
#define stint_probe_alloc(block, size) (STINT_PROBE_NOTHING(block), STINT_PROBE_NOTHING(size))
#define stint_probe_free(block) STINT_PROBE_NOTHING(block)
#define stint_probe_taken_at(lock, site) STINT_PROBE_NOTHING(lock)
#define stint_probe_stack_use(task, lowest, size, fill) \
    (STINT_PROBE_NOTHING(lowest), STINT_PROBE_NOTHING(size))
#endif

#endif
