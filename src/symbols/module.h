/*
 * A module is one program, library, firmware image or kernel. It turns its own addresses (those in
 * its ELF file; space.h converts a process's) into names.
 *
 * Every answer is worked out on first use and cached, and lives as long as the store. Strings come
 * from the file as they are: they need not be UTF-8 or printable.
 */
#ifndef STINT_SYMBOLS_MODULE_H
#define STINT_SYMBOLS_MODULE_H

#include "symbols/registers.h"

#include <stddef.h>

struct module;

/* The path on the target, and its last part. */
const char *module_path(const struct module *module);
const char *module_name(const struct module *module);

/* The file's CPU; that of its identity if no file was found. */
struct abi module_abi(struct module *module);

/*
 * The demangled function at `address`, or NULL if no symbol covers it: never a neighbour. Compiler
 * clones ("f.constprop.0", "f.cold") count as their function. Reads no debug data.
 *
 * Here and in module_source(), pass a return address less one, so that it lies in the call.
 */
const char *module_function(struct module *module, uint64_t address);

/*
 * Where the function around `address` begins, from what stripping leaves: .eh_frame, or on ARM the
 * code. With it, a function that has no name can still be counted as one.
 */
bool module_function_start(struct module *module, uint64_t address, uint64_t *start);

struct source_frame {
    const char *function; /* demangled, or NULL */
    const char *file;     /* or NULL */
    uint32_t line;        /* or 0 */
    /* The source file that a static function belongs to; "" for a global one; NULL if unknown. */
    const char *scope;
};

/* Innermost first: all but the last were inlined. There is always at least one. */
struct source_frames {
    size_t count;
    struct source_frame frames[];
};

/* The functions, files and lines at `address`. Reads the debug data of one compilation unit. */
const struct source_frames *module_source(struct module *module, uint64_t address);

/* From now on module_source() goes by the symbol table alone. */
void module_ignore_debug_data(struct module *module);

/* The demangled variable that covers `address` and the offset into it, or NULL. A static one that
 * has a namesake in another file is followed by its own file, as in "lock (log.c)". */
const char *module_variable(struct module *module, uint64_t address, uint64_t *offset);

/* Finds a function or variable by its name as linked (mangled). `size` may be NULL. */
bool module_find_symbol(struct module *module, const char *name, uint64_t *address, uint64_t *size);

struct member_layout {
    uint64_t offset, size; /* bytes */
    bool is_pointer;       /* tells `char *name` from `char name[16]` */
};

/* Finds a member, inherited or not, of the struct, class or typedef `type` in the debug data.
 * A `member` of NULL stands for the whole. */
bool module_find_member(struct module *module, const char *type, const char *member,
                        struct member_layout *layout);

/* The file's bytes at `address` and how many follow in their segment, or NULL. */
const uint8_t *module_bytes(struct module *module, uint64_t address, size_t *size);

/* The `index`th executable section, for comparing with a target's memory. False past the last. */
bool module_code_range(struct module *module, size_t index, uint64_t *address, uint64_t *size);

enum module_state {
    MODULE_NAMED,      /* it has a full symbol table */
    MODULE_STRIPPED,   /* only exported functions have names */
    MODULE_MISSING,    /* no file was found */
    MODULE_MISMATCHED, /* the only files found are of another build */
    MODULE_DAMAGED,    /* the file is truncated or not ELF */
};

struct module_status {
    enum module_state state;
    const char *file;         /* the host's copy, or NULL */
    const char *debug_file;   /* its separate debug file, or NULL */
    const char *reason;       /* why names are missing, as a phrase; NULL for MODULE_NAMED */
    const char *notice;       /* debug data that look-ups so far could not use, or NULL */
    const char *const *tried; /* the paths tried in vain; ends with NULL */
};

struct module_status module_status(struct module *module);

#endif
