/* Looks through the host's folders for a target's file and its debug files, checking each find. */
#ifndef STINT_SYMBOLS_SEARCH_H
#define STINT_SYMBOLS_SEARCH_H

#include "symbols/elf_file.h"
#include "symbols/store.h"

#include <elfutils/libdw.h>

/* One module's search, and its record of failures. */
struct file_search {
    const struct store_options *options;
    const struct module_identity *identity;
    GPtrArray *tried; /* of paths */
    /* Of the first file that was there but could not be used; else MODULE_MISSING and NULL. */
    enum module_state rejection;
    char *reason;
};

/* Records why the file at `path` is of no use. `phrase` continues the path: "is truncated". */
void search_reject(struct file_search *search, enum module_state state, const char *path,
                   const char *phrase);

/* The file that the identity describes. `live_fd`, which is taken over, is tried first if not -1.
 */
struct elf_file *search_code_file(struct file_search *search, int live_fd);

/* A file of the same build with symbols or debug data. `code` may be NULL. */
struct elf_file *search_debug_file(struct file_search *search, const struct elf_file *code);

/* The file that dwz shares between `debug` and others, if it has one. */
struct elf_file *search_shared_file(struct file_search *search, const struct elf_file *debug,
                                    Dwarf *dwarf);

#endif
