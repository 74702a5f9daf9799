#include "recorder/stacks/sampler/thread_stop.h"

#include "base/file.h"
#include "linux/proc.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    REQUEST_ARM_SET_CALL = 23,
    REQUEST_SEIZE = 0x4206,
    REQUEST_INTERRUPT = 0x4207,
    CALL_TRAP = SIGTRAP | 0x80,
    RESTART_IF_ALLOWED = 512, /* the kernel's ERESTARTSYS, which only a tracer sees */
    STATUS_BYTES = 4096,
};

static bool request(long what, int32_t tid, long data)
{
    return syscall(SYS_ptrace, what, (long)tid, 0L, data) == 0;
}

bool thread_stop_ask(struct thread_stop *stop, uint8_t state)
{
    static bool cannot_seize;
    errno = EIO;
    stop->was = state;
    stop->seized = !cannot_seize && request(REQUEST_SEIZE, stop->tid, 0);
    /* An old kernel takes the request for one that needs an attach, and finds no such thread. */
    if (stop->seized) {
        request(REQUEST_INTERRUPT, stop->tid, 0);
    } else if ((errno == EIO || errno == ESRCH) && state != STATE_STOPPED &&
               request(PTRACE_ATTACH, stop->tid, 0)) {
        cannot_seize = true;
    } else {
        return false;
    }
    stop->phase = STOP_ASKED;
    return true;
}

struct signal_sets {
    uint64_t own, shared, blocked, caught;
};

static uint64_t bit_of(int signal)
{
    return signal > 0 && signal <= 64 ? UINT64_C(1) << (signal - 1) : 0;
}

/* MIPS has 128 signals, of which the last 16 digits are the usual ones. */
static uint64_t set_after(const char *status, const char *key)
{
    const char *at = strstr(status, key);
    size_t length = at ? strcspn(at + strlen(key), "\n") : 0;
    return length >= 16 ? strtoull(at + strlen(key) + length - 16, NULL, 16) : 0;
}

static struct signal_sets read_signals(const struct thread_stop *stop)
{
    char path[64];
    char status[STATUS_BYTES] = "";
    snprintf(path, sizeof path, "/proc/%d/task/%d/status", stop->pid, stop->tid);
    file_read_text(path, status, sizeof status);
    struct signal_sets sets = {set_after(status, "\nSigPnd:"), set_after(status, "\nShdPnd:"),
                               set_after(status, "\nSigBlk:"), set_after(status, "\nSigCgt:")};
    return sets;
}

/* Whether the call would have been interrupted without us. */
static bool handler_is_due(const struct thread_stop *stop)
{
    struct signal_sets sets = read_signals(stop);
    return (((sets.own | sets.shared) & ~sets.blocked) | bit_of(stop->signal)) & sets.caught;
}

/* The signal that a report is about to deliver; 0 if it is a stop of the whole process, or the trap
 * that an attached thread is sent by its own exec. */
static int signal_of(const struct thread_stop *stop, int status)
{
    siginfo_t info;
    if (status >> 16 || !request(PTRACE_GETSIGINFO, stop->tid, (long)&info))
        return 0;
    bool is_exec_trap = !stop->seized && WSTOPSIG(status) == SIGTRAP && info.si_code == SI_USER &&
                        (info.si_pid == stop->pid || info.si_pid == stop->tid);
    return is_exec_trap ? 0 : WSTOPSIG(status);
}

static void detach(struct thread_stop *stop)
{
    request(PTRACE_DETACH, stop->tid, stop->signal);
    stop->phase = STOP_NONE;
}

/* Another signal can overtake the SIGSTOP of an attach, which must not be left behind. */
static bool take_first_report(struct thread_stop *stop, int status)
{
    bool is_ours = stop->seized ? status >> 16 : WSTOPSIG(status) == SIGSTOP;
    stop->signal = is_ours ? 0 : signal_of(stop, status);
    if (!is_ours && !stop->seized && (stop->signal || WSTOPSIG(status) == SIGTRAP) &&
        read_signals(stop).own & bit_of(SIGSTOP)) {
        request(PTRACE_CONT, stop->tid, stop->signal);
        return false;
    }
    if (!cpu_state_read(stop->tid, &stop->state)) {
        detach(stop);
        return false;
    }
    stop->phase = STOP_HELD;
    return true;
}

