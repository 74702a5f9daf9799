#include "symbols/symbol_table.h"

#include <libiberty/demangle.h>
#include <stdlib.h>
#include <string.h>

/* kallsyms has no sizes, and unlisted code can follow a module's last function. */
enum {
    MAX_KERNEL_SYMBOL_BYTES = 128 << 10
};

void symbol_table_init(struct symbol_table *table)
{
    *table = (struct symbol_table){0};
    table->functions.symbols = g_array_new(false, false, sizeof(struct symbol));
    table->variables.symbols = g_array_new(false, false, sizeof(struct symbol));
    table->units = g_ptr_array_new();
}

void symbol_table_clear(struct symbol_table *table)
{
    g_clear_pointer(&table->functions.symbols, g_array_unref);
    g_clear_pointer(&table->variables.symbols, g_array_unref);
    g_clear_pointer(&table->units, g_ptr_array_unref);
    g_clear_pointer(&table->global_names, g_hash_table_unref);
}

/* Assembly labels have no size. Only in a full table does the next symbol tell where they end. */
static void add_entry(struct symbol_table *table, const struct elf_file *file,
                      const GElf_Sym *entry, const char *name, bool is_full)
{
    int type = GELF_ST_TYPE(entry->st_info);
    bool is_code = type == STT_FUNC || type == STT_GNU_IFUNC || type == STT_ARM_TFUNC;
    /* A file's local symbols follow its name. A name that is empty leads the linker's own. */
    if (type == STT_FILE)
        g_ptr_array_add(table->units, (gpointer)name);
    if (entry->st_shndx == SHN_UNDEF || !entry->st_name ||
        !(is_code || type == STT_OBJECT || type == STT_NOTYPE))
        return;
    /* "$a", "$t", "$d" and "$x" mark instruction sets, and ".L" the compiler's own labels. */
    if (type == STT_NOTYPE && (name[0] == '$' || g_str_has_prefix(name, ".L")))
        return;
    struct symbol symbol = {
        .name = name, .binding = GELF_ST_BIND(entry->st_info), .type = (uint8_t)type};
    symbol.unit = symbol.binding == STB_LOCAL ? table->units->len : 0;
    symbol.is_thumb = is_code && file->abi.machine == EM_ARM && entry->st_value & 1;
    symbol.range.start = entry->st_value - symbol.is_thumb;
    symbol.range.end = symbol.range.start + entry->st_size;
    GElf_Shdr section;
    if (type != STT_OBJECT && (!is_code || !entry->st_size) &&
        gelf_getshdr(elf_getscn(file->elf, entry->st_shndx), &section) &&
        section.sh_flags & SHF_EXECINSTR && entry->st_value - section.sh_addr < section.sh_size) {
        is_code = true;
        symbol.is_label = is_full && !entry->st_size;
        if (symbol.is_label)
            symbol.range.end = section.sh_addr + section.sh_size;
    }
    g_array_append_val(is_code ? table->functions.symbols : table->variables.symbols, symbol);
}

static bool add_entries(struct symbol_table *table, const struct elf_file *file, Elf_Data *entries,
                        Elf_Data *names, bool is_full)
{
    if (!entries || !names || !names->d_buf || !names->d_size)
        return false;
    const char *text = names->d_buf;
    const char *last_end = memrchr(text, '\0', names->d_size);
    GElf_Sym entry;
    for (int i = 1; last_end && gelf_getsym(entries, i, &entry); i++)
        if (entry.st_name < (size_t)(last_end - text))
            add_entry(table, file, &entry, text + entry.st_name, is_full);
    return true;
}

static bool add_section(struct symbol_table *table, const struct elf_file *file, const char *name,
                        bool is_full)
{
    Elf_Scn *section = elf_file_section(file, name);
    GElf_Shdr header;
    return gelf_getshdr(section, &header) &&
           add_entries(table, file, elf_getdata(section, NULL),
                       elf_getdata(elf_getscn(file->elf, header.sh_link), NULL), is_full);
}

