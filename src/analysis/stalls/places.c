#include "analysis/stalls/places.h"

#include "trace/sites.h"

#include <fnmatch.h>
#include <string.h>

/* Names are matched without their leading underscores. Kernel names are those of 2.6.32 to 6.x. */
static const char *const fault_functions[] = {
    "*page_fault",  "handle_mm_fault", "do_user_addr_fault", "filemap_fault",
    "do_swap_page", "do_DataAbort",    "do_mem_abort",       NULL};
static const char *const lock_functions[] = {
    "*pthread_mutex_*lock*",  "*pthread_rwlock_*lock*", "*lll_lock_wait*", "futex_lock_pi",
    "*locks_lock_inode_wait", "flock_lock_*",           "fcntl_setlk*",    NULL};
static const char *const timer_functions[] = {"*nanosleep*", "timerfd_read*", NULL};
static const char *const idle_functions[] = {"*pthread_cond_*",
                                             "*sem_*wait*",
                                             "*pthread_barrier_wait",
                                             "*pthread_*join*",
                                             "ep_poll",
                                             "do_select",
                                             "do_sys_poll",
                                             "poll_schedule_timeout*",
                                             "*epoll_*wait*",
                                             "pipe_read",
                                             "pipe_wait",
                                             "anon_pipe_read",
                                             "eventfd_read",
                                             "*sigtimedwait*",
                                             "*sigsuspend*",
                                             "*sys_pause",
                                             "signalfd_*",
                                             "do_wait",
                                             "*_accept",
                                             "*recvmsg",
                                             "*_for_more_packets",
                                             "sk_wait_data",
                                             "unix_stream_*",
                                             "n_tty_read",
                                             "*msgrcv",
                                             "*semtimedop",
                                             "wq_sleep*",
                                             "*mq_timedreceive",
                                             "inotify_read",
                                             NULL};
static const char *const waiting_functions[] = {"*schedule*",
                                                "context_switch",
                                                "*switch_to*",
                                                "finish_task_switch*",
                                                "*wait_for_co*",
                                                "msleep*",
                                                "usleep_range*",
                                                "*trace*",
                                                "perf_*",
                                                "bpf_*",
                                                NULL};
static const char *const irq_threads[] = {"irq/*",     "IRQ-*",    "ksoftirqd*", "sirq-*",
                                          "softirq-*", "ktimers*", NULL};

static bool matches_any(const char *const *patterns, const char *name)
{
    name += strspn(name, "_");
    for (; *patterns; patterns++)
        if (fnmatch(*patterns, name, 0) == 0)
            return true;
    return false;
}

static enum place_kind kind_of_function(const char *name)
{
    if (strpbrk(name, ":(")) /* C++, whose parameters could match too */
        return PLACE_OTHER;
    return matches_any(fault_functions, name)                         ? PLACE_FAULT
           : matches_any(lock_functions, name)                        ? PLACE_LOCK
           : matches_any(idle_functions, name)                        ? PLACE_IDLE
           : g_str_has_prefix(name + strspn(name, "_"), "futex_wait") ? PLACE_FUTEX
           : matches_any(timer_functions, name)                       ? PLACE_TIMER
                                                                      : PLACE_OTHER;
}

static void add_place_key(struct places *places, uint32_t place_id)
{
    enum place_kind place = place_kind_of(places, place_id);
    const char *function = place == PLACE_KERNEL ? places_kernel_function(places, place_id) : NULL;
    uint32_t place_key = function ? g_str_hash(function) << PLACE_KEY_KIND_BITS | place
                         : place > PLACE_KERNEL ? place
                                                : 0;
    g_array_append_val(places->place_keys, place_key);
}

/* The places are in order of how much they tell, so a stack's is the greatest of its frames'. */
void places_init(struct places *places, const struct catalog *catalog)
{
    uint8_t *of_function = g_new0(uint8_t, catalog->strings->len);

    *places = (struct places){
        .catalog = catalog,
        .stack_count = catalog->stacks->len,
        .kinds = g_byte_array_set_size(g_byte_array_new(), catalog->stacks->len),
        .place_keys = g_array_sized_new(false, false, sizeof(uint32_t), catalog->stacks->len),
        .mechanics = g_new0(uint8_t, catalog->strings->len),
        .channels = g_ptr_array_new_with_free_func(g_free),
        .id_of_channel = g_hash_table_new(g_str_hash, g_str_equal),
    };
    uint8_t *of_stack = places->kinds->data;
    of_stack[0] = PLACE_UNKNOWN;
    for (guint id = 1; id < catalog->stacks->len; id++) {
        const struct frame *frame = catalog_leaf(catalog, id);
        uint32_t function = frame->function;
        uint32_t caller = catalog_stack(catalog, id)->caller;
        if (!of_function[function])
            of_function[function] = kind_of_function(catalog_string(catalog, function));
        enum place_kind place = of_function[function];
        if (place == PLACE_OTHER && (frame->flags & (FRAME_KERNEL | FRAME_UNNAMED)) == FRAME_KERNEL)
            place = PLACE_KERNEL;
        of_stack[id] = MAX(place, caller < id ? of_stack[caller] : 0);
    }
    for (guint id = 0; id < catalog->stacks->len; id++)
        add_place_key(places, id);
    g_free(of_function);
}

void places_free(struct places *places)
{
    g_free(places->mechanics);
    g_array_unref(places->place_keys);
    g_byte_array_unref(places->kinds);
    g_hash_table_unref(places->id_of_channel);
    g_ptr_array_unref(places->channels);
}

uint32_t places_channel(struct places *places, const char *name)
{
    uint32_t place_id = GPOINTER_TO_UINT(g_hash_table_lookup(places->id_of_channel, name));
    if (place_id || !*name)
        return place_id;
    uint8_t place = MAX(kind_of_function(name), PLACE_KERNEL);
    char *kept = g_strdup(name);
    place_id = places->kinds->len;
    g_byte_array_append(places->kinds, &place, 1);
    g_ptr_array_add(places->channels, kept);
    g_hash_table_insert(places->id_of_channel, kept, GUINT_TO_POINTER(place_id));
    add_place_key(places, place_id);
    return place_id;
}

const struct frame *places_program_frame(const struct places *places, uint32_t stack)
{
    const struct catalog *catalog = places->catalog;
    for (stack = site_of_stack(catalog, stack); stack;
         stack = catalog_stack(catalog, stack)->caller)
        if (!(catalog_leaf(catalog, stack)->flags & (FRAME_KERNEL | FRAME_CUT)))
            return catalog_leaf(catalog, stack);
    return NULL;
}

static bool is_mechanics(const struct places *places, uint32_t function)
{
    uint8_t *known = &places->mechanics[function];
    if (!*known)
        *known = 1 + matches_any(waiting_functions, catalog_string(places->catalog, function));
    return *known - 1;
}

const char *places_kernel_function(const struct places *places, uint32_t place_id)
{
    const struct catalog *catalog = places->catalog;
    const char *name = NULL;
    if (place_id >= places->stack_count)
        return places->channels->pdata[place_id - places->stack_count];
    for (; place_id && catalog_leaf(catalog, place_id)->flags & FRAME_KERNEL;
         place_id = catalog_stack(catalog, place_id)->caller) {
        name = catalog_string(catalog, catalog_leaf(catalog, place_id)->function);
        if (!is_mechanics(places, catalog_leaf(catalog, place_id)->function))
            break;
    }
    return name;
}

bool thread_handles_irqs(const struct thread *thread)
{
    return !(thread->flags & THREAD_TRACED) && matches_any(irq_threads, thread->name);
}
