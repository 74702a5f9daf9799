/* Keeps the library within the limits that a program sets on itself.
 *
 * A seccomp filter lists the calls that the program needs, and may kill it for any other. So before
 * one is installed it is run here on each call that the library makes, and those that it would not
 * allow are not made again. The library does without them where it can.
 *
 * A static launcher, or Go, installs its filter out of the library's sight, and the kernel shows
 * only how many there are. In a program that begins under such a one, the library stays idle. In a
 * Go program it keeps to the calls that any filter must allow Go's own runtime. */
#include "preload/internal.h"

#include <elf.h>
#include <linux/filter.h>
#include <sys/prctl.h>

#define PRCTL_SET_SECCOMP 22
#define PRCTL_SET_TSC 26
#define TSC_SIGSEGV 2
#define PRCTL_MODE_STRICT 1
#define SECCOMP_SET_STRICT 0
#define SECCOMP_SET_FILTER 1
#define VERDICT_MASK 0xffff0000U
#define VERDICT_ALLOW 0x7fff0000U
#define VERDICT_LOG 0x7ffc0000U

/* The offsets in what a filter is given, the kernel's struct seccomp_data. */
#define DATA_NUMBER 0
#define DATA_ARCH 4
#define DATA_ARGUMENTS 16
#define DATA_BYTES 64

#define IS_BIG_ENDIAN (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)

/* The kernel's AUDIT_ARCH_ value for this CPU. */
static uint32_t own_arch(void)
{
    return objects_own_header()->e_machine | (sizeof(long) == 8 ? 0x80000000U : 0) |
           (IS_BIG_ENDIAN ? 0 : 0x40000000U);
}

/* False for what is not known beforehand: an argument that varies, or the caller's address. */
static bool load_word(const struct system_form *form, uint32_t offset, uint32_t *word)
{
    if (offset == DATA_NUMBER || offset == DATA_ARCH) {
        *word = offset == DATA_NUMBER ? form->number : own_arch();
        return true;
    }
    if (offset < DATA_ARGUMENTS || offset >= DATA_BYTES)
        return false;
    long argument = form->arguments[(offset - DATA_ARGUMENTS) / 8];
    bool is_high = (offset % 8 == 0) == IS_BIG_ENDIAN;
    *word = (uint32_t)((uint64_t)(unsigned long)argument >> (is_high ? 32 : 0));
    return argument != SYSTEM_VARIES;
}

static bool is_taken(unsigned jump, uint32_t a, uint32_t operand)
{
    return jump == BPF_JEQ   ? a == operand
           : jump == BPF_JGT ? a > operand
           : jump == BPF_JGE ? a >= operand
                             : (a & operand) != 0;
}

/* It knows the instructions that libseccomp and filters written by hand use; any other is a no. */
static bool allows(const struct sock_fprog *filter, const struct system_form *form)
{
    uint32_t a = 0;
    uint32_t kept[BPF_MEMWORDS] = {0};
    for (uint32_t at = 0; at < filter->len; at++) {
        const struct sock_filter step = filter->filter[at];
        switch (step.code) {
        case BPF_LD | BPF_W | BPF_ABS:
            if (!load_word(form, step.k, &a))
                return false;
            break;
        case BPF_LD | BPF_MEM:
            a = kept[step.k % BPF_MEMWORDS];
            break;
        case BPF_ST:
            kept[step.k % BPF_MEMWORDS] = a;
            break;
        case BPF_ALU | BPF_AND | BPF_K:
            a &= step.k;
            break;
        case BPF_JMP | BPF_JA:
            at += step.k < filter->len ? step.k : filter->len;
            break;
        case BPF_JMP | BPF_JEQ | BPF_K:
        case BPF_JMP | BPF_JGT | BPF_K:
        case BPF_JMP | BPF_JGE | BPF_K:
        case BPF_JMP | BPF_JSET | BPF_K:
            at += is_taken(BPF_OP(step.code), a, step.k) ? step.jt : step.jf;
            break;
        case BPF_RET | BPF_K:
            return (step.k & VERDICT_MASK) == VERDICT_ALLOW ||
                   (step.k & VERDICT_MASK) == VERDICT_LOG;
        default:
            return false;
        }
    }
    return false;
}

/* Programs find out whether the kernel has filters by giving it none. */
static uint32_t forbidden_by(const struct sock_fprog *filter)
{
    uint32_t forbidden = 0;
    if (system_is_unreadable(filter) || !filter->len || system_is_unreadable(filter->filter))
        return 0;
    for (unsigned call = 0; call < CALL_COUNT; call++)
        forbidden |= (uint32_t)!allows(filter, &system_forms[call]) << call;
    return forbidden;
}

