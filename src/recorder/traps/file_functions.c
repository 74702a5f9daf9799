#include "recorder/traps/file_functions.h"

#include "base/trace_plan.h"
#include "linux/file_identity.h"

#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct code_file {
    struct traps *traps;
    const char *path;
    int fd;
    ElfW(Ehdr) header;
};

static bool read_item(const struct code_file *file, size_t table, size_t index, void *item,
                      size_t size)
{
    return pread(file->fd, item, size, (off_t)(table + index * size)) == (ssize_t)size;
}

/* A uprobe is placed by its offset in the file. Aliases share one. */
static void add(const struct code_file *file, struct trap trap)
{
    ElfW(Phdr) segment;
    char place[PATH_MAX];
    const struct traps *traps = file->traps;
    for (size_t i = 0; i < file->header.e_phnum &&
                       read_item(file, file->header.e_phoff, i, &segment, sizeof segment);
         i++) {
        const size_t within = (size_t)trap.address - segment.p_vaddr;
        if (segment.p_type != PT_LOAD || within >= segment.p_filesz)
            continue;
        snprintf(trap.place = place, sizeof place, "%s:0x%zx", file->path,
                 (size_t)segment.p_offset + within);
        for (size_t j = 0; j < traps->count; j++)
            if (strcmp(traps->list[j].place, place) == 0)
                return;
        if (traps->count <= PROBED_FUNCTIONS_MOST)
            traps_add(file->traps, trap);
    }
}

static bool take_hosts_list(const struct code_file *file, char *plan)
{
    struct file_identity identity;
    struct planned_function function;
    char *item = plan;
    file_identify(file->fd, &identity);
    do
        item = plan_next_module(item);
    while (item &&
           !plan_module_is(item, identity.build_id, identity.build_id_size, identity.code_crc));
    const bool is_listed = item != NULL;
    while (item && plan_take_function(plan, &item, &function))
        if (function.is_named && !function.refusal && !(function.family & FAMILY_PART))
            add(file, (struct trap){function.address, function.deadline_ns, function.name});
    return is_listed;
}

/* With a NUL after it; for free(). */
static char *read_section(const struct code_file *file, const ElfW(Shdr) * section)
{
    char *bytes = calloc(section->sh_size / 8 + 1, 8);
    if (bytes && !read_item(file, section->sh_offset, 0, bytes, section->sh_size)) {
        free(bytes);
        return NULL;
    }
    return bytes;
}

/* `plan` is NULL if the host has chosen. */
static bool take_symbol(const struct code_file *file, char *plan, const ElfW(Sym) * symbol,
                        char *name)
{
    struct trap trap = {symbol->st_value, 0, name};
    const bool is_import = symbol->st_shndx == SHN_UNDEF;
    if (plan && !is_import && ELF32_ST_TYPE(symbol->st_info) == STT_FUNC && !strchr(name, '.') &&
        plan_matches(plan, file->path, name, name, &trap.deadline_ns) && !plan_refusal(name))
        add(file, trap);
    /* A library that only offers swapcontext() does not use it. */
    return text_starts_with(name, "__cxa_throw") || text_starts_with(name, "runtime.morestack") ||
           (text_starts_with(name, "swapcontext") && (is_import || file->header.e_type == ET_EXEC));
}

static bool take_symbols(const struct code_file *file, char *plan)
{
    ElfW(Shdr) table, strings;
    const size_t sections = file->header.e_shoff;
    bool minds = false;
    for (size_t i = 0;
         i < file->header.e_shnum && read_item(file, sections, i, &table, sizeof table); i++) {
        if ((table.sh_type != SHT_SYMTAB && table.sh_type != SHT_DYNSYM) ||
            !read_item(file, sections, table.sh_link, &strings, sizeof strings))
            continue;
        ElfW(Sym) *symbols = (void *)read_section(file, &table);
        char *names = read_section(file, &strings);
        for (size_t j = 0; symbols && names && j < table.sh_size / sizeof *symbols; j++)
            if (symbols[j].st_name < strings.sh_size)
                minds |= take_symbol(file, plan, &symbols[j], names + symbols[j].st_name);
        free(symbols);
        free(names);
    }
    return minds;
}

bool file_functions_add(struct traps *traps, char *plan, const char *path)
{
    struct code_file file = {traps, path, open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    const bool minds = read_item(&file, 0, 0, &file.header, sizeof file.header) &&
                       file.header.e_phentsize == sizeof(ElfW(Phdr)) &&
                       take_symbols(&file, take_hosts_list(&file, plan) ? NULL : plan);
    close(file.fd);
    return minds;
}