bool symbol_table_add_full(struct symbol_table *table, const struct elf_file *file)
{
    return add_section(table, file, ".symtab", true);
}

static Elf_Data *loaded_data(const struct elf_file *file, uint64_t address, uint64_t size,
                             Elf_Type type)
{
    size_t available;
    const uint8_t *bytes = elf_file_bytes(file, address, &available);
    return bytes && size <= available
               ? elf_getdata_rawchunk(file->elf, bytes - file->bytes, size, type)
               : NULL;
}

/* sstrip, usual on routers, removes the section headers too. */
static void add_dynamic_segment(struct symbol_table *table, const struct elf_file *file)
{
    const GElf_Phdr *segment = elf_file_segment(file, PT_DYNAMIC, 0);
    if (!segment)
        return;
    Elf_Data *dynamic = loaded_data(file, segment->p_vaddr, segment->p_filesz, ELF_T_DYN);
    uint64_t entries = 0, entries_end = UINT64_MAX, names = 0, names_size = 0;
    GElf_Dyn item;
    for (int i = 0; gelf_getdyn(dynamic, i, &item); i++) {
        if (item.d_tag == DT_SYMTAB)
            entries = item.d_un.d_ptr;
        else if (item.d_tag == DT_STRTAB)
            names = item.d_un.d_ptr;
        else if (item.d_tag == DT_STRSZ)
            names_size = item.d_un.d_val;
    }
    /* The table's size is not recorded: it reaches to whichever table comes next. */
    for (int i = 0; gelf_getdyn(dynamic, i, &item); i++)
        if ((item.d_tag == DT_STRTAB || item.d_tag == DT_HASH || item.d_tag == DT_GNU_HASH ||
             item.d_tag == DT_VERSYM) &&
            item.d_un.d_ptr > entries)
            entries_end = MIN(entries_end, item.d_un.d_ptr);
    add_entries(table, file, loaded_data(file, entries, entries_end - entries, ELF_T_SYM),
                loaded_data(file, names, names_size, ELF_T_BYTE), false);
}

void symbol_table_add_exported(struct symbol_table *table, const struct elf_file *file)
{
    if (!add_section(table, file, ".dynsym", false))
        add_dynamic_segment(table, file);
}

void symbol_table_add_stubs(struct symbol_table *table, const struct elf_file *file)
{
    static const char *const names[] = {".plt", ".plt.got", ".plt.sec", ".iplt", ".MIPS.stubs"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        GElf_Shdr header;
        if (!gelf_getshdr(elf_file_section(file, names[i]), &header) ||
            !(header.sh_flags & SHF_EXECINSTR))
            continue;
        struct symbol stubs = {{header.sh_addr, header.sh_addr + header.sh_size}, .name = "[plt]"};
        g_array_append_val(table->functions.symbols, stubs);
    }
}

static bool add_line(struct symbol_table *table, char *line)
{
    char *rest;
    uint64_t address = g_ascii_strtoull(line, &rest, 16);
    rest += strspn(rest, " \t");
    char type = *rest;
    if (!address || !type || !strchr("tTwWdDbBrR", type) || !g_ascii_isspace(rest[1]))
        return false;
    char *name = rest + 1 + strspn(rest + 1, " \t");
    name[strcspn(name, " \t")] = '\0';
    if (!*name || *name == '$')
        return false;
    bool is_code = strchr("tTwW", type);
    bool marks_end = g_str_equal(name, "_etext") || g_str_equal(name, "_einittext");
    struct symbol symbol = {
        .range = {address, marks_end ? address : address + MAX_KERNEL_SYMBOL_BYTES},
        .name = name,
        .binding = g_ascii_isupper(type) ? STB_GLOBAL : STB_LOCAL,
        .is_label = true,
    };
    g_array_append_val(is_code ? table->functions.symbols : table->variables.symbols, symbol);
    return true;
}

