/* Where the program's code is: for walking stacks, and for the host, since a short-lived program is
 * gone before the recorder could read its mappings. */
#include "preload/internal.h"

#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>

#define MODULES_MOST 4096
#define PAGE_MASK ((uintptr_t)4095)
/* Either could hold a lock that the other needs, so neither waits for ever. */
#define ITERATOR_PAUSES_MOST 40
#define FORKER_PAUSES_MOST 4000
#define PATH_MOST 512
#define SEGMENT_ARM_EXIDX 0x70000001

enum module_state {
    MODULE_UNUSED,
    MODULE_COMING,
    MODULE_LOADED,
};

/* Two threads may add the same module, which does no harm. */
static struct module modules[MODULES_MOST];
static uint32_t module_count;
static uint32_t iterating, forking;
static PRELOAD_TLS bool is_forking;

void modules_each(int (*take)(struct dl_phdr_info *, size_t, void *), void *context)
{
    shared_add(&iterating, 1);
    for (unsigned pauses = 0; SHARED(forking) && !is_forking && pauses < ITERATOR_PAUSES_MOST;
         pauses++) {
        shared_add(&iterating, (uint32_t)-1);
        system_pause();
        shared_add(&iterating, 1);
    }
    dl_iterate_phdr(take, context);
    shared_add(&iterating, (uint32_t)-1);
}

void modules_before_fork(void)
{
    is_forking = true;
    shared_add(&forking, 1);
    for (unsigned pauses = 0; SHARED(iterating) && pauses < FORKER_PAUSES_MOST; pauses++)
        system_pause();
}

void modules_after_fork(bool in_child)
{
    is_forking = false;
    if (in_child)
        forking = iterating = 0;
    else
        shared_add(&forking, (uint32_t)-1);
}

bool module_info_has(const struct dl_phdr_info *info, uintptr_t address)
{
    for (unsigned i = 0; i < info->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &info->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD &&
            address - (info->dlpi_addr + segment->p_vaddr) < segment->p_memsz)
            return true;
    }
    return false;
}

static bool covers(const struct module *module, uintptr_t address)
{
    return shared_read(&module->state) == MODULE_LOADED && address >= module->start &&
           address < module->end;
}

static uint32_t count_modules(void)
{
    uint32_t count = SHARED(module_count);
    return count < MODULES_MOST ? count : MODULES_MOST;
}

static struct module *look_up(uintptr_t address)
{
    for (uint32_t i = 0, count = count_modules(); i < count; i++)
        if (covers(&modules[i], address))
            return &modules[i];
    return NULL;
}

static struct module *claim_entry(void)
{
    for (uint32_t i = 0; i < MODULES_MOST; i++) {
        if (SHARED(modules[i].state) != MODULE_UNUSED ||
            !shared_replace(&modules[i].state, MODULE_UNUSED, MODULE_COMING))
            continue;
        for (uint32_t count; (count = SHARED(module_count)) <= i;)
            shared_replace(&module_count, count, i + 1);
        return &modules[i];
    }
    return NULL;
}

static struct module *add(const struct dl_phdr_info *info, const ElfW(Phdr) * code)
{
    struct module *module = claim_entry();
    if (!module)
        return NULL;
    module->start = info->dlpi_addr + code->p_vaddr;
    module->end = module->start + code->p_memsz;
    module->eh_frame_header = module->exidx = module->exidx_size = 0;
    module->reported_epoch = 0;
    module->is_ours = module_info_has(info, (uintptr_t)modules);
    for (unsigned i = 0; i < info->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &info->dlpi_phdr[i];
        if (segment->p_type == PT_GNU_EH_FRAME) {
            module->eh_frame_header = info->dlpi_addr + segment->p_vaddr;
        } else if (segment->p_type == SEGMENT_ARM_EXIDX) {
            module->exidx = info->dlpi_addr + segment->p_vaddr;
            module->exidx_size = segment->p_memsz;
        }
    }
    shared_publish(&module->state, MODULE_LOADED);
    return module;
}

struct scan {
    struct preload_thread *thread;
    unsigned objects;
};