/* Has the thread make `call` from the place where it stopped, and report as it enters it. */
static bool make_call(struct thread_stop *stop, const struct system_call *call,
                      enum stop_phase phase)
{
    struct cpu_state state = stop->state;
    cpu_state_call_again(&state, call);
    if (!request(PTRACE_SETOPTIONS, stop->tid, PTRACE_O_TRACESYSGOOD) || !cpu_state_write(&state))
        return false;
    stop->phase = phase;
    request(PTRACE_SYSCALL, stop->tid, stop->signal);
    stop->signal = 0;
    return true;
}

static bool go_on_with_transfer(struct thread_stop *stop)
{
    struct thread_stack stack;
    struct system_call rest;
    cpu_state_copy(&stop->state, &stack);
    return transfer_rest(&stop->transfer, (unsigned long)stack.address, &rest) &&
           !handler_is_due(stop) && make_call(stop, &rest, STOP_TRANSFER_ENTERING);
}

/* The thread leaves its own call, with all that has been moved. Our calls were made at an exit that
 * it has already passed, so nothing is left for the kernel to restart. */
static void end_transfer(struct thread_stop *stop)
{
    long done = (long)stop->transfer.done;
    cpu_state_set_result(&stop->state, done ? done : stop->transfer.call.result);
    cpu_state_write(&stop->state);
    detach(stop);
}

static bool stops_the_process(int signal)
{
    return signal == SIGSTOP || signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU;
}

/* While a thread is attached, even a signal that it ignores interrupts its calls. */
static bool was_interrupted(const struct thread_stop *stop, long result)
{
    if (result <= 0)
        return result == -EINTR || result == -RESTART_IF_ALLOWED;
    struct signal_sets sets = read_signals(stop);
    return (sets.own | sets.shared) & ~sets.blocked;
}

static void take_transfer_report(struct thread_stop *stop, int status)
{
    struct cpu_state state;
    struct system_call part;
    if (WSTOPSIG(status) != CALL_TRAP) { /* a signal, before our call began */
        stop->signal = signal_of(stop, status);
        /* Our own interrupt comes only now if a signal had stopped the thread first. */
        bool is_ours = status >> 16 && WSTOPSIG(status) == SIGTRAP;
        if ((is_ours || (stop->signal && !stops_the_process(stop->signal))) &&
            go_on_with_transfer(stop))
            return;
    } else if (stop->phase == STOP_TRANSFER_ENTERING) {
        stop->phase = STOP_TRANSFER_LEAVING;
        request(PTRACE_SYSCALL, stop->tid, 0);
        return;
    } else if (cpu_state_read(stop->tid, &state) && cpu_state_call(&state, &part)) {
        bool is_whole = (unsigned long)part.result == stop->transfer.asked;
        transfer_add(&stop->transfer, part.result);
        if ((is_whole || was_interrupted(stop, part.result)) && go_on_with_transfer(stop))
            return;
    }
    end_transfer(stop);
}

/* Setting the PC back would be enough, but that a signal which comes before the thread runs must
 * still interrupt the call. So we watch until the call is made, have it return at once, and leave
 * it at its exit with a result that the kernel restarts. Only ARM can be too old to be seized. */
static void take_restart_report(struct thread_stop *stop, int status)
{
    struct system_call done;
    if (WSTOPSIG(status) != CALL_TRAP) {
        stop->signal = signal_of(stop, status);
        if (handler_is_due(stop))
            cpu_state_write(&stop->state);
    } else if (stop->phase == STOP_RESTART_ENTERING) {
        stop->phase = STOP_RESTART_LEAVING;
        request(stop->seized ? REQUEST_INTERRUPT : REQUEST_ARM_SET_CALL, stop->tid,
                stop->seized ? 0 : SYS_getpid);
        request(PTRACE_SYSCALL, stop->tid, 0);
        return;
    } else if (cpu_state_read(stop->tid, &stop->state) && cpu_state_call(&stop->state, &done) &&
               (done.result == -EINTR || !stop->seized)) {
        cpu_state_ask_restart(&stop->state);
        cpu_state_write(&stop->state);
    }
    detach(stop);
}

bool thread_stop_take(struct thread_stop *stop, int status)
{
    if (!WIFSTOPPED(status))
        stop->phase = STOP_NONE;
    else if (stop->phase == STOP_ASKED)
        return take_first_report(stop, status);
    else if (stop->phase >= STOP_RESTART_ENTERING)
        take_restart_report(stop, status);
    else
        take_transfer_report(stop, status);
    return false;
}

/* Before 2024, MIPS kernels noted a call's number only for a tracer, and /proc shows an old one;
 * or, earlier still, the result. Our own read of the file tells whether this kernel notes them all.
 */
