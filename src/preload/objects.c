/* The objects that the program started with.
 *
 * dl_iterate_phdr() takes the loader's lock, and whoever has that may be waiting for the caller: in
 * a callback, in free(), or on an old glibc in a constructor. So it is asked at the library's first
 * call, when there is one thread, and the answer is kept. What is opened later is in maps.c. */
#include "preload/internal.h"

#include <string.h>
#include <sys/mman.h>

#define PAGE_BYTES 4096
/* Room for those that objects_keep() adds. */
#define KEPT_MOST 4

/* glibc's. */
extern struct r_debug _r_debug __attribute__((weak)); /* NOLINT: the name is not ours */

/* Called through this variable, so that the library has no PLT: see build.cmake. */
static __typeof__(&dl_iterate_phdr) volatile const linked_iterator = dl_iterate_phdr;

static struct object *objects;
static uint32_t object_count, object_room;
static const struct link_map *first_link;
/* The loader's own entry for the last of them; NULL if that is not known. */
static const struct link_map *last_link;

bool object_has(const struct object *object, uintptr_t address)
{
    for (unsigned i = 0; i < object->segment_count; i++) {
        const ElfW(Phdr) *segment = &object->segments[i];
        if (segment->p_type == PT_LOAD &&
            address - (object->bias + segment->p_vaddr) < segment->p_memsz)
            return true;
    }
    return false;
}

bool object_is_ours(const struct object *object)
{
    return object_has(object, (uintptr_t)&objects);
}

