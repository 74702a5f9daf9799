/* Where the program's code is: for walking stacks, and for the host, since a short-lived program is
 * gone before the recorder could read its mappings.
 *
 * A module is believed only in the epoch in which it was last seen, so after dlclose() or fork()
 * each is looked for, and reported, again. */
#include "preload/internal.h"

#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>

#define MODULES_MOST 4096
#define PAGE_MASK ((uintptr_t)4095)
#define SEGMENT_ARM_EXIDX 0x70000001
/* Generated code and stray addresses are in no module, however often /proc is read. So after a
 * reading in vain, it is left alone for this many times as long as that took. */
#define REST_FACTOR 50
/* Another thread's dlclose() can end the epoch during a search. */
#define TRIES_MOST 4

enum module_state {
    MODULE_UNUSED,
    MODULE_COMING,
    MODULE_LOADED,
};

/* Two threads may add the same module, which does no harm. */
static struct module modules[MODULES_MOST];
static uint32_t module_count;

static bool covers(const struct module *module, uintptr_t address)
{
    return shared_read(&module->state) == MODULE_LOADED && address >= module->start &&
           address < module->end && SHARED(module->epoch) == SHARED(preload_process.own_epoch);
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

static void find_tables(struct module *module, const struct object *object)
{
    for (unsigned i = 0; i < object->segment_count; i++) {
        const ElfW(Phdr) *segment = &object->segments[i];
        if (segment->p_type == PT_GNU_EH_FRAME) {
            module->eh_frame_header = object->bias + segment->p_vaddr;
        } else if (segment->p_type == SEGMENT_ARM_EXIDX) {
            module->exidx = object->bias + segment->p_vaddr;
            module->exidx_size = segment->p_memsz;
        }
    }
    module->is_ours = object_is_ours(object);
}

/* Not until the caller's own stack or code is in the module: any other could be closed meanwhile.
 */
static void read_header(struct module *module, uintptr_t address)
{
    const ElfW(Ehdr) *header = (const void *)SHARED(module->unread_header);
    if (header && system_can_read((uintptr_t)header) &&
        memcmp(header->e_ident, ELFMAG, SELFMAG) == 0 && header->e_phoff <= PAGE_MASK &&
        header->e_phoff + header->e_phnum * sizeof(ElfW(Phdr)) <= PAGE_MASK + 1) {
        struct object object = {0, (const void *)((const char *)header + header->e_phoff),
                                header->e_phnum, ""};
        for (unsigned i = 0; i < object.segment_count; i++)
            if (object.segments[i].p_type == PT_LOAD && !object.segments[i].p_offset)
                object.bias = (uintptr_t)header - object.segments[i].p_vaddr;
        if (object_has(&object, address))
            find_tables(module, &object);
    }
    shared_fence();
    SHARED(module->unread_header) = 0;
}

struct scan {
    struct preload_thread *thread;
    uint32_t epoch;
};

static bool report(const struct scan *scan, const struct code_mapping *code)
{
    struct event event = preload_event(scan->thread, KIND_MAPPING);
    event.time_ns--; /* before its uses, also on a clock that moves in steps */
    event.as.mapping.start = code->start & ~PAGE_MASK;
    event.as.mapping.length = ((code->end + PAGE_MASK) & ~PAGE_MASK) - (code->start & ~PAGE_MASK);
    event.as.mapping.offset = code->offset & ~PAGE_MASK;
    event_set_data(&event, code->path, code->path_length);
    return !event.size || preload_put_watched(scan->thread, &event);
}

static struct module *find_same(const struct code_mapping *code)
{
    for (struct module *module = modules; module < modules + count_modules(); module++)
        if (shared_read(&module->state) == MODULE_LOADED && module->start == code->start &&
            module->end == code->end && module->file == code->file)
            return module;
    return NULL;
}

/* `object` is NULL for code that /proc told of. */
static void note(const struct scan *scan, const struct code_mapping *code,
                 const struct object *object)
{
    if (look_up(code->start) || look_up(code->end - 1) || !report(scan, code))
        return;
    struct module *module = find_same(code);
    if (module) {
        SHARED(module->epoch) = scan->epoch;
    } else if ((module = claim_entry())) {
        struct module fresh = {.start = code->start,
                               .end = code->end,
                               .unread_header = code->header,
                               .file = code->file,
                               .state = MODULE_COMING,
                               .epoch = scan->epoch};
        *module = fresh;
        if (object)
            find_tables(module, object);
        shared_publish(&module->state, MODULE_LOADED);
    }
}

/* The loader's name for an object can be empty or relative. Returns the length, or 0. */
static size_t path_of(const char *name, bool is_program, char *path)
{
    size_t length = strlen(name);
    long used = 0;
    if (is_program && *name != '/') {
        used = preload_syscall(SYS_readlinkat, AT_FDCWD, (long)"/proc/self/exe", (long)path,
                               CODE_PATH_MOST);
        return used > 0 && used < CODE_PATH_MOST ? (size_t)used : 0;
    }
    if (!strchr(name, '/'))
        return 0; /* the vDSO */
    if (*name != '/') {
        if ((used = preload_syscall(SYS_getcwd, (long)path, CODE_PATH_MOST, 0, 0)) <= 0)
            return 0;
        path[used - 1] = '/';
    }
    if ((size_t)used + length > CODE_PATH_MOST)
        return 0;
    memcpy(path + used, name, length);
    return (size_t)used + length;
}

static void note_object(const struct scan *scan, const struct object *object, bool is_program)
{
    struct code_mapping code;
    for (unsigned i = 0; i < object->segment_count; i++) {
        const ElfW(Phdr) *segment = &object->segments[i];
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X))
            continue;
        code.start = object->bias + segment->p_vaddr;
        code.end = code.start + segment->p_memsz;
        code.offset = segment->p_offset;
        code.header = code.file = 0;
        code.path_length = path_of(object->name, is_program, code.path);
        note(scan, &code, object);
    }
}

