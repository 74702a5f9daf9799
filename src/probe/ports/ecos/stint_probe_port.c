/* Feeds the probe from the kernel's instrumentation. The linker's --wrap leads a few of the
 * kernel's calls here, so none of its source changes. */
#include <pkgconf/kernel.h>
#include <pkgconf/stint.h>

#include <cyg/hal/hal_arch.h>
#include <cyg/kernel/instrmnt.h>
#include <cyg/kernel/kapi.h>

#include "probe_state.h"

#ifdef CYGFUN_STINT_STACK_USE
#define HAS_FILLED_STACKS 1
#else
#define HAS_FILLED_STACKS 0
#endif
#define STACK_FILL 0xdeadbeefU

enum {
    THREAD_IS_READY = 0,
    THREAD_HAS_EXITED = 16,
};

/* Only these HALs give INTR RAISE the interrupt's number; others give the CPU's exception. */
#if defined(CYGPKG_HAL_I386) || defined(CYGPKG_HAL_ARM) || defined(CYGPKG_HAL_CORTEXM)
#define RAISE_HAS_VECTOR 1
#else
#define RAISE_HAS_VECTOR 0
#endif

/* Until the tick is counted the clock may be a whole period behind. So where an exception may be
 * the tick, it is noted only once the kernel says that it is. */
#if defined(CYGPKG_HAL_POWERPC) && defined(CYGNUM_HAL_VECTOR_TIMERS)
#define MAY_BE_TICK(exception) ((exception) == CYGNUM_HAL_VECTOR_TIMERS)
#elif defined(CYGPKG_HAL_POWERPC)
#define MAY_BE_TICK(exception) ((exception) == CYGNUM_HAL_VECTOR_DECREMENTER)
#else
#define MAY_BE_TICK(exception) 0
#endif

#ifdef CYGNUM_STINT_SAMPLE_VECTOR
#define SAMPLE_VECTOR CYGNUM_STINT_SAMPLE_VECTOR
#else
#define SAMPLE_VECTOR CYGNUM_HAL_INTERRUPT_RTC
#endif

static uint32_t tick_start; /* the clock at the latest tick */
static uint32_t last_reading;
static uint8_t is_in_tick;
/* A bit for each open interrupt, innermost lowest: set if it has not been noted. */
static uint32_t unnoted_levels;

/* The kernel's own timer, which starts again at each tick. */
uint32_t stint_ecos_clock(void)
{
    cyg_uint32 since_tick;
    HAL_CLOCK_READ(&since_tick);
    uint32_t reading = tick_start + since_tick % CYGNUM_KERNEL_COUNTERS_RTC_PERIOD;
    if ((int32_t)(reading - last_reading) < 0 && is_in_tick)
        tick_start += last_reading - reading; /* some HALs restart the timer in their handler */
    else if ((int32_t)(reading - last_reading) < 0)
        reading += CYGNUM_KERNEL_COUNTERS_RTC_PERIOD; /* the tick is due, but held off */
    if ((int32_t)(reading - last_reading) > 0)
        last_reading = reading;
    return last_reading;
}

static void count_tick(void)
{
    tick_start += CYGNUM_KERNEL_COUNTERS_RTC_PERIOD;
    is_in_tick = 1;
}

static void describe(const cyg_thread *thread, cyg_priority_t priority)
{
    stint_probe_task(thread, thread->name, (unsigned)priority);
}

static void describe_now(const cyg_thread *thread)
{
    describe(thread, cyg_thread_get_priority((cyg_handle_t)thread));
}

/* No event ends a DSR, but DSRs run on the interrupt stack. */
static int is_in_interrupt(void)
{
    const cyg_thread *self = (const cyg_thread *)cyg_thread_self();
    return stint_probe.shared.task && (CYG_ADDRESS)&self - self->stack_base >= self->stack_size;
}

#if STINT_PROBE_STACK_WORDS
/* Where DSRs run, in the HALs that say so. */
extern const char interrupt_stack[] __asm__("cyg_interrupt_stack_base") __attribute__((weak));
extern const char interrupt_stack_top[] __asm__("cyg_interrupt_stack") __attribute__((weak));

static uint32_t top_of(const cyg_thread *thread)
{
    CYG_WORD *top = (CYG_WORD *)(thread->stack_base + thread->stack_size);
#ifdef CYGPKG_HAL_I386
    CYG_WORD *floats = NULL; /* they have 448 bytes there, which need not be looked at */
    HAL_THREAD_INIT_FPU_CONTEXT_SPACE(top, floats);
    (void)floats;
#endif
    return (uint32_t)top;
}

