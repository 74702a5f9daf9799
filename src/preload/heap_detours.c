/* Ways into the allocator that pass the library by. A block that came one way and left by another
 * would look like a leak or a bad free.
 *
 * A plug-in opened with RTLD_DEEPBIND looks in the C library before it looks here, so under `-e
 * heap` the allocator's own symbols are made to lead here too. So are jemalloc's further functions.
 * Those cannot be exported, since programs ask for them to find out whether they have jemalloc. */
#include "preload/heap.h"

#include "preload/checks.h"
#include "preload/internal.h"

#include <string.h>
#include <sys/mman.h>

#define DETOURS_MOST 48

#if __SIZEOF_LONG__ == 8
#define SYMBOL_OF(info) ELF64_R_SYM(info)
#else
#define SYMBOL_OF(info) ELF32_R_SYM(info)
#endif

static struct detour {
    const char *name;
    void *original, *ours;
} detours[DETOURS_MOST];
static uint32_t detour_count;

static const struct detour *detour_named(const char *name)
{
    for (uint32_t i = 0; i < shared_read(&detour_count); i++)
        if (strncmp(detours[i].name, name, SIZE_MAX / 2) == 0)
            return &detours[i];
    return NULL;
}

void *heap_find_unguarded(void **found, const char *name)
{
    const struct detour *detour = detour_named(name);
    if (detour)
        return SHARED(*found) = detour->original;
    return preload_find_once(found, name);
}

void *heap_find_once(void **found, const char *name)
{
    void *guarded = checks_allocator(name);
    return guarded ? SHARED(*found) = guarded : heap_find_unguarded(found, name);
}

/* The first object after the library that defines `name`, and its symbol; or NULL. */
static const struct object *definer_of(const char *name, const ElfW(Sym) * *symbol)
{
    for (const struct object *object = objects_ours() + 1; object < objects_at(objects_count());
         object++)
        if ((*symbol = find_symbol(object, name)))
            return object;
    return NULL;
}

const struct object *heap_allocator(void)
{
    const ElfW(Sym) *unused = NULL;
    return definer_of("malloc", &unused);
}

bool heap_allocator_is_libc(void)
{
    return heap_allocator() && find_symbol(heap_allocator(), "getpagesize");
}

/* Has whoever looks `name` up from now on find `ours`. False if that could not be done. */
static bool add_detour(const char *name, void *ours)
{
    const ElfW(Sym) *symbol = NULL;
    const struct object *object = definer_of(name, &symbol);
    if (!object || ELF32_ST_TYPE(symbol->st_info) != STT_FUNC || detour_count == DETOURS_MOST)
        return !object;
    detours[detour_count] = (struct detour){name, (void *)(object->bias + symbol->st_value), ours};
    shared_publish(&detour_count, detour_count + 1);
    return object_overwrite(object, (void *)&symbol->st_value, (uintptr_t)ours - object->bias);
}

static bool contains(const char *text, const char *part)
{
    while (*text && strncmp(text, part, strlen(part)) != 0)
        text++;
    return *text;
}

/* As the names of the allocators' own functions go: tc_malloc(), mi_free(), mi_strdup(). A block
 * that xallocx() resizes stays where it is, and keeps its first size in the trace. */
static bool may_move_blocks(const char *name)
{
    static const char *const parts[] = {"alloc", "free", "_new", "_delete", "dup"};
    static const char *const harmless[] = {"malloc_", "nallocx", "sallocx",
                                           "xallocx", "_size",   "_ZN"};
    bool may = false;
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        may |= contains(name, parts[i]);
    for (size_t i = 0; i < sizeof harmless / sizeof *harmless; i++)
        may &= !contains(name, harmless[i]) || contains(name, "free");
    return may;
}

/* Goes through one table of what `object` takes from others: what it has already looked up is led
 * here. False if it takes something from `allocator` that cannot be followed. */
static bool follow_imports(const struct object *object, const struct object *allocator,
                           long table_tag, long size_tag, bool has_addends)
{
    const char *table = object_table(object, table_tag);
    const char *strings = object_table(object, DT_STRTAB);
    const ElfW(Sym) *symbols = object_table(object, DT_SYMTAB);
    const size_t size = table ? object_dynamic(object, size_tag) : 0;
    bool follows_all = true;
    for (size_t at = 0; at < size; at += has_addends ? sizeof(ElfW(Rela)) : sizeof(ElfW(Rel))) {
        const ElfW(Rel) *relocation = (const void *)(table + at);
        const ElfW(Sym) *symbol = &symbols[SYMBOL_OF(relocation->r_info)];
        const char *name = strings + symbol->st_name;
        void **place = (void **)(object->bias + relocation->r_offset);
        if (symbol->st_shndx != SHN_UNDEF || !find_symbol(allocator, name) ||
            find_symbol(objects_ours(), name))
            continue;
        const struct detour *detour = detour_named(name);
        if (!detour)
            follows_all &= !may_move_blocks(name);
        else if ((uintptr_t)place % sizeof *place == 0 && *place == detour->original)
            follows_all &= object_overwrite(object, place, (uintptr_t)detour->ours);
    }
    return follows_all;
}

