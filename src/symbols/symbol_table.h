/* A module's functions and variables by address, from ELF symbol tables or kallsyms text. */
#ifndef STINT_SYMBOLS_SYMBOL_TABLE_H
#define STINT_SYMBOLS_SYMBOL_TABLE_H

#include "symbols/elf_file.h"
#include "symbols/ranges.h"

struct symbol {
    struct range range;
    const char *name; /* as linked */
    uint32_t unit;    /* of a local symbol: an index into `units`, plus one; else 0 */
    uint8_t binding;  /* STB_... */
    uint8_t type;     /* STT_... */
    bool is_label;    /* has no size of its own: `range.end` is a bound */
    bool is_thumb;
};

enum {
    SYMBOL_SCANS_MOST = 12 /* together they cost about as much as a sort */
};

struct symbol_list {
    GArray *symbols;
    bool sorted;
    /* What was found before the sort. They are copies, because the sort moves the symbols. */
    struct {
        uint64_t address;
        struct symbol symbol;
    } scans[SYMBOL_SCANS_MOST];
    unsigned scan_count;
};

/* The table points into the files and text added to it, which must outlive it. */
struct symbol_table {
    struct symbol_list functions, variables;
    GPtrArray *units;         /* the names of the source files */
    GHashTable *global_names; /* of functions; made when it is first needed */
};

void symbol_table_init(struct symbol_table *table);
void symbol_table_clear(struct symbol_table *table);

/* Adds the file's full symbol table. False if it has none, or `file` is NULL. */
bool symbol_table_add_full(struct symbol_table *table, const struct elf_file *file);

/* Adds what stripping leaves: the exported symbols. */
void symbol_table_add_exported(struct symbol_table *table, const struct elf_file *file);

/* Adds "[plt]" for the linker's stubs, which have no symbols. */
void symbol_table_add_stubs(struct symbol_table *table, const struct elf_file *file);

/* Adds lines of "ADDRESS TYPE NAME", splitting `text` in place. Returns the number added. */
size_t symbol_table_add_text(struct symbol_table *table, char *text);

/* The symbol that covers `address`; of several aliases, the one that users know. Or NULL. */
const struct symbol *symbol_at(struct symbol_list *list, uint64_t address);
const struct symbol *symbol_named(const struct symbol_list *list, const char *name);

/* The source file of a static function or variable, or NULL. Of several files of one name, the
 * later ones are numbered, as in "util.c#2". Use g_free. */
char *symbol_unit(struct symbol_table *table, const struct symbol *symbol);

/* Whether another source file has a variable of this one's name. */
bool symbol_variable_has_namesake(const struct symbol_table *table, const struct symbol *variable);

/* The name as in the source: demangled, and without version or clone suffix. Use g_free. */
char *symbol_source_name(const char *linked_name);

#endif
