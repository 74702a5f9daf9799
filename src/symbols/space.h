/*
 * An address space: which module lies where in one process, at one moment.
 *
 * Apply each change as it happens, between the samples around it. Only executable mappings are
 * needed, even to name variables.
 */
#ifndef STINT_SYMBOLS_SPACE_H
#define STINT_SYMBOLS_SPACE_H

#include "symbols/module.h"

struct address_space *space_new(void);
struct address_space *space_copy(const struct address_space *space); /* for fork */
void space_free(struct address_space *space);

/*
 * Maps [start, end) to `module` from `file_offset` on, replacing whatever was there. A NULL module
 * is code without a file, such as a JIT's.
 */
void space_map(struct address_space *space, uint64_t start, uint64_t end, uint64_t file_offset,
               struct module *module);

/* Maps the code of firmware or a kernel at the addresses of its link plus `shift`. */
void space_map_linked(struct address_space *space, struct module *module, uint64_t shift);

void space_unmap(struct address_space *space, uint64_t start, uint64_t end);

/* Code that tracing has added to the process, and that stands for some of the program's own. */
struct moved_code {
    uint64_t start, end;
    uint64_t origin;     /* 0: the range no longer stands for anything */
    uint64_t copy_start; /* from there on it runs parallel to the code at `origin` */
    bool is_return;      /* a call returns there instead of to `origin` */
};

void space_move(struct address_space *space, const struct moved_code *moved);

/* Turns an address in such code into the one that it stands for, and returns the code; or NULL. */
const struct moved_code *space_restore(const struct address_space *space, uint64_t *address);

struct module_address {
    struct module *module; /* NULL: no file is mapped there, and `address` is unchanged */
    uint64_t address;      /* the module's own; the file offset if its file was not found */
};

struct module_address space_locate(struct address_space *space, uint64_t address);

/* Whether anything is mapped at `address`, with or without a file. */
bool space_contains(struct address_space *space, uint64_t address);

/* The global or static variable that covers `address` and the offset into it, or NULL. */
const char *space_variable(struct address_space *space, uint64_t address, uint64_t *offset);

#endif
