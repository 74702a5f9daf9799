#include "analysis/stalls/places.h"

#include "trace/own_code.h"

#include <fnmatch.h>
#include <string.h>

/* So many frames tell one use of a helper from another, and fit in the library's short stacks. */
#define FRAMES_IN_KEY 5

/* Names are matched without their leading underscores. Kernel names are those of 2.6.32 to 6.x. */
/* clang-format off */
static const char *const *const functions_of_kind[PLACE_KIND_COUNT] = {
    [PLACE_TIMER] = (const char *const[]){"*nanosleep*", "timerfd_read*", NULL},
    [PLACE_FUTEX] = (const char *const[]){"futex_wait*", NULL},
    [PLACE_POLL] = (const char *const[]){
        "ep_poll", "do_select", "do_sys_poll", "do_poll*", "poll_schedule_timeout*", "*epoll_*wait*",
        "poll", "ppoll", "select", "pselect", NULL},
    [PLACE_INPUT] = (const char *const[]){
        "*pipe_read", "pipe_wait", "eventfd_read", "signalfd_*", "*sigsuspend*", "*recvmsg",
        "*_for_more_packets", "skb_recv_datagram", "sk_wait_data", "unix_stream_data_wait",
        "unix_stream_read*", "n_tty_read", "*msgrcv", "wq_sleep*", "*mq_timedreceive",
        "inotify_read", "read", "*libc_read", "recv", "*libc_recv", NULL},
    [PLACE_CONDITION] = (const char *const[]){
        "*pthread_cond_*", "*pthread_barrier_wait", "g_cond_wait*", "QWaitCondition::*",
        "std::__atomic_futex*", "std::sync::mpmc::*", "std::*[Cc]ondvar::*", "std::thread::park*",
        NULL},
    [PLACE_OUTPUT] = (const char *const[]){
        "*pipe_write", "sock_alloc_send*", "unix_wait_for_peer", "sk_stream_wait_memory",
        "n_tty_write", "*msgsnd", "write", "*libc_write", NULL},
    [PLACE_CHILD] = (const char *const[]){
        "do_wait", "*wait4", "*waitpid", "*pthread_*join*", "g_spawn_*sync", NULL},
    [PLACE_SEMAPHORE] = (const char *const[]){"*sem_*wait*", "*semtimedop", NULL},
    [PLACE_LOCK] = (const char *const[]){
        "*pthread_mutex_*lock*", "*pthread_rwlock_*lock*", "*lll_lock_wait*", "futex_lock_pi",
        "*locks_lock_inode_wait", "flock_lock_*", "*sys_flock", "flock", "fcntl_setlk*",
        "do_lock_file_wait", "posix_lock_*wait", "g_mutex_lock*", "Q*Mutex::lock*",
        "std::*[Mm]utex::lock*", NULL},
    /* Go's threads run whichever goroutine is ready, and these are their ways of having none. */
    [PLACE_PARKED] = (const char *const[]){
        "*_accept", "accept", "accept4", "*sigtimedwait*", "*sys_pause", "runtime.futex*",
        "runtime.netpoll*", "runtime.usleep*", NULL},
    [PLACE_FAULT] = (const char *const[]){
        "*page_fault", "handle_mm_fault", "do_user_addr_fault", "filemap_fault", "do_swap_page",
        "do_DataAbort", "do_mem_abort", NULL},
};
static const char *const mechanics_of_waiting[] = {
    "*schedule*", "context_switch", "*switch_to*", "finish_task_switch*", "*wait_for_co*",
    "msleep*", "usleep_range*", "*trace*", "perf_*", "bpf_*", NULL};
/* All that /proc shows of a call that was restarted, if the rest counts as the scheduler's code. */
static const char *const ways_into_kernel[] = {
    "ret_from_syscall*", "ret_fast_syscall", "system_call*", "syscall_call", "sysenter_*",
    "*sys_restart_syscall", "do_syscall*", "entry_SYSCALL*", NULL};
