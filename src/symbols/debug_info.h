/* Files, lines and inlined calls from DWARF, reading one compilation unit at a time. */
#ifndef STINT_SYMBOLS_DEBUG_INFO_H
#define STINT_SYMBOLS_DEBUG_INFO_H

#include "symbols/dwarf_view.h"
#include "symbols/module.h"

/* Strings in answers are kept in `strings`. Never NULL: damage shows as a notice. */
struct debug_info *debug_info_open(const struct elf_file *file, GStringChunk *strings);
void debug_info_free(struct debug_info *info);

/* NULL if the debug data is damaged. */
Dwarf *debug_info_dwarf(const struct debug_info *info);

/* Takes over the file of entries that dwz moved out of this one. */
void debug_info_set_shared(struct debug_info *info, struct elf_file *shared);

/* Appends the `struct source_frame`s at `address`, innermost first: none if it is not covered. */
void debug_info_frames(struct debug_info *info, uint64_t address, GArray *frames);

/* What could not be read so far, or NULL. */
const char *debug_info_notice(const struct debug_info *info);

/* The entry that holds a unit's content: in its .dwo file if it is split. False if not found. */
bool debug_unit_content(Dwarf_CU *unit, Dwarf_Die *content);

/* See module_find_member(). */
bool debug_find_member(Dwarf *dwarf, const char *type, const char *member,
                       struct member_layout *layout);

/* See module_has_inlined(). */
bool debug_has_inlined(Dwarf *dwarf, const char *pattern);

/* Entries nest no deeper than this, which bounds recursion on a hostile file. */
enum {
    MAX_DEBUG_DEPTH = 256
};

/* Runs a statement with `child`, a declared Dwarf_Die, set to each child of `parent`. */
#define DEBUG_EACH_CHILD(parent, child)                                     \
    for (int child##_end = dwarf_child(parent, &(child)); child##_end == 0; \
         child##_end = dwarf_siblingof(&(child), &(child)))

#endif
