/* Finds the real functions by reading the loaded objects' symbol tables.
 *
 * dlsym() would not do: before glibc 2.34 it is in a library that the program may not have, it
 * allocates, it clears dlerror(), and with RTLD_NEXT it gives the oldest version of a symbol. */
#include "preload/internal.h"

#include <errno.h>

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

static struct symbol_table read_table(const struct dl_phdr_info *info)
{
    struct symbol_table table = {NULL, NULL, NULL, NULL, NULL};
    const ElfW(Dyn) *entry = NULL;
    for (unsigned i = 0; i < info->dlpi_phnum; i++)
        if (info->dlpi_phdr[i].p_type == PT_DYNAMIC)
            entry = (const void *)(info->dlpi_addr + info->dlpi_phdr[i].p_vaddr);
    for (; entry && entry->d_tag != DT_NULL; entry++) {
        /* Some loaders relocate these in place, and some do not. */
        uintptr_t address = entry->d_un.d_ptr;
        if (!module_info_has(info, address))
            address += info->dlpi_addr;
        if (entry->d_tag == DT_SYMTAB)
            table.symbols = (const void *)address;
        else if (entry->d_tag == DT_STRTAB)
            table.strings = (const void *)address;
        else if (entry->d_tag == DT_VERSYM)
            table.versions = (const void *)address;
        else if (entry->d_tag == DT_GNU_HASH)
            table.gnu_hash = (const void *)address;
        else if (entry->d_tag == DT_HASH)
            table.sysv_hash = (const void *)address;
    }
    return table;
}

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

static int search_object(struct dl_phdr_info *info, size_t size, void *context)
{
    struct search *search = context;
    (void)size;
    if (!search->is_past_us) {
        search->is_past_us = module_info_has(info, (uintptr_t)&preload_process);
        return 0;
    }
    struct symbol_table table = read_table(info);
    if (!table.symbols || !table.strings || !(table.gnu_hash || table.sysv_hash))
        return 0;
    uint32_t index =
        table.gnu_hash ? search_gnu(&table, search->name) : search_sysv(&table, search->name);
    if (!index)
        return 0;
    search->found = (void *)(info->dlpi_addr + table.symbols[index].st_value);
    if (ELF32_ST_TYPE(table.symbols[index].st_info) == STT_GNU_IFUNC)
        search->found = ((void *(*)(long))search->found)(0);
    return 1;
}

static void *search_from(const char *name, bool from_first)
{
    struct search search = {name, from_first, NULL};
    modules_each(search_object, &search);
    return search.found;
}

void *preload_find(const char *name)
{
    return search_from(name, false);
}

void *find_anywhere(const char *name)
{
    return search_from(name, true);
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
