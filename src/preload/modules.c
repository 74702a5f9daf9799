/* Where the program's code is: for walking stacks, and for the host, since a short-lived program is
 * gone before the recorder could read its mappings.
 *
 * A module is believed only in the epoch in which it was seen, so after dlclose() or fork() each is
 * looked for, and reported, again when it is next met. Only one that has the caller's own code is
 * ever read: any other could be closed meanwhile. */
#include "preload/internal.h"

#include <string.h>

#define PAGE_MASK ((uintptr_t)4095)
#define SEGMENT_ARM_EXIDX 0x70000001
#define HINT_BITS 8
/* Generated code and stray addresses are in no module, however often one is searched for. So after
 * a search in vain, there is none for this many times as long as that took. */
#define REST_FACTOR 50
/* The loader's list can change under a reader, so it may seem to have no end. */
#define LINKS_MOST 65536

/* Two threads may add the same module, which does no harm. */
struct module_entry {
    uint32_t version; /* odd while the module is being written */
    struct module module;
};

static struct shelf entries;
/* By a hash of an address: the entry in which it was last found. */
static uint16_t hints[1 << HINT_BITS];
/* The one in the loader's list before the last that was found, where the next is likely to follow.
 */
static const struct link_map *search_start;

static bool covers(const struct module *module, uintptr_t address)
{
    return address - SHARED(module->start) < SHARED(module->end) - SHARED(module->start) &&
           SHARED(module->epoch) == SHARED(preload_process.own_epoch);
}

static bool copy_if_covers(uint32_t index, uintptr_t address, struct module *copy)
{
    const struct module_entry *entry = shelf_at(&entries, sizeof *entry, index);
    if (!entry || !covers(&entry->module, address))
        return false;
    uint32_t version = shared_read(&entry->version);
    *copy = entry->module;
    shared_fence();
    return version % 2 == 0 && SHARED(entry->version) == version && covers(copy, address);
}

static bool look_up(uintptr_t address, struct module *copy)
{
    uint16_t *hint = &hints[(uint32_t)(address >> 14) * 0x9e3779b1U >> (32 - HINT_BITS)];
    if (copy_if_covers(SHARED(*hint), address, copy))
        return true;
    for (uint32_t index = SHARED(entries.count); index-- > 0;) {
        if (copy_if_covers(index, address, copy)) {
            SHARED(*hint) = (uint16_t)index;
            return true;
        }
    }
    return false;
}

static bool store_in(struct module_entry *entry, const struct module *module)
{
    uint32_t version = shared_read(&entry->version);
    if (version % 2 || SHARED(entry->module.epoch) == SHARED(preload_process.own_epoch) ||
        !shared_replace(&entry->version, version, version + 1))
        return false;
    entry->module = *module;
    shared_publish(&entry->version, version + 2);
    return true;
}

/* In the next entry that is out of date, or else in a new one. */
static void store(const struct module *module)
{
    static uint32_t next, next_is_for_epoch;
    uint32_t index = SHARED(next_is_for_epoch) == module->epoch ? SHARED(next) : 0;
    while (index < SHARED(entries.count) &&
           !store_in(shelf_at(&entries, sizeof(struct module_entry), index), module))
        index++;
    struct module_entry *added =
        index < SHARED(entries.count) ? NULL : shelf_add(&entries, sizeof *added, &index);
    if (added)
        store_in(added, module);
    SHARED(next) = index + 1;
    SHARED(next_is_for_epoch) = module->epoch;
}

/* Reports a module, and makes it the thread's last. `object` may be NULL. */
static void note(struct preload_thread *thread, uint32_t epoch, const struct code_mapping *code,
                 const struct object *object)
{
    struct module module = {.start = code->start, .end = code->end, .epoch = epoch};
    for (unsigned i = 0; object && i < object->segment_count; i++) {
        const ElfW(Phdr) *segment = &object->segments[i];
        if (segment->p_type == PT_GNU_EH_FRAME) {
            module.eh_frame_header = object->bias + segment->p_vaddr;
        } else if (segment->p_type == SEGMENT_ARM_EXIDX) {
            module.exidx = object->bias + segment->p_vaddr;
            module.exidx_size = segment->p_memsz;
        }
    }
    module.is_ours = object && object_is_ours(object);
    struct event event = preload_event(thread, KIND_MAPPING);
    event.time_ns--; /* before its uses, also on a clock that moves in steps */
    event.as.mapping.start = code->start & ~PAGE_MASK;
    event.as.mapping.length = ((code->end + PAGE_MASK) & ~PAGE_MASK) - (code->start & ~PAGE_MASK);
    event.as.mapping.offset = code->offset & ~PAGE_MASK;
    event_set_data(&event, code->path, code->path_length);
    if (!event.size || preload_put_watched(thread, &event))
        store(&module);
    else
        module.epoch = 0; /* it is good for this one use, and is to be reported again */
    thread->last_module = module;
}

/* The loader's name for an object can be empty or relative. Returns the length, or 0. */
static size_t path_of(const char *name, bool is_program, char *path)
{
    size_t length = strlen(name);
    long used = 0;
    if (is_program && *name != '/') {
        used = system_read_link(-1, "/proc/self/exe", path, CODE_PATH_MOST);
        return used > 0 && used < CODE_PATH_MOST ? (size_t)used : 0;
    }
    if (!strchr(name, '/'))
        return 0; /* the vDSO */
    if (*name != '/') {
        if ((used = system_call(CALL_GETCWD, (long)path, CODE_PATH_MOST, 0)) <= 0)
            return 0;
        path[used - 1] = '/';
    }
    if ((size_t)used + length > CODE_PATH_MOST)
        return 0;
    memcpy(path + used, name, length);
    return (size_t)used + length;
}

