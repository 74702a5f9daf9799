#include "base/clock.h"
#include "recorder/stacks/perf_stack.h"
#include "recorder/stacks/sampler/state.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

/* A thread that took longer than this to stop is dated by the stop, which the horizon allows. */
#define PROMPT_STOP_NS (20 * NS_PER_MS)

enum {
    OUTPUT_BYTES_MOST = 4 << 20,
    BYTES_IF_UNKNOWN = 32 * 1024,
};

bool sampler_send(int socket, struct buffer *bytes)
{
    ssize_t sent =
        bytes->size ? send(socket, bytes->bytes, bytes->size, MSG_DONTWAIT | MSG_NOSIGNAL) : 0;
    if (sent > 0)
        buffer_consume(bytes, (size_t)sent);
    return sent >= 0 || errno == EAGAIN || errno == EINTR;
}

static void put_note(struct sampler *sampler, enum sighting_type type, int32_t pid, int cause)
{
    struct sighting note;
    memset(&note, 0, sizeof note);
    note.size = sizeof note;
    note.type = type;
    note.cause = cause;
    note.stack.pid = pid;
    buffer_append(&sampler->output, &note, sizeof note);
}

void sampler_say_finished(struct sampler *sampler)
{
    put_note(sampler, SIGHTING_FINISHED, 0, 0);
}

static size_t bytes_to_copy(struct sampler *sampler, struct watched_thread *thread)
{
    const struct thread_stack *stack = &thread->sighting.stack;
    if (!stack->address)
        return 0;
    size_t size =
        stack_in_use(&thread->process->finder, stack->pid, &thread->range, stack->address);
    if (size == SIZE_MAX)
        size = BYTES_IF_UNKNOWN;
    return size < sampler->plan.stack_bytes ? size : sampler->plan.stack_bytes;
}

/* Copies the stack straight into the output. It counts only once `output.size` has been moved. */
static size_t copy_stack(struct sampler *sampler, struct watched_thread *thread)
{
    struct sighting *sighting = &thread->sighting;
    const struct buffer *early = &thread->early_copy;
    size_t size = early->size ? early->size : bytes_to_copy(sampler, thread);
    uint8_t *out = buffer_room(&sampler->output, sizeof *sighting + sighting->names_size + size);
    uint8_t *bytes = out + sizeof *sighting + sighting->names_size;
    if (early->size)
        memcpy(bytes, early->bytes, size);
    else if (size)
        size = thread_view_memory(&thread->view, sighting->stack.address, bytes, size);
    buffer_free(&thread->early_copy);
    sighting->stack.size = size;
    sighting->size = (uint32_t)(bytes + size - out);
    sighting->missed = sampler->missed;
    memcpy(out, sighting, sizeof *sighting);
    if (sighting->names_size)
        memcpy(out + sizeof *sighting, thread->names.bytes, sighting->names_size);
    return sighting->size;
}

static void keep_copy(struct sampler *sampler, size_t size)
{
    sampler->output.size += size;
    sampler->missed = 0;
}

/* Whether it waits just where a stop once made its call start afresh. Doing that again and again
 * would keep a timeout from ever ending. */
static bool is_fragile(const struct watched_thread *thread)
{
    const struct proc_stat *stat = &thread->sighting.stat;
    return stat->state == STATE_SLEEPING && thread->fragile.valid &&
           stat->stack_pointer == thread->fragile.address &&
           stat->program_counter == thread->fragile.registers[COPIED_PC];
}

/* A 32-bit agent is shown neither the registers nor the memory of a 64-bit program. */
static bool is_too_wide(const struct proc_stat *stat)
{
    return stat->stack_start != (unsigned long)stat->stack_start;
}

/* Without a stop there are only two registers, and only if the thread waits or the kernel is old.
 */
static void peek(struct sampler *sampler, struct watched_thread *thread)
{
    struct sighting *sighting = &thread->sighting;
    struct thread_stack *stack = &sighting->stack;
    stack->abi = sighting->stat.is_kernel ? 0 : cpu_native_abi();
    if (is_too_wide(&sighting->stat))
        sighting->stat.program_counter = sighting->stat.stack_pointer = 0;
    if (sighting->stat.program_counter) {
        unsigned stack_pointer = cpu_stack_pointer(stack->abi);
        stack->registers[COPIED_PC] = sighting->stat.program_counter;
        stack->registers[stack_pointer] = sighting->stat.stack_pointer;
        stack->valid = UINT64_C(1) << COPIED_PC | UINT64_C(1) << stack_pointer;
    }
    if (is_fragile(thread))
        *stack = thread->fragile; /* the same place, and all of its registers */
    if (sighting->type == SIGHTING_WAITING)
        stack->address = sighting->stat.stack_pointer;
    if (!stack->valid && !sighting->names_size && !sampler->plan.snapshots)
        return;
    size_t size = copy_stack(sampler, thread);
    /* The copy is good only if the thread has not run since it was found waiting. */
    if (sighting->type == SIGHTING_RUNNING || thread_view_is_waiting(&thread->view) ||
        !sighting->names_size || sampler->plan.snapshots)
        keep_copy(sampler, size);
}

