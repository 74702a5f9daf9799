/* The inside of a module, for the rest of src/symbols. */
#ifndef STINT_SYMBOLS_MODULE_PRIVATE_H
#define STINT_SYMBOLS_MODULE_PRIVATE_H

#include "base/idmap.h"
#include "symbols/search.h"
#include "symbols/symbol_table.h"

struct module {
    struct module_identity identity; /* points into `strings` */
    GStringChunk *strings;
    struct file_search search;
    int live_fd;
    char *kernel_text;

    /* Each part is loaded by its accessor on first use. */
    bool code_sought, debug_sought, info_sought, symbols_loaded;
    struct elf_file *code, *debug, *mini_debug;
    struct symbol_table symbols;
    bool has_all_symbols;
    struct debug_info *info;
    struct cfi *cfi;
    GArray *call_targets; /* of arm_starts.c */

    struct idmap names;          /* by the address of a struct symbol */
    struct idmap variable_names; /* by the variable's address */
    struct idmap sources;        /* struct source_frames by address */
    struct idmap sites;          /* struct site (site.h) by address */
};

/* Copies the identity. `options` must outlive the module. */
struct module *module_new(const struct store_options *options,
                          const struct module_identity *identity);
void module_free(struct module *module);

/* Each is NULL if there is none. */
const struct elf_file *module_code_file(struct module *module);
const struct elf_file *module_debug_file(struct module *module);
const struct symbol *module_function_symbol(struct module *module, uint64_t address);

/* Of struct symbol, in no order. */
const GArray *module_function_symbols(struct module *module);

/* Whether its debug data tells of an inlined function whose name matches, scopes aside. */
bool module_has_inlined(struct module *module, const char *pattern);

/* The file that tells the module's layout: the code file, else the debug file, else NULL. */
const struct elf_file *module_layout(struct module *module);

#endif