/* The vDSO makes the system call itself, unless the kernel's clock runs on the CPU's counter. */
static bool leaves_clock(uint32_t forbidden)
{
    return !(forbidden >> CALL_CLOCK & 1) ||
           (preload_process.clock == RAW_CLOCK_CYCLES && !(forbidden >> CALL_COUNTER & 1));
}

bool sandbox_leaves_clock(void)
{
    return leaves_clock(SHARED(system_forbidden));
}

/* Only the calling thread loses the counter, and those that it will create. */
static void give_up_counter(struct preload_thread *thread)
{
    preload_process.clock = RAW_CLOCK_MONOTONIC;
    if (thread && thread->clock != RAW_CLOCK_MONOTONIC) {
        thread->clock = RAW_CLOCK_MONOTONIC;
        pages_turn(thread, 0);
    }
}

/* It holds for every thread, whichever of them the filter is for. Returns what is new. */
static uint32_t forbid(uint32_t forbidden)
{
    struct preload_thread *thread = preload_enter(EVENTS_PRELOADED);
    if (thread && !leaves_clock(forbidden | SHARED(system_forbidden))) {
        pages_tell_of_program(0, PROGRAM_LEFT, ABSENCE_FORBIDDEN, "");
        SHARED(preload_switch.classes) = PRELOAD_STARTED;
    } else if (forbidden >> CALL_COUNTER & 1) {
        give_up_counter(thread);
    }
    if (thread)
        preload_leave(thread);
    return forbidden & ~shared_change_bits(&system_forbidden, 0, forbidden);
}

bool sandbox_knows_filters(void)
{
    char status[AREA_STATUS_SIZE];
    if (!area_address.filter_mark)
        return true;
    long size = system_read_as_loader("/proc/self/status", status, sizeof status - 1);
    status[size > 0 ? size : 0] = '\0';
    const uint32_t mark = area_filter_mark(status);
    if (mark && mark <= area_address.filter_mark)
        return true;
    system_forbidden |= ~(1U << CALL_MAP_PRIVATE | 1U << CALL_MAP_SHARED);
    return false;
}

void sandbox_allow_for_go(void)
{
    const uint32_t of_runtime = 1U << CALL_GETTID | 1U << CALL_GETPID | 1U << CALL_MAP_PRIVATE |
                                1U << CALL_MAP_SHARED | 1U << CALL_MUNMAP | 1U << CALL_NANOSLEEP |
                                1U << CALL_CLOCK | 1U << CALL_FUTEX_WAIT | 1U << CALL_COUNTER;
    /* Patching functions and the checkers cannot do with so little. */
    if (!(preload_process.classes & (EVENTS_CALLS | EVENTS_CHECKS)) && find_anywhere("crosscall2"))
        forbid(~of_runtime);
}

struct sandbox_change sandbox_before_seccomp(long operation, const void *filter)
{
    /* The strict mode leaves next to nothing, and takes the counter away too. */
    if (operation == SECCOMP_SET_STRICT)
        return (struct sandbox_change){forbid((2U << CALL_COUNTER) - 1), false};
    const bool is_filter = operation == SECCOMP_SET_FILTER;
    return (struct sandbox_change){is_filter ? forbid(forbidden_by(filter)) : 0, is_filter};
}

struct sandbox_change sandbox_before_prctl(long option, long value, const void *filter)
{
    if ((int)option == PRCTL_SET_TSC && (int)value == TSC_SIGSEGV)
        return (struct sandbox_change){forbid(1U << CALL_COUNTER), false};
    if ((int)option == PRCTL_SET_SECCOMP)
        return sandbox_before_seccomp((int)value - PRCTL_MODE_STRICT + SECCOMP_SET_STRICT, filter);
    /* A forked child that only takes a name must not look as if it ran another program. */
    if ((int)option == PR_SET_NAME)
        preload_enter_slowly(0);
    return (struct sandbox_change){0, false};
}

void sandbox_settle(struct sandbox_change change, bool has_succeeded)
{
    if (change.adds_filter && has_succeeded && area_address.filter_mark)
        shared_add(&area_address.filter_mark, 1);
    if ((change.newly_forbidden || change.adds_filter) && has_succeeded)
        environment_note_forbidden();
    else if (change.newly_forbidden)
        shared_change_bits(&system_forbidden, change.newly_forbidden, 0);
}

PRELOAD_EXPORT int own_prctl(long option, long a, long b, long c, long d) __asm__("prctl");

int own_prctl(long option, long a, long b, long c, long d)
{
    struct sandbox_change change = sandbox_before_prctl(option, a, (const void *)b);
    int result = PRELOAD_REAL(prctl)((int)option, a, b, c, d);
    sandbox_settle(change, result != -1);
    return result;
}
