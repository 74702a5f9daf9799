/* System calls from the kernel's trace events. For a program that the preload library cannot enter,
 * its futex calls also show where it waits for locks. */
#include "linux/syscall_abi.h"
#include "recorder/perf/ring.h"
#include "recorder/switches/tracepoints.h"

#include <stdio.h>
#include <stdlib.h>

#define RING_BYTES (32U << 20)
#define FUTEX_RING_BYTES (4U << 20)

/* The futex call in each enum syscall_abi, and its form with 64-bit times on 32-bit CPUs. */
static const int futex_calls[][2] = {
    [ABI_X86_64] = {202, 202},
    [ABI_I386] = {240, 422},
    [ABI_ARM] = {240, 422},
    [ABI_GENERIC] = {98, 98},
    [ABI_POWERPC] = {221, 422},
    [ABI_MIPS_O32] = {4238, 4422},
    [ABI_OTHER] = {SYS_futex, SYS_futex},
};

struct open_futex_call {
    uint64_t address;
    int32_t pid, waker_tid;
};

struct syscall_source {
    struct recorder *recorder;
    struct perf_set set;
    unsigned enter_id;
    struct trace_field number, arguments, result;
    struct idmap waits; /* tid to struct open_futex_call */
    struct idmap abis;  /* by pid; see abi_of_sample() */
};

/* One entry or exit. */
struct syscall_edge {
    struct event event;
    int32_t pid;
    const uint8_t *raw;
    size_t size;
};

extern const struct source source_syscalls;

static void close_calls(void *self)
{
    struct syscall_source *calls = self;
    perf_set_close(&calls->set);
    idmap_free(&calls->waits, free);
    idmap_free(&calls->abis, free);
    free(calls);
}

static bool add_event(struct syscall_source *calls, unsigned id, bool with_abi)
{
    const struct recorder *recorder = calls->recorder;
    const int *narrow = futex_calls[syscall_abi_for(false)];
    struct perf_event_attr attr =
        perf_attr(PERF_TYPE_TRACEPOINT, id, PERF_SAMPLE_TID | PERF_SAMPLE_RAW);
    char futex_only[64];
    snprintf(futex_only, sizeof futex_only, "id == %d || id == %d || id == %d", narrow[0],
             narrow[1], futex_calls[syscall_abi_for(true)][0]);
    const char *filter = calls->set.classes & EVENTS_SYSCALLS ? NULL : futex_only;
    if (with_abi) { /* a register comes with the word size of the program */
        attr.sample_type |= PERF_SAMPLE_REGS_USER;
        attr.sample_regs_user = 1;
    }
    attr.enable_on_exec = recorder->program.is_child;
    return recorder->program.pid ? perf_set_add_program(&calls->set, &attr, filter)
                                 : perf_set_add(&calls->set, &attr, PERF_EVERY_THREAD, filter);
}

static bool add_events(struct syscall_source *calls, int tracefs, struct error *error)
{
    struct buffer format = {0};
    unsigned exit_id = tracepoint_read_format(tracefs, "raw_syscalls/sys_exit", &format);
    if (exit_id)
        calls->result = trace_field_find((char *)format.bytes, "ret");
    calls->enter_id = tracepoint_read_format(tracefs, "raw_syscalls/sys_enter", &format);
    if (calls->enter_id) {
        calls->number = trace_field_find((char *)format.bytes, "id");
        calls->arguments = trace_field_find((char *)format.bytes, "args");
    }
    buffer_free(&format);
    if (!exit_id || !calls->enter_id)
        return error_set(error, "the kernel has no trace events for system calls");
    for (int with_abi = 1; with_abi >= 0; with_abi--) {
        if (add_event(calls, calls->enter_id, with_abi) && add_event(calls, exit_id, with_abi))
            return true;
        perf_set_close(&calls->set);
    }
    return perf_explain_refusal(error);
}

static void *open_calls(struct recorder *recorder, struct error *error)
{
    unsigned classes = recorder_wants(recorder, EVENTS_SYSCALLS) ? EVENTS_SYSCALLS : 0;
    if (recorder->program.pid && recorder_wants(recorder, EVENTS_WAITS))
        classes |= EVENTS_WAITS;
    if (!classes) {
        error_set(error, "they need a command or -p");
        return NULL;
    }
    int tracefs = tracefs_open(error);
    if (tracefs < 0)
        return NULL;
    struct syscall_source *calls = memory_new(1, sizeof *calls);
    calls->recorder = recorder;
    perf_set_init(&calls->set, recorder, &source_syscalls,
                  classes & EVENTS_SYSCALLS ? RING_BYTES : FUTEX_RING_BYTES, classes);
    bool added = add_events(calls, tracefs, error);
    close(tracefs);
    if (!added) {
        close_calls(calls);
        return NULL;
    }
    if (classes & EVENTS_WAITS) {
        const char *reason = recorder_refusal(recorder, EVENTS_WAITS);
        recorder_notice(recorder, "%s%swaits come from futex calls, so their holders are not known",
                        reason, *reason ? "; " : "");
    }
    recorder_claim(recorder, classes);
    return calls;
}

static uint64_t argument(const struct syscall_source *calls, const struct syscall_edge *call,
                         unsigned index)
{
    struct trace_field field = {calls->arguments.offset, calls->arguments.size / 6};
    field.offset += index * field.size;
    uint64_t value = (uint64_t)trace_field_read(field, call->raw, call->size);
    return field.size == 4 ? (uint32_t)value : value;
}