uint32_t stint_port_stack_top(uint32_t sp)
{
    const cyg_thread *self = stint_probe_running();
    if (self && sp - self->stack_base < self->stack_size)
        return top_of(self);
    uint32_t top = probe_address(interrupt_stack_top);
    return sp >= probe_address(interrupt_stack) && sp < top ? top : 0;
}
#endif

static unsigned type_of(const cyg_mutex_t *mutex)
{
#if defined(CYGSEM_KERNEL_SYNCH_MUTEX_PRIORITY_INVERSION_PROTOCOL_DYNAMIC)
    return mutex->protocol == CYG_MUTEX_INHERIT ? STINT_PROBE_INHERITING_MUTEX : STINT_PROBE_MUTEX;
#elif defined(CYGSEM_KERNEL_SYNCH_MUTEX_PRIORITY_INVERSION_PROTOCOL_INHERIT)
    return STINT_PROBE_INHERITING_MUTEX;
#else
    return STINT_PROBE_MUTEX;
#endif
}

static void take_raise(uint32_t vector)
{
#ifdef CYGPKG_HAL_ARM
    if (vector == (uint32_t)CYGNUM_HAL_INTERRUPT_NONE) /* spurious, and never ended */
        return;
#endif
    uint32_t lock = stint_port_lock();
    if (RAISE_HAS_VECTOR && vector == CYGNUM_HAL_INTERRUPT_RTC)
        count_tick();
    unnoted_levels <<= 1;
    if (RAISE_HAS_VECTOR ? vector == SAMPLE_VECTOR && vector != CYGNUM_HAL_INTERRUPT_RTC
                         : MAY_BE_TICK(vector))
        unnoted_levels |= 1;
    else
        stint_probe_irq_enter(vector);
    stint_port_unlock(lock);
}

static void take_tick(void)
{
    uint32_t lock = stint_port_lock();
    count_tick();
    if (unnoted_levels & 1)
        stint_probe_irq_enter(CYGNUM_HAL_INTERRUPT_RTC);
    unnoted_levels &= ~1U;
    stint_port_unlock(lock);
}

static void take_thread_event(cyg_uint32 type, const cyg_thread *thread, CYG_ADDRWORD argument)
{
    const cyg_thread *next = (const cyg_thread *)argument;
    switch (type) {
    case CYGINST_EVENT(THREAD, SWITCH):
        if (thread->state & THREAD_HAS_EXITED)
            stint_probe_task_exit(thread);
        stint_probe_switch(next, next->priority, thread->priority,
                           thread->state == THREAD_IS_READY);
        break;
    case CYGINST_EVENT(THREAD, CREATE): /* too early for its name */
        stint_probe_task_start(thread);
        break;
    case CYGINST_EVENT(THREAD, ENTER):
        if (!stint_probe.shared.task) /* the scheduler's first choice is no switch */
            stint_probe_switch(thread, thread->priority, 0, 1);
        describe_now(thread);
        break;
    case CYGINST_EVENT(THREAD, PRIORITY):
        describe(thread, (cyg_priority_t)argument);
        break;
    default:
        break;
    }
}

void __wrap_cyg_instrument(cyg_uint32 type, CYG_ADDRWORD first, CYG_ADDRWORD second)
{
    const cyg_mutex_t *mutex = (const cyg_mutex_t *)first;
    switch (type) {
    case CYGINST_EVENT(INTR, RAISE):
        take_raise(first);
        break;
    case CYGINST_EVENT(CLOCK, ISR):
        if (!RAISE_HAS_VECTOR)
            take_tick();
        break;
    case CYGINST_EVENT(MLQ, ADD):
    case CYGINST_EVENT(BITMAP, ADD):
        stint_probe_ready((const void *)first, second, is_in_interrupt());
        break;
    case CYGINST_EVENT(MUTEX, WAIT):
        stint_probe_wait(mutex, type_of(mutex), NULL, mutex->owner);
        break;
    case CYGINST_EVENT(MUTEX, TRY):
    case CYGINST_EVENT(MUTEX, LOCKED):
        if (second || type == CYGINST_EVENT(MUTEX, LOCKED))
            stint_probe_acquire(mutex, type_of(mutex));
        break;
    case CYGINST_EVENT(MUTEX, UNLOCK):
        stint_probe_release(mutex, type_of(mutex));
        break;
    case CYGINST_EVENT(CNTSEM, WAIT):
    case CYGINST_EVENT(BINSEM, WAIT):
        stint_probe_wait((const void *)first, STINT_PROBE_SEMAPHORE, NULL, NULL);
        break;
    default:
        take_thread_event(type, (const cyg_thread *)first, second);
    }
}