static bool is_harmless_to_stop(const struct sampler *sampler, const struct watched_thread *thread,
                                const struct system_call *call)
{
    const struct proc_stat *stat = &thread->sighting.stat;
    if (stat->is_kernel || stat->state == STATE_BLOCKED || is_too_wide(stat) || is_fragile(thread))
        return false;
    if (sampler->plan.snapshots)
        return true;
    /* Anything could keep us from letting it go again. */
    if (stat->prio < PRIO_FIRST_NICE && !sampler->is_real_time)
        return false;
    if (stat->state != STATE_SLEEPING)
        return stat->state == STATE_READY;
    return !call || transfer_is_atomic(&thread->view, call) ||
           (call_survives_stop(call) && !transfer_is_from_terminal(&thread->view, call));
}

/* The stack of a thread that sleeps holds still, so the stop need only be for its registers. */
static void copy_early(struct sampler *sampler, struct watched_thread *thread)
{
    struct thread_stack *stack = &thread->sighting.stack;
    stack->address = thread->sighting.stat.stack_pointer;
    size_t size = bytes_to_copy(sampler, thread);
    uint8_t *bytes = buffer_room(&thread->early_copy, size);
    thread->early_copy.size =
        size ? thread_view_memory(&thread->view, stack->address, bytes, size) : 0;
}

/* Takes the page faults of a usual copy before the thread has to wait for them. */
static void prepare_output(struct sampler *sampler)
{
    memset(buffer_room(&sampler->output, BYTES_IF_UNKNOWN), 0, BYTES_IF_UNKNOWN);
}

static bool ask_to_stop(struct sampler *sampler, struct watched_thread *thread)
{
    if (thread->sighting.type == SIGHTING_WAITING)
        copy_early(sampler, thread);
    else if (sampler->plan.snapshots)
        prepare_output(sampler);
    if (thread_stop_ask(&thread->stop, thread->sighting.stat.state)) {
        sampler->stopping++;
        sampler->attached++;
        return true;
    }
    int cause = errno;
    struct proc_stat stat;
    /* A thread that is exiting is refused too. */
    if (cause == EPERM && !sampler->told_of_denial && thread_view_stat(&thread->view, &stat) &&
        stat.state != STATE_DEAD && stat.virtual_bytes) {
        put_note(sampler, SIGHTING_DENIED, thread->stop.pid, cause);
        sampler->told_of_denial = true;
    }
    return false;
}

/* False too for a stack that is deeper than perf events copy. */
static bool catch_running(struct sampler *sampler, struct watched_thread *thread)
{
    struct thread_stack *stack = &thread->sighting.stack;
    const struct thread_stack empty = *stack;
    bool caught = perf_stack_catch(stack, &thread->early_copy);
    size_t wanted = caught ? bytes_to_copy(sampler, thread) : 0;
    if (!wanted || wanted > thread->early_copy.size) {
        *stack = empty;
        thread->early_copy.size = 0;
        return false;
    }
    thread->early_copy.size = wanted;
    keep_copy(sampler, copy_stack(sampler, thread));
    return true;
}

void sampler_prepare(struct watched_thread *thread)
{
    struct stack_finder *finder = &thread->process->finder;
    uint64_t stack_start = thread->sighting.stat.stack_start;
    if (thread->stack_start && stack_start != thread->stack_start)
        thread->range = (struct stack_range){.born_ns = clock_now_ns()};
    thread->stack_start = stack_start;
    if (thread->range.high)
        return;
    if (thread->stop.tid == thread->stop.pid)
        stack_range_of_main(&thread->range, stack_start);
    else if (finder->read_ns < thread->range.born_ns)
        stack_finder_load(finder, thread->stop.pid);
}

