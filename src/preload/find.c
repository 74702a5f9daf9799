/* Finds the real functions by reading the loaded objects' symbol tables.
 *
 * dlsym() would not do: before glibc 2.34 it is in a library that the program may not have, it
 * allocates, it clears dlerror(), and with RTLD_NEXT it gives the oldest version of a symbol. */
#include "preload/internal.h"

#include <errno.h>
#include <string.h>

#define VERSION_HIDDEN 0x8000

struct symbol_table {
    const ElfW(Sym) * symbols;
    const char *strings;
    const uint16_t *versions;
    const uint32_t *gnu_hash, *sysv_hash;
};

struct search {
    const char *name;
    bool is_past_us;
    void *found;
};

static bool defines(const struct symbol_table *table, uint32_t index, const char *name)
{
    const ElfW(Sym) *symbol = &table->symbols[index];
    const char *own = table->strings + symbol->st_name;
    if (symbol->st_shndx == SHN_UNDEF || ELF32_ST_BIND(symbol->st_info) == STB_LOCAL ||
        (table->versions && table->versions[index] & VERSION_HIDDEN))
        return false;
    while (*own && *own == *name) {
        own++;
        name++;
    }
    return *own == *name;
}

/* Each returns the symbol's index, or 0. */
static uint32_t search_gnu(const struct symbol_table *table, const char *name)
{
    const uint32_t *header = table->gnu_hash;
    const uint32_t *buckets = (const uint32_t *)((const uintptr_t *)(header + 4) + header[2]);
    const uint32_t *chain = buckets + header[0] - header[1];
    uint32_t hash = 5381;
    for (const char *at = name; *at; at++)
        hash = hash * 33 + (uint8_t)*at;
    for (uint32_t index = header[0] ? buckets[hash % header[0]] : 0; index; index++) {
        if ((chain[index] | 1) == (hash | 1) && defines(table, index, name))
            return index;
        if (chain[index] & 1)
            break;
    }
    return 0;
}

static uint32_t search_sysv(const struct symbol_table *table, const char *name)
{
    const uint32_t *header = table->sysv_hash;
    const uint32_t *chain = header + 2 + header[0];
    uint32_t hash = 0;
    for (const char *at = name; *at; at++) {
        hash = (hash << 4) + (uint8_t)*at;
        hash = (hash ^ (hash >> 24 & 0xf0)) & 0x0fffffff;
    }
    uint32_t index = header[0] ? header[2 + hash % header[0]] : 0;
    while (index && !defines(table, index, name))
        index = chain[index];
    return index;
}

const ElfW(Sym) * find_symbol(const struct object *object, const char *name)
{
    struct symbol_table table = {object_table(object, DT_SYMTAB), object_table(object, DT_STRTAB),
                                 object_table(object, DT_VERSYM), object_table(object, DT_GNU_HASH),
                                 object_table(object, DT_HASH)};
    if (!table.symbols || !table.strings || !(table.gnu_hash || table.sysv_hash))
        return NULL;
    uint32_t index = table.gnu_hash ? search_gnu(&table, name) : search_sysv(&table, name);
    return index ? &table.symbols[index] : NULL;
}

static bool search_object(struct search *search, const struct object *object)
{
    if (!search->is_past_us) {
        search->is_past_us = object_is_ours(object);
        return false;
    }
    const ElfW(Sym) *symbol = find_symbol(object, search->name);
    if (!symbol)
        return false;
    search->found = (void *)(object->bias + symbol->st_value);
    if (ELF32_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC)
        search->found = ((void *(*)(long))search->found)(0);
    return true;
}

/* Returns the object that has the definition, or NULL. */
static const struct object *search_first_objects(struct search *search)
{
    for (uint32_t i = 0; i < objects_count(); i++)
        if (search_object(search, objects_at(i)))
            return objects_at(i);
    return NULL;
}

static int search_opened_object(struct dl_phdr_info *info, size_t size, void *search)
{
    struct object object = object_of(info);
    (void)size;
    if (!search_object(search, &object))
        return 0;
    objects_keep(&object);
    return 1;
}

void *preload_find(const char *name)
{
    struct search search = {name, false, NULL};
    /* Before glibc 2.34 a plug-in can bring libpthread along. The loader is asked for it by
     * pthread_create() at the latest, so while there is still one thread. */
    if (!search_first_objects(&search) && objects_may_be_more()) {
        search.is_past_us = false;
        objects_each_loaded(search_opened_object, &search);
    }
    return search.found;
}

void *find_past_ours(const char *name)
{
    struct search search = {name, false, NULL};
    search_first_objects(&search);
    return search.found;
}

void *find_anywhere(const char *name)
{
    struct search search = {name, true, NULL};
    search_first_objects(&search);
    return search.found;
}

void *find_in_object(const struct object *object, const char *name)
{
    struct search search = {name, true, NULL};
    search_object(&search, object);
    return search.found;
}

void *find_in_vdso(const char *name)
{
    static const char prefix[] = "linux-"; /* then "vdso.so.1", "gate.so.1" or "vdso32.so.1" */
    for (uint32_t i = 0; i < objects_count(); i++)
        if (strncmp(object_soname(objects_at(i)), prefix, sizeof prefix - 1) == 0)
            return find_in_object(objects_at(i), name);
    return NULL;
}

bool find_is_replaced(const char *name)
{
    struct search search = {name, true, NULL};
    const struct object *first = search_first_objects(&search);
    return first && !object_is_ours(first);
}

static int missing(void)
{
    return ENOSYS;
}

void *preload_find_once(void **found, const char *name)
{
    void *function = preload_find(name);
    SHARED(*found) = function;
    return function ? function : (void *)missing;
}
