/* The host's copies of the files that a command is going to load, found before it runs. */
#ifndef STINT_SYMBOLS_PROGRAM_FILES_H
#define STINT_SYMBOLS_PROGRAM_FILES_H

#include "symbols/store.h"

#include <glib.h>

struct program_places {
    bool is_local; /* the command runs on the host itself */
    const char *sysroot;
    const char *const *debug_dirs;
};

struct program_file {
    struct module *module;
    bool is_of_system; /* it is known to be neither the program nor one of its own libraries */
};

struct program_files {
    GArray *files; /* struct program_file */
    /* All of the program's libraries were found, and it neither opens more nor runs a command. */
    bool is_complete;
};

/* The program and the libraries that it needs; then the programs and libraries at the top of each
 * debug folder, and those in any folder that `module_patterns` name. The modules are the store's.
 */
struct program_files program_files_find(struct symbol_store *store,
                                        const struct program_places *places, const char *command,
                                        const GPtrArray *module_patterns);

#endif