/* The loader's name for an object can be empty or relative. Returns the length, or 0. */
static size_t path_of(const struct dl_phdr_info *info, bool is_program, char *path)
{
    const char *name = info->dlpi_name ? info->dlpi_name : "";
    size_t length = strlen(name);
    long used = 0;
    if (is_program && *name != '/') {
        used = preload_syscall(SYS_readlinkat, AT_FDCWD, (long)"/proc/self/exe", (long)path,
                               PATH_MOST);
        return used > 0 && used < PATH_MOST ? (size_t)used : 0;
    }
    if (!strchr(name, '/'))
        return 0; /* the vDSO */
    if (*name != '/') {
        if ((used = preload_syscall(SYS_getcwd, (long)path, PATH_MOST, 0, 0)) <= 0)
            return 0;
        path[used - 1] = '/';
    }
    if ((size_t)used + length > PATH_MOST)
        return 0;
    memcpy(path + used, name, length);
    return (size_t)used + length;
}

static bool report(struct scan *scan, const struct dl_phdr_info *info, const ElfW(Phdr) * code)
{
    char path[PATH_MOST];
    uintptr_t start = info->dlpi_addr + code->p_vaddr;
    struct event event = preload_event(scan->thread, KIND_MAPPING);
    event.time_ns--; /* before its uses, also on a clock that moves in steps */
    event.as.mapping.start = start & ~PAGE_MASK;
    event.as.mapping.length = ((start & PAGE_MASK) + code->p_memsz + PAGE_MASK) & ~PAGE_MASK;
    event.as.mapping.offset = code->p_offset & ~PAGE_MASK;
    event_set_data(&event, path, path_of(info, scan->objects == 0, path));
    return !event.size || preload_put_watched(scan->thread, &event);
}

static int scan_object(struct dl_phdr_info *info, size_t size, void *context)
{
    struct scan *scan = context;
    uint32_t epoch = SHARED(preload_process.own_epoch);
    (void)size;
    for (unsigned i = 0; i < info->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &info->dlpi_phdr[i];
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X))
            continue;
        struct module *module = look_up(info->dlpi_addr + segment->p_vaddr);
        if (!module)
            module = add(info, segment);
        if (module && module->reported_epoch != epoch && report(scan, info, segment))
            module->reported_epoch = epoch;
    }
    scan->objects++;
    return 0;
}

void modules_scan(struct preload_thread *thread)
{
    struct scan scan = {thread, 0};
    modules_each(scan_object, &scan);
}

const struct module *modules_find(struct preload_thread *thread, uintptr_t address)
{
    const struct module *module = thread->last_module;
    if (!module || !covers(module, address))
        module = look_up(address);
    if (!module || module->reported_epoch != SHARED(preload_process.own_epoch)) {
        /* Another thread may have the loader's lock, in a callback that wants one of this one's. */
        if (thread->held_count && threads_count() > 1)
            return module;
        modules_scan(thread);
        module = look_up(address);
    }
    if (module)
        thread->last_module = module;
    return module;
}

void preload_note_code(struct preload_thread *thread, uintptr_t address)
{
    modules_find(thread, address);
}

static int is_loaded(struct dl_phdr_info *info, size_t size, void *context)
{
    uintptr_t *address = context;
    (void)size;
    if (module_info_has(info, *address))
        *address = 0;
    return !*address;
}

/* dlopen() is left alone: it finds $ORIGIN and the run path from its caller's address. */
PRELOAD_EXPORT int dlclose(void *handle)
{
    struct preload_thread *thread = preload_enter(EVENTS_WAITS | EVENTS_LOCKS);
    if (thread) {
        locks_report_counts(thread); /* while their addresses mean what they did */
        preload_leave(thread);
    }
    int result = PRELOAD_REAL(dlclose)(handle);
    for (uint32_t i = 0; i < count_modules(); i++) {
        uintptr_t address = shared_read(&modules[i].state) == MODULE_LOADED ? modules[i].start : 0;
        if (address)
            modules_each(is_loaded, &address);
        if (address)
            shared_replace(&modules[i].state, MODULE_LOADED, MODULE_UNUSED);
    }
    shared_add(&preload_process.own_epoch, 1);
    if ((thread = preload_enter(EVENTS_PRELOADED))) {
        modules_scan(thread);
        preload_leave(thread);
    }
    return result;
}