void sampler_take(struct sampler *sampler, struct watched_thread *thread, enum sighting_type type,
                  bool may_stop, uint64_t period_ns)
{
    struct sighting *sighting = &thread->sighting;
    struct system_call call;
    bool in_call = false;
    if (sampler->output.size > OUTPUT_BYTES_MOST && !sampler->plan.snapshots) {
        sampler->missed++;
        return;
    }
    memset(&sighting->stack, 0, sizeof sighting->stack);
    sighting->stack.pid = thread->stop.pid;
    sighting->stack.tid = thread->stop.tid;
    sighting->type = type;
    sighting->is_woken = false;
    sighting->time_ns = clock_now_ns();
    sighting->period_ns = period_ns;
    sighting->names_size = 0;
    memset(&sighting->futex, 0, sizeof sighting->futex);
    thread->early_copy.size = 0;
    if (type == SIGHTING_WAITING) {
        in_call = thread_view_call(&thread->view, &call, &sighting->stat);
        if (in_call)
            sighting->futex = futex_wait_read(&thread->view, &call);
        char *names = (char *)buffer_room(&thread->names, KERNEL_NAMES_BYTES);
        sighting->names_size =
            (uint32_t)thread_view_kernel_frames(&thread->view, names, KERNEL_NAMES_BYTES);
        /* The stack follows them, and is quicker to compare if it is aligned. */
        while (sighting->names_size % sizeof(long))
            names[sighting->names_size++] = '\0';
    }
    if (type == SIGHTING_RUNNING && sampler->plan.may_catch && catch_running(sampler, thread))
        return;
    if (!may_stop || !is_harmless_to_stop(sampler, thread, in_call ? &call : NULL) ||
        !ask_to_stop(sampler, thread))
        peek(sampler, thread);
}

/* An old kernel shows a lock's words only now, and some show the call only now. */
static void read_futex_while_held(struct watched_thread *thread)
{
    struct sighting *sighting = &thread->sighting;
    struct system_call call;
    if (sighting->type != SIGHTING_WAITING || sighting->futex.owner_tid ||
        !cpu_state_call(&thread->stop.state, &call) ||
        cpu_state_lacks_first_argument(&thread->stop.state) || !futex_waited_on(&call))
        return;
    sighting->futex = futex_wait_read(&thread->view, &call);
}

static void take_held(struct sampler *sampler, struct watched_thread *thread)
{
    struct sighting *sighting = &thread->sighting;
    uint64_t now_ns = clock_now_ns();
    if (now_ns > sighting->time_ns + PROMPT_STOP_NS)
        sighting->time_ns = now_ns;
    cpu_state_copy(&thread->stop.state, &sighting->stack);
    const struct proc_stat *before = &sighting->stat;
    bool moved_on = sighting->type == SIGHTING_WAITING && before->stack_pointer &&
                    before->stack_pointer != sighting->stack.address;
    if (moved_on) {
        sighting->names_size = 0;
        thread->early_copy.size = 0;
    }
    read_futex_while_held(thread);
    sighting->is_woken = true;
    bool has_copy = thread->early_copy.size;
    if (has_copy)
        thread_stop_release(&thread->stop);
    size_t size = copy_stack(sampler, thread);
    if (!has_copy)
        thread_stop_release(&thread->stop);
    if (!moved_on || sampler->plan.snapshots)
        keep_copy(sampler, size);
    if (sighting->type == SIGHTING_WAITING && thread->stop.restarted)
        thread->fragile = sighting->stack;
    thread->settling = sighting->type == SIGHTING_WAITING && !moved_on && !sampler->plan.snapshots;
    sampler->has_woken |= thread->settling;
}

bool sampler_take_again(struct sampler *sampler, struct watched_thread *thread)
{
    struct sighting again = thread->sighting;
    struct system_call call;
    if (!thread_view_stat(&thread->view, &again.stat))
        return true;
    if (again.stat.state == STATE_READY || again.stat.state == STATE_STOPPED)
        return false;
    thread_view_call(&thread->view, &call, &again.stat);
    if (again.stat.stack_pointer && again.stat.stack_pointer != again.stack.address)
        return true;
    thread->runs = thread_view_runs(&thread->view, &again.stat);
    again.type = SIGHTING_STILL_WAITING;
    again.size = sizeof again;
    again.taken_ns = again.time_ns;
    again.time_ns = clock_now_ns();
    again.period_ns = again.missed = 0;
    buffer_append(&sampler->output, &again, sizeof again);
    return true;
}

/* Even with none attached: a thread that was killed while held cannot be detached, and its parent
 * does not learn of its death until we have. */
void sampler_reap(struct sampler *sampler)
{
    int status;
    for (int32_t tid;
         (tid = waitpid(-1, &status, __WALL | WNOHANG)) > 0 || (tid < 0 && sampler->attached);) {
        struct watched_thread *thread =
            tid > 0 ? idmap_get(&sampler->threads, (uint32_t)tid) : NULL;
        if (tid < 0) { /* one of them has changed its id by an exec */
            IDMAP_EACH (&sampler->threads, thread)
                thread->stop.phase = STOP_NONE;
            sampler->attached = sampler->stopping = 0;
        } else if (!thread || thread->stop.phase == STOP_NONE) {
            thread_stop_adopt(tid, status);
        } else {
            bool was_stopping = thread->stop.phase == STOP_ASKED;
            if (thread_stop_take(&thread->stop, status))
                take_held(sampler, thread);
            sampler->stopping -= was_stopping && thread->stop.phase != STOP_ASKED;
            sampler->attached -= thread->stop.phase == STOP_NONE;
        }
    }
}
