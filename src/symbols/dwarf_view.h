/*
 * A libdw handle that sees only some of a file's debug sections.
 *
 * libdw inflates every compressed section when it opens a file, which is most of the time to a
 * first name. Hiding those that the caller will not read avoids that.
 */
#ifndef STINT_SYMBOLS_DWARF_VIEW_H
#define STINT_SYMBOLS_DWARF_VIEW_H

#include "symbols/elf_file.h"

#include <elfutils/libdw.h>

struct dwarf_view {
    Dwarf *dwarf;
    Elf *elf;
    GSList *inflated;
};

/* Whether the file has the section ".debug_KIND", compressed or not. `file` may be NULL. */
bool dwarf_view_has(const struct elf_file *file, const char *kind);

/* `kinds` ends with NULL: {"info", "line", NULL}. Close the view even if this fails. */
bool dwarf_view_open(struct dwarf_view *view, const struct elf_file *file,
                     const char *const *kinds);

/* The inflated content of ".debug_KIND", which may be changed; or NULL. */
Elf_Data *dwarf_view_data(const struct dwarf_view *view, const char *kind);

void dwarf_view_close(struct dwarf_view *view);

#endif
