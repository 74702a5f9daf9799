#include "analysis/syscalls.h"

#include "analysis/syscall_names.h"

struct open_syscall {
    bool open;
    uint64_t number, abi, time_ns;
};

static struct syscall_total *total_of(struct syscalls *syscalls, uint64_t abi, uint64_t number)
{
    uint64_t key = abi << 32 | (uint32_t)number;
    struct syscall_total *total = idmap_get(&syscalls->by_number, key);
    if (total)
        return total;
    /* 32-bit and 64-bit programs have different numbers for one call. */
    const char *name = syscall_name(abi, number);
    for (guint i = 0; i < syscalls->totals->len && !total; i++)
        if (((struct syscall_total *)syscalls->totals->pdata[i])->name == name)
            total = syscalls->totals->pdata[i];
    if (!total) {
        total = g_new0(struct syscall_total, 1);
        total->name = name;
        g_ptr_array_add(syscalls->totals, total);
    }
    idmap_put(&syscalls->by_number, key, total);
    return total;
}

static void take_exit(struct syscalls *syscalls, const struct event *event,
                      const struct thread *thread, struct open_syscall entry)
{
    uint64_t number = event->as.syscall_exit.number;
    /* A return from a signal handler forgets its number, and an exec may change the table. */
    bool timed = entry.open && (entry.number == number || (int64_t)number < 0 ||
                                entry.abi != event->as.syscall_exit.abi);
    /* A new thread returns from the call that its parent made. */
    if (!timed && thread->start_ns && !entry.time_ns && event->as.syscall_exit.result == 0)
        return;
    struct syscall_total *total = timed ? total_of(syscalls, entry.abi, entry.number)
                                        : total_of(syscalls, event->as.syscall_exit.abi, number);
    struct syscall call = {thread,
                           total,
                           timed ? entry.time_ns : event->time_ns,
                           event->time_ns,
                           event->as.syscall_exit.result,
                           timed};
    total->calls++;
    total->errors += syscall_failed(call.result);
    if (timed)
        histogram_add(&total->durations, call.end_ns - MIN(call.begin_ns, call.end_ns));
    if (syscalls->take)
        syscalls->take(syscalls->context, &call);
}

static void take_event(void *self, const struct event *event, const struct thread *thread,
                       bool selected)
{
    struct syscalls *syscalls = self;
    if (event->kind == KIND_LOSS) {
        for (guint i = 0; i < syscalls->entries->len && event->as.loss.classes & EVENTS_SYSCALLS;
             i++)
            g_array_index(syscalls->entries, struct open_syscall, i).open = false;
        return;
    }
    struct open_syscall *entry = thread_item(syscalls->entries, thread, sizeof *entry);
    if (event->kind == KIND_SYSCALL_EXIT && selected)
        take_exit(syscalls, event, thread, *entry);
    *entry =
        (struct open_syscall){event->kind == KIND_SYSCALL_ENTER, event->as.syscall_enter.number,
                              event->as.syscall_enter.abi, event->time_ns};
}

static void free_total(gpointer total)
{
    histogram_free(&((struct syscall_total *)total)->durations);
    g_free(total);
}

struct syscalls *syscalls_new(struct pass *pass)
{
    static const uint8_t kinds[] = {KIND_SYSCALL_ENTER, KIND_SYSCALL_EXIT, KIND_LOSS, 0};
    struct syscalls *syscalls = g_new0(struct syscalls, 1);
    syscalls->totals = g_ptr_array_new_with_free_func(free_total);
    syscalls->entries = g_array_new(false, true, sizeof(struct open_syscall));
    pass_add(pass, (struct visitor){.self = syscalls, .kinds = kinds, .event = take_event});
    return syscalls;
}

void syscalls_free(struct syscalls *syscalls)
{
    g_ptr_array_unref(syscalls->totals);
    g_array_unref(syscalls->entries);
    idmap_free(&syscalls->by_number, NULL);
    g_free(syscalls);
}