/* Interrupts are off. */
static void end_interrupt(void)
{
    if (!(unnoted_levels & 1))
        stint_probe_irq_exit();
    unnoted_levels >>= 1;
    if (is_in_tick)
        stint_ecos_clock();
    is_in_tick = 0;
}

#if STINT_CPU_CORTEX_M

void __real_hal_deliver_interrupt(cyg_uint32 vector);

/* The HAL calls interrupt_end() only for DSRs, and without registers. `handler_sp` is where its
 * entry to every interrupt has pushed a spare word and the return code. */
__attribute__((used)) void stint_ecos_deliver(cyg_uint32 vector, const uint32_t *handler_sp,
                                              uint32_t r7)
{
    const uint32_t is_from_thread = 1U << 2;
    const uint32_t *pushed = handler_sp + 2;
    if (handler_sp[1] & is_from_thread)
        __asm__ volatile("mrs %0, psp" : "=r"(pushed));
    __real_hal_deliver_interrupt(vector);
    uint32_t lock = stint_port_lock();
    end_interrupt();
    if (vector == SAMPLE_VECTOR)
        stint_cortex_m_sample(pushed, handler_sp[1], r7);
    stint_port_unlock(lock);
}

__attribute__((naked)) void __wrap_hal_deliver_interrupt(void)
{
    __asm__ volatile("mov r1, sp\n mov r2, r7\n b stint_ecos_deliver");
}

#else

static struct stint_probe_registers registers_of(const HAL_SavedRegisters *saved)
{
#if defined(CYGPKG_HAL_I386)
    return (struct stint_probe_registers){saved->pc, 0, saved->esp, saved->ebp};
#elif defined(CYGPKG_HAL_ARM)
    uint32_t is_thumb = (saved->cpsr & CPSR_THUMB_ENABLE) != 0;
    return (struct stint_probe_registers){saved->pc | is_thumb, saved->lr, saved->sp,
                                          is_thumb ? saved->d[7] : saved->fp};
#elif defined(CYGPKG_HAL_POWERPC)
    return (struct stint_probe_registers){saved->pc, saved->lr, saved->d[1], saved->d[31]};
#else
    return (struct stint_probe_registers){saved->pc, 0, 0, 0};
#endif
}

void __real_interrupt_end(cyg_uint32 result, cyg_interrupt *interrupt, HAL_SavedRegisters *saved);

/* Every handler returns through here, with the registers of what it interrupted. */
void __wrap_interrupt_end(cyg_uint32 result, cyg_interrupt *interrupt, HAL_SavedRegisters *saved)
{
    uint32_t lock = stint_port_lock();
    end_interrupt();
    if (interrupt && saved && interrupt->vector == SAMPLE_VECTOR) {
        const struct stint_probe_registers registers = registers_of(saved);
        stint_probe_sample_stack(&registers);
    }
    stint_port_unlock(lock);
    __real_interrupt_end(result, interrupt, saved);
}

#endif

int stint_port_describe(unsigned index)
{
    cyg_handle_t thread = 0;
    cyg_uint16 id = 0;
    int is_thread;
    cyg_scheduler_lock();
    while ((is_thread = cyg_thread_get_next(&thread, &id)) && index)
        index--;
    const cyg_thread *found = (const cyg_thread *)thread;
    CYG_ADDRESS lowest = 0;
    cyg_uint32 size = 0;
    if (is_thread && !(found->state & THREAD_HAS_EXITED)) {
        describe_now(found);
#ifdef CYGFUN_KERNEL_THREADS_STACK_LIMIT
        lowest = found->stack_limit; /* below it, the thread keeps data of its own */
#else
        lowest = found->stack_base;
#endif
        size = found->stack_base + found->stack_size - lowest;
    }
    cyg_scheduler_unlock();
    if (HAS_FILLED_STACKS && size)
        stint_probe_stack_use(found, (const void *)lowest, size, STACK_FILL);
    if (is_thread || !RAISE_HAS_VECTOR)
        return is_thread;

    cyg_vector_t vector = CYGNUM_HAL_ISR_MIN + index;
    int in_use;
    HAL_INTERRUPT_IN_USE(vector, in_use);
    if (in_use && hal_interrupt_handlers[index])
        stint_probe_irq_handler(vector, hal_interrupt_handlers[index]);
    return vector < CYGNUM_HAL_ISR_MAX;
}