uintptr_t object_dynamic(const struct object *object, long tag)
{
    const ElfW(Dyn) *entry = NULL;
    for (unsigned i = 0; i < object->segment_count; i++)
        if (object->segments[i].p_type == PT_DYNAMIC)
            entry = (const void *)(object->bias + object->segments[i].p_vaddr);
    for (; entry && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return entry->d_un.d_ptr;
    return 0;
}

void *object_table(const struct object *object, long tag)
{
    /* Some loaders relocate these in place, and some do not. */
    uintptr_t address = object_dynamic(object, tag);
    return (void *)(!address || object_has(object, address) ? address : address + object->bias);
}

const char *object_soname(const struct object *object)
{
    uintptr_t offset = object_dynamic(object, DT_SONAME);
    return offset ? (const char *)object_table(object, DT_STRTAB) + offset : "";
}

bool object_overwrite(const struct object *object, void *place, uintptr_t value)
{
    const uintptr_t page_bytes = system_page_size();
    const uintptr_t page = (uintptr_t)place & -page_bytes;
    long access = PROT_READ;
    bool is_relocated_only = false;
    for (unsigned i = 0; i < object->segment_count; i++) {
        const ElfW(Phdr) *segment = &object->segments[i];
        const uintptr_t start = object->bias + segment->p_vaddr;
        if (segment->p_type == PT_LOAD && (uintptr_t)place - start < segment->p_memsz)
            access |= (segment->p_flags & PF_X ? PROT_EXEC : 0) |
                      (segment->p_flags & PF_W ? PROT_WRITE : 0);
        if (segment->p_type == PT_GNU_RELRO && (uintptr_t)place >= start)
            is_relocated_only = page + page_bytes <= start + segment->p_memsz;
    }
    if (system_call(CALL_MPROTECT, (long)page, (long)page_bytes, access | PROT_WRITE) != 0)
        return false;
    *(volatile uintptr_t *)place = value;
    system_call(CALL_MPROTECT, (long)page, (long)page_bytes,
                is_relocated_only ? PROT_READ : access);
    return true;
}

struct object object_of(const struct dl_phdr_info *info)
{
    struct object object = {info->dlpi_addr, info->dlpi_phdr, info->dlpi_phnum,
                            info->dlpi_name ? info->dlpi_name : ""};
    return object;
}

static int note_object(struct dl_phdr_info *info, size_t size, void *context)
{
    uint32_t *count = context;
    (void)size;
    if (*count < object_room)
        objects[*count] = object_of(info);
    ++*count;
    return 0;
}

bool object_at_header(uintptr_t header, uintptr_t address, struct object *object)
{
    const ElfW(Ehdr) *elf = (const void *)header;
    if (!header || header % PAGE_BYTES || !system_can_read(header) ||
        memcmp(elf->e_ident, ELFMAG, SELFMAG) != 0 || elf->e_phoff > PAGE_BYTES ||
        elf->e_phoff + elf->e_phnum * sizeof(ElfW(Phdr)) > PAGE_BYTES)
        return false;
    *object = (struct object){0, (const void *)(header + elf->e_phoff), elf->e_phnum, ""};
    for (unsigned i = object->segment_count; i-- > 0;)
        if (object->segments[i].p_type == PT_LOAD && !object->segments[i].p_offset)
            object->bias = header - object->segments[i].p_vaddr;
    return object_has(object, address);
}

/* A sanitizer replaces dl_iterate_phdr(), and allocates before its own version is ready. */
static __typeof__(&dl_iterate_phdr) find_iterator(void)
{
    __typeof__(&dl_iterate_phdr) found = NULL;
    struct object object;
    for (const struct link_map *link = &_r_debug ? _r_debug.r_map : NULL; link; link = link->l_next)
        if (object_at_header(link->l_addr, (uintptr_t)link->l_ld, &object) &&
            find_in_object(&object, "gnu_get_libc_version") &&
            (found = find_in_object(&object, "dl_iterate_phdr")))
            return found;
    return linked_iterator;
}

void objects_each_loaded(int (*take)(struct dl_phdr_info *, size_t, void *), void *context)
{
    linked_iterator(take, context);
}

static const struct link_map *find_last_link(void)
{
    const struct r_debug *debug = (const void *)object_dynamic(&objects[0], DT_DEBUG);
    if (!debug)
        debug = &_r_debug;
    const struct link_map *link = first_link = debug ? debug->r_map : NULL;
    while (link && link->l_next)
        link = link->l_next;
    return link;
}

uint32_t objects_count(void)
{
    uint32_t count = shared_read(&object_count);
    if (UNLIKELY(!count)) {
        __typeof__(&dl_iterate_phdr) iterate = find_iterator();
        iterate(note_object, &count);
        if (!(objects = memory_take((count + KEPT_MOST) * sizeof *objects)))
            return 0;
        object_room = count + KEPT_MOST;
        count = 0;
        iterate(note_object, &count);
        count = count < object_room ? count : object_room;
        last_link = find_last_link();
        shared_publish(&object_count, count);
    }
    return count;
}

const struct object *objects_at(uint32_t index)
{
    return &objects[index];
}

void objects_keep(const struct object *object)
{
    static uint32_t is_adding;
    if (!shared_replace(&is_adding, 0, 1))
        return;
    uint32_t count = objects_count();
    if (count < object_room) {
        objects[count] = *object;
        shared_publish(&object_count, count + 1);
    }
    shared_publish(&is_adding, 0);
}

void objects_forget_closed(void)
{
    for (uint32_t i = 0; i < objects_count(); i++) {
        if (objects[i].segment_count && !system_can_read((uintptr_t)objects[i].segments)) {
            SHARED(objects[i].segment_count) = 0;
            SHARED(last_link) = NULL;
        }
    }
}

bool objects_may_be_more(void)
{
    const struct link_map *last = SHARED(last_link);
    return !last || SHARED(last->l_next);
}

const struct link_map *objects_first_opened(void)
{
    const struct link_map *last = SHARED(last_link);
    return last ? SHARED(last->l_next) : first_link;
}

const struct object *objects_ours(void)
{
    uint32_t index = 0;
    while (index + 1 < objects_count() && !object_is_ours(objects_at(index)))
        index++;
    return objects_at(index);
}

const ElfW(Ehdr) * objects_own_header(void)
{
    return (const void *)objects_ours()->bias;
}