static struct event wait_record(const struct syscall_edge *call, enum kind kind, uint64_t address)
{
    struct event record = event_make(kind, call->event.time_ns, CPU_NONE, call->event.tid);
    record.clock = call->event.clock;
    record.as.wait_begin.lock = address;
    return record;
}

static void enter_futex(struct syscall_source *calls, const struct syscall_edge *call)
{
    uint64_t address = argument(calls, call, 0);
    unsigned operation = 1U << (argument(calls, call, 1) & 31);
    struct open_futex_call *wait;
    if (!(operation & FUTEX_OPERATIONS_THAT_WAIT)) {
        IDMAP_EACH (&calls->waits, wait)
            if (wait->address == address && wait->pid == call->pid)
                wait->waker_tid = call->event.tid;
        return;
    }
    struct event record = wait_record(call, KIND_WAIT_BEGIN, address);
    record.as.wait_begin.type = LOCK_FUTEX;
    record.as.wait_begin.flags = (operation & FUTEX_OPERATIONS_THAT_INHERIT ? LOCK_INHERITS : 0) |
                                 (argument(calls, call, 3) ? LOCK_TIMED : 0);
    recorder_emit(calls->recorder, &record);
    wait = memory_new(1, sizeof *wait);
    wait->address = address;
    wait->pid = call->pid;
    free(idmap_remove(&calls->waits, (uint32_t)record.tid));
    idmap_put(&calls->waits, (uint32_t)record.tid, wait);
}

static void leave_futex(struct syscall_source *calls, const struct syscall_edge *call)
{
    struct open_futex_call *wait = idmap_remove(&calls->waits, (uint32_t)call->event.tid);
    int64_t result = call->event.as.syscall_exit.result;
    if (!wait)
        return;
    struct event record = wait_record(call, KIND_WAIT_END, wait->address);
    record.as.wait_end.waker_tid = result < 0 ? 0 : wait->waker_tid;
    record.as.wait_end.result = result < 0 ? (uint64_t)-result : 0;
    recorder_emit(calls->recorder, &record);
    free(wait);
}

/* A 64-bit kernel also runs 32-bit programs. Before Linux 3.7, or later on some CPUs, a sample does
 * not say which this is; then the process's file does, as of each drain. */
static enum syscall_abi abi_of_sample(struct syscall_source *calls, struct perf_record *record,
                                      int32_t pid)
{
    if (calls->set.sample_type & PERF_SAMPLE_REGS_USER)
        return syscall_abi_for(cursor_uint(&record->body, 8) == PERF_SAMPLE_REGS_ABI_64);
    if (calls->number.size != 8)
        return syscall_abi_for(false);
    enum syscall_abi *abi = idmap_get(&calls->abis, (uint32_t)pid);
    if (!abi) {
        abi = memory_new(1, sizeof *abi);
        *abi = syscall_abi_of(pid);
        idmap_put(&calls->abis, (uint32_t)pid, abi);
    }
    return *abi;
}

static void take_record(void *self, struct perf_record *record)
{
    struct syscall_source *calls = self;
    struct cursor *body = &record->body;
    struct syscall_edge call;
    if (record->type != PERF_RECORD_SAMPLE)
        return;
    call.pid = (int32_t)cursor_uint(body, 4);
    call.event =
        event_make(KIND_SYSCALL_ENTER, record->when.time, CPU_NONE, (int32_t)cursor_uint(body, 4));
    cursor_bytes(body, sizeof(uint64_t));
    call.size = (size_t)cursor_uint(body, 4);
    call.raw = cursor_bytes(body, call.size);
    const struct trace_entry *entry = trace_entry_of(call.raw, call.size);
    if (!entry || recorder_owns(calls->recorder, call.pid))
        return;
    enum syscall_abi abi = abi_of_sample(calls, record, call.pid);
    int64_t number = trace_field_read(calls->number, call.raw, call.size);
    call.event.clock = record->when.clock;
    call.event.as.syscall_enter.number = (uint64_t)number;
    call.event.as.syscall_enter.abi = abi;
    if (entry->id != calls->enter_id) {
        call.event.kind = KIND_SYSCALL_EXIT;
        call.event.as.syscall_exit.result = trace_field_read(calls->result, call.raw, call.size);
    }
    if (!calls->recorder->switch_source)
        tasks_get(calls->recorder, call.event.tid, record->when);
    if (calls->set.classes & EVENTS_SYSCALLS)
        recorder_emit(calls->recorder, &call.event);
    if (calls->set.classes & EVENTS_WAITS &&
        (number == futex_calls[abi][0] || number == futex_calls[abi][1]))
        (call.event.kind == KIND_SYSCALL_ENTER ? enter_futex : leave_futex)(calls, &call);
}

static void start(void *self)
{
    struct syscall_source *calls = self;
    if (!calls->recorder->program.is_child)
        perf_set_enable(&calls->set, true);
}

static uint64_t step(void *self, uint64_t now_ns)
{
    (void)now_ns;
    idmap_free(&((struct syscall_source *)self)->abis, free);
    perf_set_drain(&((struct syscall_source *)self)->set, take_record, self);
    return NEVER_NS;
}

static void stop(void *self)
{
    perf_set_stop(&((struct syscall_source *)self)->set, take_record, self);
}

const struct source source_syscalls = {
    .name = "syscalls",
    .provides = EVENTS_SYSCALLS | EVENTS_WAITS,
    .is_last_resort = true,
    .open = open_calls,
    .close = close_calls,
    .start = start,
    .step = step,
    .stop = stop,
};