static const char *const irq_threads[] = {
    "irq/*", "IRQ-*", "ksoftirqd*", "sirq-*", "softirq-*", "ktimers*", NULL};
/* clang-format on */

static bool matches_any(const char *const *patterns, const char *name)
{
    name += strspn(name, "_");
    for (; patterns && *patterns; patterns++)
        if (fnmatch(*patterns, name, 0) == 0)
            return true;
    return false;
}

static enum place_kind kind_of_function(const char *function)
{
    /* Without what C++ puts after a name, which could match too. */
    g_autofree char *name = g_strndup(function, strcspn(function, "(<"));
    enum place_kind kind = PLACE_KIND_COUNT - 1;
    while (kind > PLACE_OTHER && !matches_any(functions_of_kind[kind], name))
        kind--;
    return kind;
}

static enum place_kind kind_of_frame(const struct places *places, const struct frame *frame)
{
    uint8_t *known = &places->kinds[frame->function];
    if (!*known)
        *known = 1 + kind_of_function(catalog_string(places->catalog, frame->function));
    bool is_named_in_kernel = (frame->flags & (FRAME_KERNEL | FRAME_UNNAMED)) == FRAME_KERNEL;
    return MAX(*known - 1, is_named_in_kernel ? PLACE_KERNEL : PLACE_OTHER);
}

static enum code_owner owner_of_leaf(const struct places *places, uint32_t stack)
{
    uint8_t *known = &places->owners[catalog_stack(places->catalog, stack)->frame];
    if (!*known)
        *known = 1 + frame_owner(places->catalog, catalog_leaf(places->catalog, stack));
    return *known - 1;
}

/* A program's own functions may be called anything, so only the first of them has a say. */
enum place_kind places_kind_of_stack(const struct places *places, uint32_t stack)
{
    enum place_kind kind = PLACE_UNKNOWN;
    for (; stack; stack = catalog_stack(places->catalog, stack)->caller) {
        kind = MAX(kind, kind_of_frame(places, catalog_leaf(places->catalog, stack)));
        if (owner_of_leaf(places, stack) == CODE_OF_PROGRAM)
            break;
    }
    return kind;
}

static bool is_mechanics(const struct places *places, uint32_t function)
{
    uint8_t *known = &places->mechanics[function];
    if (!*known)
        *known = 1 + matches_any(mechanics_of_waiting, catalog_string(places->catalog, function));
    return *known - 1;
}

static uint32_t mixed(uint32_t key, uint64_t more)
{
    return (uint32_t)(((key ^ more) * UINT64_C(0x9e3779b97f4a7c15)) >> 32) | 1;
}

/* A compiler may make several calls of one line, so the line goes before the address. */
static void add_keys_of_calls(const struct places *places, struct wait_place *place)
{
    unsigned frames = 0;
    for (uint32_t at = place->stack; at && frames < FRAMES_IN_KEY;
         at = catalog_stack(places->catalog, at)->caller) {
        const struct frame *frame = catalog_leaf(places->catalog, at);
        if (frame->flags & FRAME_CUT)
            place->callers_key = 0;
        if (owner_of_leaf(places, at) == CODE_OF_SYSTEM)
            continue;
        place->callers_key = mixed(mixed(place->callers_key, frame->function),
                                   frame->line ? frame->line : frame->offset);
        place->call_key = frames++ ? place->call_key : place->callers_key;
    }
}

/* Returns the kind that the kernel's frames alone give the place. */
static enum place_kind add_kernel_function(const struct places *places, struct wait_place *place)
{
    const struct catalog *catalog = places->catalog;
    enum place_kind kind = PLACE_UNKNOWN;
    bool is_found = false;
    for (uint32_t at = place->stack; at && catalog_leaf(catalog, at)->flags & FRAME_KERNEL;
         at = catalog_stack(catalog, at)->caller) {
        const struct frame *frame = catalog_leaf(catalog, at);
        kind = MAX(kind, kind_of_frame(places, frame));
        if (!is_found)
            place->kernel_function = catalog_string(catalog, frame->function);
        is_found = is_found || !is_mechanics(places, frame->function);
    }
    return kind;
}

