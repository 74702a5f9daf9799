/* What differs between CPUs when a thread's registers are read through perf events or ptrace. */
#ifndef STINT_RECORDER_CPU_STATE_H
#define STINT_RECORDER_CPU_STATE_H

#include "base/cursor.h"
#include "base/stack_image.h"
#include "recorder/stacks/sampler/system_call.h"

/* The `abi` of this machine's own programs; 0 on a CPU that is not supported. */
uint32_t cpu_native_abi(void);

/* The number of the stack pointer in a `struct thread_stack` of that `abi`. */
unsigned cpu_stack_pointer(uint32_t abi);

/* For `sample_regs_user`. */
uint64_t cpu_perf_register_mask(void);

/* Takes those registers from a sample, setting `abi`, `valid`, `registers` and `address`. */
void cpu_take_perf_registers(struct cursor *body, bool is_64_bit, struct thread_stack *stack);

/* The registers of a thread that ptrace has stopped, in the kernel's layout. */
struct cpu_state {
    int32_t tid;
    bool is_compat; /* a 32-bit program under a 64-bit kernel */
#ifdef __mips__
    uint64_t word[64];
#else
    unsigned long word[64];
#endif
};

bool cpu_state_read(int32_t tid, struct cpu_state *state);
bool cpu_state_write(const struct cpu_state *state);

/* Sets the same fields as cpu_take_perf_registers(). */
void cpu_state_copy(const struct cpu_state *state, struct thread_stack *stack);

/* The call from which the thread is returning. False if it is in none. On MIPS its number may
 * be CALL_NUMBER_LOST. */
bool cpu_state_call(const struct cpu_state *state, struct system_call *call);

/* Whether the result has taken the place of that call's first argument, in all that ptrace shows.
 * /proc still has it, between the two calls of cpu_state_show_call(). */
bool cpu_state_lacks_first_argument(const struct cpu_state *state);
void cpu_state_show_call(const struct cpu_state *state, bool shown);

#if defined(__i386__) || defined(__x86_64__)
#define CPU_STACKS_RETURN_ADDRESSES true
#else
#define CPU_STACKS_RETURN_ADDRESSES false
#endif

/* Whether the kernel decides on restarting a call only after a stop for a signal. */
#if defined(__arm__) || defined(__aarch64__) || defined(__riscv)
#define CPU_RESTARTS_AFTER_STOP false
#else
#define CPU_RESTARTS_AFTER_STOP true
#endif

/* Replaces the result EINTR with the kernel's own code for "again, unless a handler runs". */
void cpu_state_ask_restart(struct cpu_state *state);

/* Whether the return from a signal's handler looks like that from the call which the signal
 * interrupted: on ARM and RISC-V, and on PowerPC before Linux 2.6.36. The signal's frame then lies
 * within so many bytes below the stack. */
#if defined(__arm__) || defined(__powerpc__) || defined(__aarch64__) || defined(__riscv)
#define CPU_HIDES_HANDLER_RETURN true
#else
#define CPU_HIDES_HANDLER_RETURN false
#endif
#define SIGNAL_FRAME_BYTES (sizeof(long) == 8 ? 8192 : 2048)

/* Whether these bytes hold the very same registers, as a signal's frame would. */
bool cpu_state_is_saved_in(const struct cpu_state *state, const uint8_t *bytes, size_t size);

/* Changes the state, which is that after a call, so that `call` is made from the same place. */
void cpu_state_call_again(struct cpu_state *state, const struct system_call *call);

/* The result of a call that succeeded. */
void cpu_state_set_result(struct cpu_state *state, long result);

#endif