static void find_number(const struct thread_stop *stop, struct system_call *call)
{
    char own[16] = "";
    struct system_call shown;
    struct proc_stat unused = {0};
    file_read_text("/proc/self/syscall", own, sizeof own);
    if (strtol(own, NULL, 10) == SYS_read && thread_view_call(stop->view, &shown, &unused) &&
        shown.number != call->result)
        call->number = shown.number;
}

static bool find_first_argument(const struct thread_stop *stop, struct system_call *call)
{
    struct system_call shown;
    struct proc_stat unused = {0};
    if (!cpu_state_lacks_first_argument(&stop->state))
        return true;
    cpu_state_show_call(&stop->state, true);
    bool found = thread_view_call(stop->view, &shown, &unused) && shown.number == call->number;
    cpu_state_show_call(&stop->state, false);
    if (found)
        call->arguments[0] = shown.arguments[0];
    return found;
}

/* The registers that a handler's return has restored are still in its frame, just below the stack.
 */
static bool returns_from_handler(const struct thread_stop *stop)
{
    uint8_t below[SIGNAL_FRAME_BYTES];
    struct thread_stack stack;
    if (!CPU_HIDES_HANDLER_RETURN || stop->was == STATE_SLEEPING)
        return false;
    cpu_state_copy(&stop->state, &stack);
    size_t size = thread_view_memory(stop->view, stack.address - sizeof below, below, sizeof below);
    return cpu_state_is_saved_in(&stop->state, below, size);
}

/* True if the thread has been sent on its way, attached. */
static bool restart(struct thread_stop *stop, const struct system_call *call)
{
    stop->restarted = true;
    if (!CPU_RESTARTS_AFTER_STOP)
        return make_call(stop, call, STOP_RESTART_ENTERING);
    cpu_state_ask_restart(&stop->state);
    cpu_state_write(&stop->state);
    return false;
}

/* Likewise. */
static bool undo_interruption(struct thread_stop *stop)
{
    struct system_call call;
    if (stop->was == STATE_STOPPED || !cpu_state_call(&stop->state, &call))
        return false;
    if (call.number == CALL_NUMBER_LOST && call.result > 0)
        find_number(stop, &call);
    /* close() has done its work even when it fails. */
    if (call.result == -EINTR)
        return call_kind(&call) != CALL_CLOSE && !handler_is_due(stop) &&
               !returns_from_handler(stop) && find_first_argument(stop, &call) &&
               restart(stop, &call);
    return transfer_is_short(&stop->transfer, stop->view, &call) &&
           find_first_argument(stop, &call) &&
           transfer_may_go_on(&stop->transfer, call.arguments[0]) && !returns_from_handler(stop) &&
           go_on_with_transfer(stop);
}

void thread_stop_release(struct thread_stop *stop)
{
    stop->restarted = false;
    if (!undo_interruption(stop))
        detach(stop);
}

void thread_stop_adopt(int32_t tid, int status)
{
    struct thread_stop stop = {.pid = tid, .tid = tid, .phase = STOP_ASKED, .seized = status >> 16};
    if (thread_stop_take(&stop, status))
        detach(&stop);
}

bool ptrace_explain_refusal(int32_t pid, struct error *error)
{
    char path[32];
    char text[STATUS_BYTES] = "";
    uint64_t number = 0;
    struct stat owner;
    int cause = errno;
    snprintf(path, sizeof path, "/proc/%d/status", pid);
    if (stat(path, &owner) != 0 || file_read_text(path, text, sizeof text) <= 0)
        return error_set(error, "process %d is gone", pid);
    if (proc_find_number(text, "TracerPid:", &number) && number)
        return error_set(error, "process %d is being debugged or traced by pid %d", pid,
                         (int)number);
    if (geteuid() != 0 && proc_find_number(text, "Uid:", &number) && number != geteuid())
        return error_set(error, "process %d belongs to another user; run as that user or as root",
                         pid);
    if (geteuid() != 0 && owner.st_uid != geteuid())
        return error_set(error, "process %d has privileges, or forbids debugging; run as root",
                         pid);
    if (file_read_text("/proc/sys/kernel/yama/ptrace_scope", text, sizeof text) > 0 &&
        text[0] > (geteuid() == 0 ? '2' : '0'))
        return error_set(error, "kernel.yama.ptrace_scope is %c, which denies ptrace%s", text[0],
                         text[0] < '3' ? "; run as root" : "");
    errno = cause;
    return error_set_errno(error,
                           "ptrace of process %d is denied, as by a security module, a seccomp "
                           "filter or a container without CAP_SYS_PTRACE",
                           pid);
}
