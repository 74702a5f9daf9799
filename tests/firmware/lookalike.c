/* Two loads that take turns, with the variables and types by which debuggers know the threads of
 * ThreadX or, with -DZEPHYR, of Zephyr. A third thread never runs. */
#include "board.h"

#ifdef ZEPHYR

struct k_thread {
    uint32_t before;
    struct _thread_base {
        void *queue[2];
        union {
            struct {
                int8_t prio;
                uint8_t sched_locked;
            };
            uint16_t preempt;
        };
    } base;
#ifndef NAMELESS
    char name[32];
#endif
};

#ifdef NAMELESS
#define THREAD(priority, label) \
    {                           \
        .base.prio = (priority) \
    }
#else
#define THREAD(priority, label)                \
    {                                          \
        .base.prio = (priority), .name = label \
    } /* NOLINT */
#endif

static struct k_thread _k_thread_obj_audio = THREAD(-2, "audio");
static struct k_thread _k_thread_obj_control = THREAD(5, "control");
static struct k_thread _k_thread_obj_radio = THREAD(7, "radio");
static struct k_thread z_idle_threads[2] = {THREAD(15, "idle 00"), THREAD(15, "idle 01")};

static volatile struct z_kernel {
    struct _cpu {
        uint32_t nested;
        char *irq_stack;
        struct k_thread *current, *idle_thread;
    } cpus[2];
} _kernel = {{{.current = &_k_thread_obj_audio}, {.current = &_k_thread_obj_radio}}};

#define CURRENT _kernel.cpus[0].current
#define AUDIO (&_k_thread_obj_audio)
#define CONTROL (&_k_thread_obj_control)
#define IDLE z_idle_threads

#else

/* OpenOCD takes the name, the state and the next from where ThreadX has them. */
struct TX_THREAD_STRUCT {
    uint32_t before[10];
    const char *tx_thread_name;
    uint32_t tx_thread_priority, tx_thread_state, between[21];
    struct TX_THREAD_STRUCT *tx_thread_created_next;
};

static struct TX_THREAD_STRUCT threads[3] = {
    {.tx_thread_name = "audio", 2, .tx_thread_created_next = &threads[1]},
    {.tx_thread_name = "control", 5, .tx_thread_created_next = &threads[2]},
    {.tx_thread_name = "asleep", 9, 4, .tx_thread_created_next = &threads[0]}};

#define KEPT __attribute__((used, section(".data"))) static volatile
KEPT struct TX_THREAD_STRUCT *volatile _tx_thread_current_ptr;
KEPT struct TX_THREAD_STRUCT *volatile _tx_thread_created_ptr = threads;
KEPT uint32_t _tx_thread_created_count = 3, _tx_thread_system_state;

#define CURRENT _tx_thread_current_ptr
#define AUDIO (&threads[0])
#define CONTROL (&threads[1])
#define IDLE NULL

#endif

static volatile uint32_t result;

#define LOAD(name, step)                             \
    static __attribute__((noinline)) void name(void) \
    {                                                \
        for (uint32_t i = 0; i < 5000; i++)          \
            result += (step);                        \
    }

LOAD(filter_block, 1)
LOAD(update_pid, 2)
LOAD(rest, 3)

void SysTick_Handler(void)
{
}

int main(void)
{
    board_start_tick(100);
    for (;;) {
        CURRENT = AUDIO;
        filter_block();
        CURRENT = CONTROL;
        update_pid();
        CURRENT = IDLE;
        rest();
    }
}
