#include "preload/calls/symbols.h"

#include "base/trace_plan.h"

#include <string.h>

/* So much of a file's start, which has its segments and its build-id, is compared with the object.
 */
#define COMPARED_BYTES 1024

/* A part of a file, in memory of its own, followed by a NUL. */
struct part {
    char *bytes;
    size_t size;
};

static void free_part(struct part part)
{
    if (part.bytes)
        system_unmap(part.bytes, part.size + 1);
}

/* Empty if it cannot be read whole. */
static struct part read_part(long fd, size_t offset, size_t size)
{
    struct part part = {size + 1 ? system_map_private(size + 1) : NULL, size};
    bool is_read = part.bytes && system_call(CALL_SEEK, fd, (long)offset, 0) == (long)offset;
    for (size_t done = 0; is_read && done < size;) {
        long more = system_call(CALL_READ, fd, (long)(part.bytes + done), (long)(size - done));
        is_read = more > 0;
        done += (size_t)more;
    }
    if (!is_read)
        free_part(part);
    return is_read ? part : (struct part){NULL, 0};
}

/* The object's ELF header, if the file begins as the object does. */
static const ElfW(Ehdr) * header_if_same(const struct object *object, long fd)
{
    const ElfW(Phdr) *first = object->segments, *end = first + object->segment_count;
    while (first < end && (first->p_type != PT_LOAD || first->p_offset))
        first++;
    if (first == end)
        return NULL;
    const void *header = (const void *)(object->bias + first->p_vaddr);
    const struct part start =
        read_part(fd, 0, first->p_filesz < COMPARED_BYTES ? first->p_filesz : COMPARED_BYTES);
    /* Past the headers may come tables that the loader changes, as on MIPS. */
    const size_t headers = sizeof(ElfW(Ehdr)) + object->segment_count * sizeof *first;
    bool is_same =
        start.size >= sizeof(ElfW(Ehdr)) &&
        memcmp(start.bytes, header,
               first->p_flags & PF_W && headers < start.size ? headers : start.size) == 0;
    free_part(start);
    return is_same ? header : NULL;
}

static bool each_in_file(const struct object *object, long fd, symbol_taker take, void *context)
{
    const ElfW(Ehdr) *header = header_if_same(object, fd);
    if (!header || !header->e_shnum)
        return false;
    const struct part table = read_part(fd, header->e_shoff, header->e_shnum * sizeof(ElfW(Shdr)));
    const ElfW(Shdr) *sections = (const void *)table.bytes;
    struct part symbols = {0}, names = {0};
    for (size_t i = 0; i < table.size / sizeof *sections && !symbols.bytes; i++) {
        if (sections[i].sh_type == SHT_SYMTAB && sections[i].sh_link < header->e_shnum) {
            const ElfW(Shdr) *strings = &sections[sections[i].sh_link];
            symbols = read_part(fd, sections[i].sh_offset, sections[i].sh_size);
            names = symbols.bytes ? read_part(fd, strings->sh_offset, strings->sh_size) : names;
        }
    }
    const ElfW(Sym) *all = (const void *)symbols.bytes;
    for (size_t i = 0; i < symbols.size / sizeof *all; i++)
        if (all[i].st_name < names.size)
            take(context, &all[i], names.bytes + all[i].st_name);
    free_part(names);
    free_part(symbols);
    free_part(table);
    return names.bytes != NULL;
}

/* Only the hash tables tell how many there are. */
static uint32_t dynamic_count(const struct object *object)
{
    const uint32_t *sysv = object_table(object, DT_HASH), *gnu = object_table(object, DT_GNU_HASH);
    if (sysv || !gnu)
        return sysv ? sysv[1] : 0;
    const uint32_t *buckets = (const uint32_t *)((const uintptr_t *)(gnu + 4) + gnu[2]);
    const uint32_t *chain = buckets + gnu[0] - gnu[1];
    uint32_t last = 0;
    for (uint32_t i = 0; i < gnu[0]; i++)
        last = buckets[i] > last ? buckets[i] : last;
    while (last && !(chain[last] & 1))
        last++;
    if (last)
        return last + 1;
    /* With nothing exported the table is a dummy, and linkers put the names after the symbols. */
    const char *symbols = object_table(object, DT_SYMTAB), *names = object_table(object, DT_STRTAB);
    return gnu[1] > 1 || names < symbols
               ? gnu[1]
               : (uint32_t)((size_t)(names - symbols) / sizeof(ElfW(Sym)));
}

