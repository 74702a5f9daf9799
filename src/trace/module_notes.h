/* Why a module's addresses have no names, kept as the fact "module:PATH". */
#ifndef STINT_TRACE_MODULE_NOTES_H
#define STINT_TRACE_MODULE_NOTES_H

#include "trace/catalog.h"

struct module_note {
    bool had_file; /* if not, its frames' offsets count from the start of the file */
    const char *reason;
    const char *const *tried; /* paths; ends with NULL */
    char **parts;
};

/* `tried` may be NULL. */
void module_note_set(struct catalog *catalog, const char *path, bool had_file, const char *reason,
                     const char *const *tried);

/* Without a note, the reason is "". */
struct module_note module_note_get(const struct catalog *catalog, const char *path);
void module_note_clear(struct module_note *note);

#endif