/* jemalloc's. */

static void *own_mallocx(size_t size, int flags)
{
    RETURN_RECORDED(HEAP_REAL_NAMED(__typeof__(&own_mallocx), "mallocx")(size, flags), size);
}

static void *own_rallocx(void *old, size_t size, int flags)
{
    RETURN_MOVED(HEAP_REAL_NAMED(__typeof__(&own_rallocx), "rallocx")(old, size, flags), old, size);
}

static void own_dallocx(void *block, int flags)
{
    FREE_RECORDED(HEAP_REAL_NAMED(__typeof__(&own_dallocx), "dallocx")(block, flags), block,
                  FAMILY_ANY);
}

static void own_sdallocx(void *block, size_t size, int flags)
{
    FREE_RECORDED(HEAP_REAL_NAMED(__typeof__(&own_sdallocx), "sdallocx")(block, size, flags), block,
                  FAMILY_ANY);
}

static bool follow_other_allocator(const struct object *allocator)
{
    bool follows_all = add_detour("mallocx", own_mallocx) && add_detour("rallocx", own_rallocx) &&
                       add_detour("dallocx", own_dallocx) && add_detour("sdallocx", own_sdallocx);
    for (uint32_t i = 0; i < objects_count(); i++) {
        const struct object *object = objects_at(i);
        follows_all &= follow_imports(object, allocator, DT_JMPREL, DT_PLTRELSZ,
                                      object_dynamic(object, DT_PLTREL) == DT_RELA);
        follows_all &= follow_imports(object, allocator, DT_RELA, DT_RELASZ, true);
        follows_all &= follow_imports(object, allocator, DT_REL, DT_RELSZ, false);
    }
    return follows_all;
}

#define EACH_OWN_SYMBOL(ours, symbol, name)                                                        \
    for (ElfW(Sym) *symbol = object_table(ours, DT_SYMTAB),                                        \
                   *end = symbol + ((const uint32_t *)object_table(ours, DT_HASH))[1];             \
         symbol < end && ((name) = (const char *)object_table(ours, DT_STRTAB) + symbol->st_name); \
         symbol++)

static bool is_operator(const char *name)
{
    return strncmp(name, "_Z", 2) == 0;
}

/* The checkers wrap strdup() and some of GLib's functions, which only sound like an allocator's. */
static bool is_of_checkers(const char *name)
{
    return strncmp(name, "g_", 2) == 0 || contains(name, "strdup");
}

/*
 * In a C program, each C++ plug-in would find its own operators, and can be unloaded with them.
 * Ours would come first and could not tell whose to call, so there they withdraw: every loader
 * passes over a symbol without a value. What the plug-ins take from malloc() is still seen.
 */
static void withdraw_operators(const struct object *ours)
{
    const char *name;
    const ElfW(Phdr) *segment = ours->segments;
    while (segment->p_type != PT_LOAD)
        segment++;
    const long start = (long)(ours->bias + segment->p_vaddr);
    const long access = PROT_READ | (segment->p_flags & PF_X ? PROT_EXEC : 0);
    if (system_call(CALL_MPROTECT, start, (long)segment->p_memsz, access | PROT_WRITE) != 0)
        return;
    EACH_OWN_SYMBOL (ours, symbol, name)
        if (is_operator(name))
            symbol->st_value = 0;
    system_call(CALL_MPROTECT, start, (long)segment->p_memsz, access);
}

bool heap_add_detours(bool records)
{
    const struct object *ours = objects_ours();
    const char *name;
    if (!find_past_ours("_Znw" MANGLED_SIZE))
        withdraw_operators(ours);
    const struct object *allocator = records ? heap_allocator() : NULL;
    if (!allocator || heap_own_allocators() & HEAP_OWN_MALLOC)
        return true;
    /* Only glibc has RTLD_DEEPBIND. Where the change is refused, such a plug-in is still unlikely.
     */
    if (find_past_ours("gnu_get_libc_version"))
        EACH_OWN_SYMBOL (ours, symbol, name)
            if (symbol->st_value && !is_of_checkers(name) &&
                (is_operator(name) ? !heap_own_allocators()
                                   : may_move_blocks(name) || contains(name, "memalign")))
                add_detour(name, (void *)(ours->bias + symbol->st_value));
    /* The C library and the sanitizers export much that only sounds like an allocator's. */
    return heap_allocator_is_libc() || find_symbol(allocator, "__sanitizer_get_allocated_size") ||
           follow_other_allocator(allocator);
}
