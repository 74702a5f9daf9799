/* Feeds the probe from the hooks that ThreadX has for its execution profile kit, which this
 * replaces, and from two of its macros. */
#define TX_SOURCE_CODE /* for the scheduler's variables */
#include "tx_api.h"
#include "tx_thread.h"

#include "stint_probe_port.h"

#if STINT_PROBE_ON

#if !defined(TX_ENABLE_EXECUTION_CHANGE_NOTIFY) || !defined(TX_INCLUDE_USER_DEFINE_FILE)
#error "stint: define TX_ENABLE_EXECUTION_CHANGE_NOTIFY and TX_INCLUDE_USER_DEFINE_FILE"
#endif

#ifndef STINT_THREADX_STACK_BYTES
#define STINT_THREADX_STACK_BYTES 768
#endif
#define POLL_TICKS ((TX_TIMER_TICKS_PER_SECOND + 19) / 20)

#ifdef TX_DISABLE_STACK_FILLING
#define HAS_FILLED_STACKS 0
#else
#define HAS_FILLED_STACKS 1
#endif

static int has_ended(const TX_THREAD *thread)
{
    return thread->tx_thread_state == TX_COMPLETED || thread->tx_thread_state == TX_TERMINATED;
}

/* The kernel also comes here when it has chosen the same thread again. */
static void switch_to(const TX_THREAD *next)
{
    uint32_t lock = stint_port_lock();
    const TX_THREAD *left = stint_probe_running();
    if (next != left)
        stint_probe_switch(next, next ? next->tx_thread_priority : 0,
                           left ? left->tx_thread_priority : 0,
                           !left || left->tx_thread_state == TX_READY);
    stint_port_unlock(lock);
}

void _tx_execution_initialize(void)
{
}

void _tx_execution_thread_enter(void)
{
    switch_to(_tx_thread_current_ptr);
}

/* There is no idle thread: the scheduler itself waits. */
void _tx_execution_thread_exit(void)
{
    if (!_tx_thread_execute_ptr)
        switch_to(NULL);
}

void _tx_execution_isr_enter(void)
{
#if STINT_CPU_CORTEX_M
    uint32_t number = stint_cortex_m_exception();
    if (number == STINT_CORTEX_M_SYSTICK)
        stint_systick_count();
#else
    uint32_t number = 0;
#endif
    stint_probe_irq_enter(number);
}

void _tx_execution_isr_exit(void)
{
    stint_probe_irq_exit();
}

static void describe(const TX_THREAD *thread)
{
    stint_probe_task(thread, thread->tx_thread_name, thread->tx_thread_user_priority);
}

void stint_threadx_created(TX_THREAD *thread)
{
    stint_probe_task_start(thread);
    describe(thread);
}

static unsigned type_of(const TX_MUTEX *mutex)
{
    return mutex->tx_mutex_inherit ? STINT_PROBE_INHERITING_MUTEX : STINT_PROBE_MUTEX;
}

void stint_threadx_changed(TX_THREAD *thread, unsigned state)
{
    const TX_MUTEX *mutex = thread->tx_thread_suspend_control_block;
    const TX_SEMAPHORE *semaphore = thread->tx_thread_suspend_control_block;
    int is_own = thread == stint_probe_running();
    if (state == TX_READY)
        stint_probe_ready(thread, thread->tx_thread_priority, TX_THREAD_GET_SYSTEM_STATE() != 0);
    else if (state == TX_MUTEX_SUSP && is_own)
        stint_probe_wait(mutex, type_of(mutex), mutex->tx_mutex_name, mutex->tx_mutex_owner);
    else if (state == TX_SEMAPHORE_SUSP && is_own)
        stint_probe_wait(semaphore, STINT_PROBE_SEMAPHORE, semaphore->tx_semaphore_name, NULL);
    else if (has_ended(thread))
        stint_probe_task_exit(thread);
}

