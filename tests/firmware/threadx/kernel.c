/* load.h on ThreadX, on the example's board. */
#include "board.h"
#include "load.h"
#include "stint.h"
#include "tx_api.h"

#ifndef WRITE
#define WRITE board_write
#endif
#define PENDSV_PRIORITY (*(volatile uint8_t *)0xe000ed22)
#define SYSTICK_PRIORITY (*(volatile uint8_t *)0xe000ed23)

const uint32_t kernel_rounds_per_ms = 5200;

struct task {
    TX_THREAD thread;
    uint64_t stack[128];
};

static struct task tasks[8], brief;
static unsigned task_count;
static ULONG runs_of_deleted;
static TX_MUTEX locks[2];
static TX_BYTE_POOL pool;

void _tx_timer_interrupt(void);
void _tx_thread_stack_analyze(TX_THREAD *thread);
void _tx_execution_isr_enter(void);
void _tx_execution_isr_exit(void);

/* Version 6.1 checks stacks without having this. */
__attribute__((weak)) void _tx_thread_stack_error_handler(TX_THREAD *thread)
{
    (void)thread;
    board_reset();
}

static void run_task(ULONG entry)
{
    ((void (*)(void))entry)();
}

static void start(struct task *task, const char *name, int urgency, void (*entry)(void))
{
    tx_thread_create(&task->thread, (char *)name, run_task, (ULONG)entry, task->stack,
                     sizeof task->stack, 20 - urgency, 20 - urgency, TX_NO_TIME_SLICE,
                     TX_AUTO_START);
}

void kernel_spawn(const char *name, int urgency, void (*entry)(void))
{
    start(&tasks[task_count++], name, urgency, entry);
}

void kernel_run_briefly(const char *name, int urgency, void (*entry)(void))
{
    start(&brief, name, urgency, entry);
    runs_of_deleted += brief.thread.tx_thread_run_count;
    tx_thread_delete(&brief.thread);
}

/* ThreadX counts how often each thread was switched to; idle is no thread. */
void kernel_count(void)
{
    UINT posture = tx_interrupt_control(TX_INT_DISABLE);
    ULONG runs = runs_of_deleted;
    TX_THREAD *first = &tasks[0].thread, *thread = first;
    do
        runs += thread->tx_thread_run_count;
    while ((thread = thread->tx_thread_created_next) != first);
    stint_counter("switches to threads", runs);
    tx_interrupt_control(posture);
    _tx_thread_stack_analyze(first);
    stint_counter("stack", (char *)first->tx_thread_stack_end + 1 -
                               (char *)first->tx_thread_stack_highest_ptr);
}

void kernel_sleep_until(uint32_t time_ms)
{
    ULONG now = tx_time_get();
    if (now < time_ms)
        tx_thread_sleep(time_ms - now);
}

void kernel_lock(int inherits)
{
    tx_mutex_get(&locks[inherits], TX_WAIT_FOREVER);
    STAY_ON_STACK();
}

void kernel_unlock(int inherits)
{
    tx_mutex_put(&locks[inherits]);
}

void *kernel_allocate(unsigned size)
{
    void *block = NULL;
    tx_byte_allocate(&pool, &block, size, TX_NO_WAIT);
    return block;
}

void kernel_free(void *block)
{
    tx_byte_release(block);
}

static void arm_sampler(void)
{
    board_arm_timer(stint_probe_jitter(BOARD_HZ / 1000));
}

STINT_PROBE_SAMPLER(Timer1_Handler, arm_sampler)

/* These two are a board's part of ThreadX. */
void SysTick_Handler(void)
{
    _tx_execution_isr_enter();
    _tx_timer_interrupt();
    _tx_execution_isr_exit();
}

void _tx_initialize_low_level(void)
{
    __asm__ volatile("cpsid i");
    board_start_tick(TX_TIMER_TICKS_PER_SECOND);
    SYSTICK_PRIORITY = 0x40;
    PENDSV_PRIORITY = 0xff;
}

void tx_application_define(void *unused)
{
    static uint32_t buffer[STINT_PROBE_WORDS(2048)], heap[2048];
    static const struct stint_probe_config config = {stint_systick_clock,
                                                     BOARD_HZ,
                                                     32,
                                                     1000,
                                                     STINT_PROBE_DEFAULT | STINT_PROBE_HEAP,
                                                     WRITE,
                                                     buffer,
                                                     sizeof buffer};
    (void)unused;
    stint_threadx_start(&config, 20);
    arm_sampler();
    tx_mutex_create(&locks[0], "config_lock", TX_NO_INHERIT);
    tx_mutex_create(&locks[1], "inheriting_lock", TX_INHERIT);
    tx_byte_pool_create(&pool, "heap", heap, sizeof heap);
    load_start();
}

int main(void)
{
    board_start();
    tx_kernel_enter();
    return 1;
}