size_t symbol_table_add_text(struct symbol_table *table, char *text)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    if (g_str_has_prefix(text, byte_order_mark))
        text += strlen(byte_order_mark);
    size_t count = 0;
    for (char *line; (line = strsep(&text, "\r\n"));)
        count += add_line(table, line);
    return count;
}

/* Ends each label at the next symbol, and empties those that lie inside a function with a size. */
static void bound_labels(GArray *symbols)
{
    uint64_t sized_end = 0, next_start = UINT64_MAX;
    struct symbol *all = (struct symbol *)symbols->data;
    for (guint i = symbols->len; i-- > 0;) {
        if (i + 1 < symbols->len && all[i + 1].range.start > all[i].range.start)
            next_start = all[i + 1].range.start;
        if (all[i].is_label)
            all[i].range.end = MIN(all[i].range.end, next_start);
    }
    for (guint i = 0; i < symbols->len; i++) {
        if (!all[i].is_label)
            sized_end = MAX(sized_end, all[i].range.end);
        else if (all[i].range.start < sized_end)
            all[i].range.end = all[i].range.start;
    }
}

/* "read" before "__read" before "__GI___libc_read". */
static bool is_better_alias(const struct symbol *a, const struct symbol *b)
{
    if (a->is_label != b->is_label)
        return b->is_label;
    size_t a_marks = strspn(a->name, "_"), b_marks = strspn(b->name, "_");
    if (a_marks != b_marks)
        return a_marks < b_marks;
    if ((a->binding == STB_LOCAL) != (b->binding == STB_LOCAL))
        return b->binding == STB_LOCAL;
    size_t a_length = strcspn(a->name, "@"), b_length = strcspn(b->name, "@");
    return a_length != b_length ? a_length < b_length : strcmp(a->name, b->name) < 0;
}

/* NULL unless the nearest symbol has a size and covers the address: the rest need the sort. */
static const struct symbol *scan(const GArray *symbols, uint64_t address)
{
    const struct symbol *all = (const struct symbol *)symbols->data, *best = NULL;
    uint64_t nearest = 0;
    for (guint i = 0; i < symbols->len; i++) {
        const struct symbol *symbol = &all[i];
        if (symbol->range.start > address || symbol->range.start < nearest)
            continue;
        if (symbol->range.start > nearest)
            best = NULL;
        nearest = symbol->range.start;
        if (!symbol->is_label && address < symbol->range.end &&
            (!best || is_better_alias(symbol, best)))
            best = symbol;
    }
    return best;
}

/* A snapshot wants a few names, for which sorting a large program's symbols would be wasted. */
static const struct symbol *find_unsorted(struct symbol_list *list, uint64_t address)
{
    for (unsigned i = 0; i < list->scan_count; i++)
        if (list->scans[i].address == address)
            return &list->scans[i].symbol;
    const struct symbol *found =
        list->scan_count < SYMBOL_SCANS_MOST ? scan(list->symbols, address) : NULL;
    if (!found)
        return NULL;
    list->scans[list->scan_count].address = address;
    list->scans[list->scan_count].symbol = *found;
    return &list->scans[list->scan_count++].symbol;
}

const struct symbol *symbol_at(struct symbol_list *list, uint64_t address)
{
    if (!list->sorted) {
        const struct symbol *found = find_unsorted(list, address);
        if (found)
            return found;
        ranges_sort(list->symbols);
        bound_labels(list->symbols);
        list->sorted = true;
    }
    const struct symbol *first = (const struct symbol *)list->symbols->data;
    const struct symbol *best = ranges_find(list->symbols, address);
    for (const struct symbol *alias = best;
         alias && alias > first && alias[-1].range.start == best->range.start;) {
        alias--;
        if (address < alias->range.end && is_better_alias(alias, best))
            best = alias;
    }
    return best;
}

