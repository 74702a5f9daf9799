// load.h on eCos.
#include <cyg/hal/hal_arch.h>
#include <cyg/kernel/kapi.h>
#include <cyg/stint/stint_ecos.h>
#include <pkgconf/stint.h>
#include <stdlib.h>
#ifdef CYGDAT_STINT_LINK_TCP
#include <network.h>
#endif

#include "load.h"

// Cyg_Scheduler_Base::thread_switches, which the kernel keeps to itself.
extern volatile cyg_ucount32 kernel_switches __asm__("_ZN18Cyg_Scheduler_Base15thread_switchesE");

// The Cortex-M has 64 KB in all.
#define STACK_BYTES (STINT_CPU_CORTEX_M ? CYGNUM_HAL_STACK_SIZE_MINIMUM + 1024 : 16384)

struct Task {
    cyg_thread thread;
    cyg_handle_t handle;
    uint64_t stack[STACK_BYTES / 8];

    void start(const char *name, int urgency, void (*entry)(void))
    {
        cyg_thread_create(
            20 - urgency, [](cyg_addrword_t entry) { ((void (*)(void))entry)(); },
            (cyg_addrword_t)entry, (char *)name, stack, sizeof stack, &handle, &thread);
        cyg_thread_resume(handle);
    }
};

static Task tasks[8], brief;
static int task_count;
static cyg_mutex_t config_lock, inheriting_lock;

void kernel_spawn(const char *name, int urgency, void (*entry)(void))
{
    tasks[task_count++].start(name, urgency, entry);
}

void kernel_run_briefly(const char *name, int urgency, void (*entry)(void))
{
    brief.start(name, urgency, entry);
    cyg_thread_delete(brief.handle);
}

void kernel_sleep_until(uint32_t time_ms)
{
    cyg_tick_count_t now = cyg_current_time();
    if (now < time_ms / 10)
        cyg_thread_delay(time_ms / 10 - now);
}

void kernel_lock(int inherits)
{
    cyg_mutex_lock(inherits ? &inheriting_lock : &config_lock);
    STAY_ON_STACK();
}

void kernel_unlock(int inherits)
{
    cyg_mutex_unlock(inherits ? &inheriting_lock : &config_lock);
}

void kernel_count(void)
{
    cyg_scheduler_lock();
    stint_counter("switches", kernel_switches);
    cyg_scheduler_unlock();
    stint_counter("stack", cyg_thread_measure_stack_usage(tasks[0].handle));
}

void *kernel_allocate(unsigned size)
{
    return malloc(size);
}

void kernel_free(void *block)
{
    free(block);
}

void board_start_sampler();

extern "C" void cyg_user_start(void)
{
    stint_ecos_start();
    board_start_sampler();
    cyg_mutex_init(&config_lock);
    cyg_mutex_set_protocol(&config_lock, CYG_MUTEX_NONE);
    cyg_mutex_init(&inheriting_lock);
    load_start();
#ifdef CYGDAT_STINT_LINK_TCP
    kernel_spawn("network", 7, init_all_network_interfaces);
#endif
}
