/* Each process's address space, as it is at the record that is passing.
 *
 * For stages after stage_spaces. With `resolve_options.elf`, every thread is in the one space of
 * that firmware, unless a NEW_SPACE shows that the target has processes. */
#ifndef STINT_RESOLVE_SPACES_H
#define STINT_RESOLVE_SPACES_H

#include "resolve/stage.h"
#include "symbols/space.h"
#include "symbols/store.h"

struct process_space {
    struct address_space *space;
    uint64_t generation; /* changes with the space, and is never the same for two spaces */
    struct idmap raw_stacks, places; /* the stacks stage's; the values are for g_free() */

    int32_t pid;
    unsigned threads;
    GArray *mappings; /* to tell a repeated record from a new one */
    bool ended;
};

struct spaces;

struct spaces *spaces_of(const struct resolver *resolver);

/* The process of a thread. Never NULL; it is valid until the next record. */
struct process_space *spaces_process(struct spaces *spaces, int32_t tid);

/* Finds a place in the file that the process has mapped as `path`, by its offset in the file or
 * else by the module's own address. */
bool spaces_find_in_file(const struct process_space *process, const char *path, uint64_t offset,
                         bool is_file_offset, struct module_address *place);

/* Applies a record, as the stage does. False if it says nothing new. */
bool spaces_take(struct spaces *spaces, const struct event *event);

struct symbol_store *spaces_store(const struct spaces *spaces);

/* The module of `resolve_options.elf`; NULL if there is none or it cannot be read. It is there from
 * the first record on, for stages of any rank. */
struct module *spaces_firmware(const struct spaces *spaces);

/* The `abi` field of a record. */
static inline struct abi abi_from_field(uint64_t field)
{
    return (struct abi){(uint16_t)field, field & ABI_64_BIT ? 8 : 4, field & ABI_BIG_ENDIAN};
}

#endif