/* Notes the object's code that has `address`, or all of it for 0. `code` is only room. */
static bool note_object(struct preload_thread *thread, uint32_t epoch, const struct object *object,
                        uintptr_t address, struct code_mapping *code)
{
    bool is_noted = false;
    for (unsigned i = 0; i < object->segment_count; i++) {
        const ElfW(Phdr) *segment = &object->segments[i];
        code->start = object->bias + segment->p_vaddr;
        code->end = code->start + segment->p_memsz;
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X) ||
            (address && (address < code->start || address >= code->end)))
            continue;
        code->offset = segment->p_offset;
        code->path_length = path_of(object->name, object == objects_at(0), code->path);
        note(thread, epoch, code, object);
        is_noted = true;
    }
    return is_noted;
}

void modules_note_objects(struct preload_thread *thread)
{
    struct code_mapping code;
    for (uint32_t i = 0; i < objects_count(); i++)
        note_object(thread, SHARED(preload_process.own_epoch), objects_at(i), 0, &code);
}

/* Finding what dlopen() brought. */

/* Whether the program has since moved to a folder where a relative name means another file. */
static bool is_still_named(const char *name, uintptr_t header, char room[CODE_PATH_MOST])
{
    return *name == '/' || (system_read_start(name, room, CODE_PATH_MOST) == CODE_PATH_MOST &&
                            memcmp(room, (const void *)header, CODE_PATH_MOST) == 0);
}

static bool note_link(struct preload_thread *thread, uint32_t epoch, const struct link_map *link,
                      uintptr_t address, struct code_mapping *code)
{
    struct object object;
    if (!object_at_header(link->l_addr, address, &object) ||
        !object_has(&object, (uintptr_t)link->l_ld))
        return false;
    object.name = link->l_name;
    return is_still_named(object.name, link->l_addr, code->path) &&
           note_object(thread, epoch, &object, address, code);
}

/* From glibc 2.35, the loader answers this at once and with no lock. */
static const struct link_map *ask_loader(uintptr_t address)
{
    static void *function;
    static bool has_looked;
    struct {
        uint64_t flags;
        void *start, *end;
        const struct link_map *link;
        uint64_t more[12];
    } answer;
#ifdef PRELOAD_CALLS
    has_looked = true; /* it uses the vector registers, which may hold a traced call's arguments */
#endif
    if (!SHARED(has_looked)) {
        SHARED(function) = find_anywhere("_dl_find_object");
        SHARED(has_looked) = true;
    }
    int (*find)(uintptr_t, void *) = SHARED(function);
    return find && find(address, &answer) == 0 ? answer.link : NULL;
}

static bool can_read_link(const struct link_map *link, uintptr_t *readable_page)
{
    uintptr_t page = (uintptr_t)link & ~PAGE_MASK;
    uintptr_t last_page = ((uintptr_t)(link + 1) - 1) & ~PAGE_MASK;
    if (!link || (uintptr_t)link % sizeof(void *) ||
        (page != *readable_page && !system_can_read(page)) ||
        (last_page != page && !system_can_read(last_page)))
        return false;
    *readable_page = last_page;
    return true;
}

/* Goes along the loader's list without its lock, so any link may have been freed. Linkers put an
 * object's code between its header and its dynamic section. */
static const struct link_map *search_links(const struct link_map *link, uintptr_t address)
{
    uintptr_t readable_page = 0;
    for (unsigned left = LINKS_MOST; left && can_read_link(link, &readable_page); left--) {
        const struct link_map *next = SHARED(link->l_next);
        if (link->l_addr && address >= link->l_addr && address < (uintptr_t)link->l_ld) {
            const struct link_map *before = SHARED(link->l_prev);
            if (!can_read_link(before, &readable_page) || SHARED(before->l_next) != link)
                return NULL;
            SHARED(search_start) = before;
            return link;
        }
        link = next;
    }
    return NULL;
}

static bool search_opened(struct preload_thread *thread, uint32_t epoch, uintptr_t address,
                          struct code_mapping *code)
{
    struct object object;
    /* The first can lead to the loader itself, in whose gaps the kernel may put other objects. */
    const struct link_map *const starts[] = {SHARED(search_start), objects_first_opened()};
    for (size_t i = 0; i < sizeof starts / sizeof *starts; i++) {
        const struct link_map *link = search_links(starts[i], address);
        if (link && note_link(thread, epoch, link, address, code))
            return true;
    }
    if (!maps_find_code(address, code))
        return false;
    note(thread, epoch, code, object_at_header(code->header, address, &object) ? &object : NULL);
    return true;
}

static __attribute__((noinline)) bool find_new(struct preload_thread *thread, uintptr_t address)
{
    const uint32_t epoch = SHARED(preload_process.own_epoch);
    struct code_mapping code;
    for (uint32_t i = 0; i < objects_count(); i++)
        if (object_has(objects_at(i), address))
            return note_object(thread, epoch, objects_at(i), address, &code);
    if (!objects_may_be_more())
        return false;
    const struct link_map *link = ask_loader(address);
    if (link && note_link(thread, epoch, link, address, &code))
        return true;
    uint64_t begin_ns = preload_monotonic_ns();
    if (begin_ns < thread->search_rest_until_ns || !system_can_read(address))
        return false;
    if (search_opened(thread, epoch, address, &code))
        return true;
    thread->search_rest_until_ns = begin_ns + (preload_monotonic_ns() - begin_ns) * REST_FACTOR;
    return false;
}

const struct module *modules_find(struct preload_thread *thread, uintptr_t address)
{
    struct module *module = &thread->last_module;
    if (LIKELY(covers(module, address)) || look_up(address, module))
        return module;
    module->epoch = 0; /* it may be half of a copy */
    return address && find_new(thread, address) ? module : NULL;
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
