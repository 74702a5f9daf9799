/*
 * The store: finds the host's copy of each file that a target ran, and owns the resulting modules.
 *
 * Nothing is read until a module is asked a question, so adding every mapped file is cheap. A store
 * and all that comes from it belong to one thread at a time.
 */
#ifndef STINT_SYMBOLS_STORE_H
#define STINT_SYMBOLS_STORE_H

#include "base/error.h"
#include "symbols/module.h"

#include <stddef.h>

/*
 * What the target said of a file; zero for whatever is unknown. A candidate must match the first
 * of build-id, code_crc and size that is known. The first two also accept an unstripped copy.
 */
struct module_identity {
    const char *path; /* on the target */
    struct abi abi;
    const uint8_t *build_id;
    size_t build_id_size;
    /* zlib's CRC-32 of the file bytes of the first executable PT_LOAD, less any that lie in the
     * file's first 64 bytes (the ELF header, which strip rewrites). */
    uint32_t code_crc;
    uint64_t size;
    int64_t modified_s; /* checked along with `size`, for the file at `path` itself */
    /* A host path that leads to the file just now, such as /proc/PID/root/... or /proc/PID/exe.
     * It is opened at once, so the file may be deleted or replaced afterwards. */
    const char *live_path;
};

struct store_options {
    const char *sysroot;           /* or NULL */
    const char *const *debug_dirs; /* ends with NULL; or NULL */
    /* Called when the host has no match. Copies the target's file to the host and returns the
     * copy's path, which the store frees with g_free; or NULL. */
    char *(*fetch)(void *context, const struct module_identity *identity);
    void *fetch_context;
};

/* The options are copied; NULL means none. */
struct symbol_store *store_new(const struct store_options *options);

/* Frees every module, and every string that came from one. Free address spaces first. */
void store_free(struct symbol_store *store);

/* The module for a target's file: the same one for the same identity, and never NULL. */
struct module *store_module(struct symbol_store *store, const struct module_identity *identity);

/* The module for an ELF image from a target's memory, such as "[vdso]". The bytes are copied. */
struct module *store_image(struct symbol_store *store, const char *name, const void *bytes,
                           size_t size);

/* The module for an ELF file that the user named (--elf). NULL if it cannot be used. */
struct module *store_open(struct symbol_store *store, const char *path, struct error *error);

/* The module "[kernel]" from the text of /proc/kallsyms or System.map. Never NULL. */
struct module *store_kernel_text(struct symbol_store *store, const char *text, size_t size);

/*
 * The module "[kernel]" from a vmlinux, a System.map or a saved kallsyms. NULL if it cannot be
 * used. Its addresses are those of the link: for a relocated kernel, find the shift by comparing
 * module_find_symbol("_stext") with the target's.
 */
struct module *store_open_kernel(struct symbol_store *store, const char *path, struct error *error);

#endif