static void note_first_objects(const struct scan *scan)
{
    static uint32_t noted_epoch;
    if (shared_read(&noted_epoch) == scan->epoch)
        return;
    uint32_t lost = SHARED(preload_process.area->lost);
    for (uint32_t i = 0; i < objects_count(); i++)
        note_object(scan, objects_at(i), i == 0);
    if (SHARED(preload_process.area->lost) == lost)
        shared_publish(&noted_epoch, scan->epoch);
}

void modules_note_objects(struct preload_thread *thread)
{
    const struct scan scan = {thread, SHARED(preload_process.own_epoch)};
    note_first_objects(&scan);
}

static void note_mapping(void *scan, const struct code_mapping *code)
{
    note(scan, code, NULL);
}

static void drop_unseen(const struct scan *scan)
{
    for (struct module *module = modules; module < modules + count_modules(); module++)
        if (shared_read(&module->state) == MODULE_LOADED && module->file &&
            (int32_t)(scan->epoch - SHARED(module->epoch)) > 0)
            shared_replace(&module->state, MODULE_LOADED, MODULE_UNUSED);
}

/* Reports all that was opened later, since a lock's variable can be in any of it. */
static struct module *find_opened(struct scan *scan, uintptr_t address)
{
    uint64_t *rests_until_ns = &scan->thread->maps_rest_until_ns;
    uint64_t begin_ns = preload_monotonic_ns();
    if (begin_ns < *rests_until_ns || !system_can_read(address))
        return NULL;
    if (maps_each_code(note_mapping, scan))
        drop_unseen(scan);
    struct module *module = look_up(address);
    if (!module && scan->epoch == SHARED(preload_process.own_epoch))
        *rests_until_ns = begin_ns + (preload_monotonic_ns() - begin_ns) * REST_FACTOR;
    return module;
}

static __attribute__((noinline)) const struct module *find_slowly(struct preload_thread *thread,
                                                                  uintptr_t address)
{
    struct module *module = NULL;
    struct scan scan = {thread, 0};
    for (int tries = 0;
         !module && scan.epoch != SHARED(preload_process.own_epoch) && tries < TRIES_MOST;
         tries++) {
        scan.epoch = SHARED(preload_process.own_epoch);
        note_first_objects(&scan);
        module = look_up(address);
        if (!module && objects_may_be_more())
            module = find_opened(&scan, address);
    }
    if (!module)
        return NULL;
    if (SHARED(module->unread_header))
        read_header(module, address);
    shared_fence();
    return thread->last_module = module;
}

const struct module *modules_find(struct preload_thread *thread, uintptr_t address)
{
    const struct module *module = thread->last_module;
    return module && covers(module, address) && !SHARED(module->unread_header)
               ? module
               : find_slowly(thread, address);
}

void preload_note_code(struct preload_thread *thread, uintptr_t address)
{
    modules_find(thread, address);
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
    objects_forget_closed();
    shared_add(&preload_process.own_epoch, 1);
    return result;
}