static bool has_time_limit(const struct places *places, uint32_t stack)
{
    static const char *const timed[] = {"sem_timedwait*", "sem_clockwait*", NULL};
    for (; stack && owner_of_leaf(places, stack) != CODE_OF_PROGRAM;
         stack = catalog_stack(places->catalog, stack)->caller)
        if (matches_any(timed, catalog_string(places->catalog,
                                              catalog_leaf(places->catalog, stack)->function)))
            return true;
    return false;
}

static struct wait_place describe(const struct places *places, uint32_t stack, const char *channel)
{
    struct wait_place place = {stack, places_kind_of_stack(places, stack),
                               has_time_limit(places, stack)};
    enum place_kind in_kernel = add_kernel_function(places, &place);
    /* A stack that has the kernel's frames was taken in this very wait, and a channel may not be.
     */
    if (channel && in_kernel < PLACE_KERNEL) {
        place.kernel_function = channel;
        in_kernel = MAX(kind_of_function(channel), PLACE_KERNEL);
        place.kind = MAX(place.kind, in_kernel);
    }
    /* A read or a write may be of a device or a file too. */
    if (in_kernel == PLACE_KERNEL && (place.kind == PLACE_INPUT || place.kind == PLACE_OUTPUT))
        place.kind = PLACE_KERNEL;
    /* A kind's functions count as one, since a call that is restarted waits in another. */
    if (in_kernel >= PLACE_KERNEL)
        place.kernel_key = in_kernel == PLACE_KERNEL ? g_str_hash(place.kernel_function) | 1U << 31
                                                     : (uint32_t)in_kernel;
    add_keys_of_calls(places, &place);
    return place;
}

uint32_t places_find(struct places *places, uint32_t stack, uint32_t channel)
{
    uint64_t key = (uint64_t)stack << 32 | channel;
    uint32_t id = GPOINTER_TO_UINT(idmap_get(&places->ids, key));
    if (id || !key)
        return id;
    const struct wait_place added =
        describe(places, stack, channel ? places->channels->pdata[channel - 1] : NULL);
    id = g_array_append_val(places->all, added)->len - 1;
    idmap_put(&places->ids, key, GUINT_TO_POINTER(id));
    return id;
}

uint32_t places_channel(struct places *places, const char *name)
{
    uint32_t number = GPOINTER_TO_UINT(g_hash_table_lookup(places->channel_ids, name));
    if (number || !*name || matches_any(ways_into_kernel, name))
        return number;
    char *kept = g_strdup(name);
    g_ptr_array_add(places->channels, kept);
    g_hash_table_insert(places->channel_ids, kept, GUINT_TO_POINTER(places->channels->len));
    return places->channels->len;
}

void places_init(struct places *places, const struct catalog *catalog)
{
    *places = (struct places){
        .catalog = catalog,
        .all = g_array_set_size(g_array_new(false, true, sizeof(struct wait_place)), 1),
        .channels = g_ptr_array_new_with_free_func(g_free),
        .channel_ids = g_hash_table_new(g_str_hash, g_str_equal),
        .kinds = g_new0(uint8_t, catalog->strings->len),
        .mechanics = g_new0(uint8_t, catalog->strings->len),
        .owners = g_new0(uint8_t, catalog->frames->len),
    };
}

void places_free(struct places *places)
{
    g_free(places->kinds);
    g_free(places->mechanics);
    g_free(places->owners);
    g_array_unref(places->all);
    idmap_free(&places->ids, NULL);
    g_hash_table_unref(places->channel_ids);
    g_ptr_array_unref(places->channels);
}

bool thread_handles_irqs(const struct thread *thread)
{
    return !(thread->flags & THREAD_TRACED) && matches_any(irq_threads, thread->name);
}