static void each_dynamic(const struct object *object, symbol_taker take, void *context)
{
    const ElfW(Sym) *symbols = object_table(object, DT_SYMTAB);
    const char *names = object_table(object, DT_STRTAB);
    const size_t names_size = object_dynamic(object, DT_STRSZ);
    for (uint32_t i = 1, count = symbols && names ? dynamic_count(object) : 0; i < count; i++)
        if (symbols[i].st_name < names_size)
            take(context, &symbols[i], names + symbols[i].st_name);
}

void symbols_each(const struct object *object, const char *path, symbol_taker take, void *context)
{
    const long fd = system_open_to_read(path);
    const bool has_all = fd >= 0 && each_in_file(object, fd, take, context);
    if (fd >= 0)
        system_call(CALL_CLOSE, fd, 0, 0);
    if (!has_all)
        each_dynamic(object, take, context);
}

/* `*wanted` becomes NULL if this is its import. */
static void look_for_import(void *wanted, const ElfW(Sym) * symbol, const char *name)
{
    const char **sought = wanted;
    if (*sought && symbol->st_shndx == SHN_UNDEF && text_starts_with(name, *sought))
        *sought = NULL;
}

bool symbols_imports(const struct object *object, const char *name)
{
    each_dynamic(object, look_for_import, (void *)&name);
    return !name;
}

struct plain_name {
    char *at;
    const char *end;
    const char *last; /* the part before, which is also a constructor's name */
    size_t last_length;
};

static void append(struct plain_name *name, const char *text, size_t length)
{
    for (; length && *text && name->at < name->end; length--)
        *name->at++ = *text++;
}

/* Moves past a length and so many letters, which it returns. */
static const char *take_word(const char **at, size_t *length)
{
    for (*length = 0; **at >= '0' && **at <= '9'; ++*at)
        *length = *length * 10 + (size_t)(**at - '0');
    const char *word = *at;
    *at += *length = strnlen(word, *length);
    return word;
}

/* Adds the next part of a mangled name. False if there is none that is understood. */
static bool take_part(const char **at, struct plain_name *name)
{
    const bool has_outer = name->last != NULL;
    const bool is_destructor = **at == 'D';
    size_t length;
    *at += **at == 'L';
    if ((**at == 'C' || is_destructor) && has_outer && (*at)[1] >= '0' && (*at)[1] <= '9') {
        *at += 2;
    } else if (**at >= '1' && **at <= '9') {
        const char *word = take_word(at, &length);
        if (text_starts_with(word, "_GLOBAL__N"))
            return true; /* the namespace without a name */
        name->last = word;
        name->last_length = length;
    } else {
        return false;
    }
    append(name, "::~", has_outer ? 2U + is_destructor : 0);
    append(name, name->last, name->last_length);
    while (**at == 'B') { /* an ABI tag */
        ++*at;
        take_word(at, &length);
    }
    return true;
}

static bool demangle(const char *at, struct plain_name *name)
{
    if (*at != 'N')
        return take_part(&at, name);
    for (at++; *at && strchr("rVKRO", *at);)
        at++;
    while (take_part(&at, name))
        ;
    return *at == 'E';
}

void symbols_plain_name(const char *linked_name, char *text, size_t size)
{
    struct plain_name name = {text, text + size - 1, NULL, 0};
    if (!text_starts_with(linked_name, "_Z") || !demangle(linked_name + 2, &name))
        for (name.at = text; *linked_name && *linked_name != '.' && *linked_name != '@';)
            append(&name, linked_name++, 1);
    *name.at = '\0';
}