const struct symbol *symbol_named(const struct symbol_list *list, const char *name)
{
    const struct symbol *found = NULL;
    for (guint i = 0; i < list->symbols->len; i++) {
        const struct symbol *symbol = &g_array_index(list->symbols, struct symbol, i);
        if (g_str_equal(symbol->name, name) && (!found || found->binding == STB_LOCAL))
            found = symbol;
    }
    return found;
}

/* Cuts ".constprop.0", ".cold" and the like. Other dots stay: Go's "main.run" is a whole name. */
static void cut_clone_suffix(char *name)
{
    static const char *const clones[] = {".constprop.", ".isra.",       ".part.",      ".cold",
                                         ".llvm.",      ".clone.",      ".localalias", ".lto_priv.",
                                         ".__uniq.",    ".specialized."};
    for (char *dot = name; *dot && (dot = strchr(dot + 1, '.'));) {
        if (dot[1] && !dot[1 + strspn(dot + 1, "0123456789")])
            *dot = '\0'; /* a static variable of a function, or a nested function */
        for (size_t i = 0; i < COUNT_OF(clones); i++)
            if (g_str_has_prefix(dot, clones[i]))
                *dot = '\0';
    }
}

/* Whether a mangled name may be of a static function, or of one in a nameless namespace. */
static bool is_mangled_as_static(const char *name)
{
    const char *mark = name;
    while ((mark = strchr(mark, 'L')) && !g_ascii_isdigit(*++mark))
        continue;
    return mark || strstr(name, "_GLOBAL__N_");
}

/* A compiler's clone of a function is a local symbol even if the function is not. */
static bool is_static(struct symbol_table *table, const char *linked_name)
{
    if (g_str_has_prefix(linked_name, "_Z"))
        return is_mangled_as_static(linked_name);
    g_autofree char *name = g_strdup(linked_name);
    cut_clone_suffix(name);
    if (g_str_equal(name, linked_name))
        return true;
    if (!table->global_names) {
        const GArray *all = table->functions.symbols;
        table->global_names = g_hash_table_new(g_str_hash, g_str_equal);
        for (guint i = 0; i < all->len; i++) {
            const struct symbol *symbol = &g_array_index(all, struct symbol, i);
            if (!symbol->unit || !*(char *)table->units->pdata[symbol->unit - 1])
                g_hash_table_add(table->global_names, (gpointer)symbol->name);
        }
    }
    return !g_hash_table_contains(table->global_names, name);
}

char *symbol_unit(struct symbol_table *table, const struct symbol *symbol)
{
    const char *name = symbol->unit ? table->units->pdata[symbol->unit - 1] : "";
    unsigned number = 0;
    if (!*name || !is_static(table, symbol->name))
        return NULL;
    for (guint i = 0; i < symbol->unit; i++)
        number += g_str_equal(table->units->pdata[i], name);
    return number > 1 ? g_strdup_printf("%s#%u", name, number) : g_strdup(name);
}

bool symbol_variable_has_namesake(const struct symbol_table *table, const struct symbol *variable)
{
    const GArray *all = table->variables.symbols;
    for (guint i = 0; i < all->len; i++) {
        const struct symbol *other = &g_array_index(all, struct symbol, i);
        if (other->unit != variable->unit && other->range.start != variable->range.start &&
            g_str_equal(other->name, variable->name))
            return true;
    }
    return false;
}

char *symbol_source_name(const char *linked_name)
{
    char *name = g_strndup(linked_name, strcspn(linked_name, "@"));
    cut_clone_suffix(name);
    char *demangled = cplus_demangle(name, DMGL_AUTO | DMGL_PARAMS | DMGL_ANSI | DMGL_RET_DROP);
    if (!demangled)
        return name;
    g_free(name);
    name = g_strdup(demangled);
    free(demangled);
    return name;
}