#if STINT_PROBE_STACK_WORDS
uint32_t stint_port_stack_top(uint32_t sp)
{
    const TX_THREAD *thread = stint_probe_running();
    if (thread && sp - (uint32_t)thread->tx_thread_stack_start < thread->tx_thread_stack_size)
        return (uint32_t)thread->tx_thread_stack_start + thread->tx_thread_stack_size;
    return stint_cpu_handler_stack_top(sp);
}
#endif

int stint_port_describe(unsigned index)
{
    const void *lowest = NULL;
    size_t size = 0;
    uint32_t lock = stint_port_lock();
    unsigned count = _tx_thread_created_count;
    const TX_THREAD *thread = index < count ? _tx_thread_created_ptr : NULL;
    for (unsigned i = 0; thread && i < index; i++)
        thread = thread->tx_thread_created_next;
    if (thread && !has_ended(thread)) {
        describe(thread);
        lowest = thread->tx_thread_stack_start;
        size = thread->tx_thread_stack_size;
    }
    stint_port_unlock(lock);
    if (HAS_FILLED_STACKS && size)
        stint_probe_stack_use(thread, lowest, size, TX_STACK_FILL);
    return thread || stint_cpu_describe(index - count);
}

static void send(ULONG unused)
{
    (void)unused;
    for (;;) {
        stint_probe_poll();
        _tx_thread_sleep(POLL_TICKS);
    }
}

int stint_threadx_start(const struct stint_probe_config *config, unsigned priority)
{
    static uint64_t stack[STINT_THREADX_STACK_BYTES / sizeof(uint64_t)];
    static TX_THREAD sender;
    return stint_probe_start(config) &&
           _tx_thread_create(&sender, "stint", send, 0, stack, sizeof stack, priority, priority,
                             TX_NO_TIME_SLICE, TX_AUTO_START) == TX_SUCCESS;
}

/* Mutexes that are free and byte pools have no hooks, so the linker's --wrap leads the
 * application's calls here. Those are to _txe_..., or with TX_DISABLE_ERROR_CHECKING to _tx_... */
#ifdef STINT_THREADX_WRAPS

#ifdef TX_DISABLE_ERROR_CHECKING
#define REAL(service) __real__tx_##service
#define WRAP(service) __wrap__tx_##service
#else
#define REAL(service) __real__txe_##service
#define WRAP(service) __wrap__txe_##service
#endif

UINT REAL(mutex_get)(TX_MUTEX *mutex, ULONG wait);
UINT REAL(mutex_put)(TX_MUTEX *mutex);
UINT REAL(byte_allocate)(TX_BYTE_POOL *pool, VOID **block, ULONG size, ULONG wait);
UINT REAL(byte_release)(VOID *block);

UINT WRAP(mutex_get)(TX_MUTEX *mutex, ULONG wait)
{
    UINT status = REAL(mutex_get)(mutex, wait);
    if (status == TX_SUCCESS && mutex->tx_mutex_ownership_count == 1) {
        stint_probe_taken_at(mutex, __builtin_return_address(0));
        stint_probe_acquire(mutex, type_of(mutex));
    }
    return status;
}

UINT WRAP(mutex_put)(TX_MUTEX *mutex)
{
    if (mutex && mutex->tx_mutex_owner == _tx_thread_current_ptr &&
        mutex->tx_mutex_ownership_count == 1)
        stint_probe_release(mutex, type_of(mutex));
    return REAL(mutex_put)(mutex);
}

UINT WRAP(byte_allocate)(TX_BYTE_POOL *pool, VOID **block, ULONG size, ULONG wait)
{
    UINT status = REAL(byte_allocate)(pool, block, size, wait);
    if (status == TX_SUCCESS)
        stint_probe_alloc(*block, size);
    return status;
}

UINT WRAP(byte_release)(VOID *block)
{
    stint_probe_free(block);
    return REAL(byte_release)(block);
}

#endif
#endif
