/* The recorder's memory of the mappings that it has reported, for source_mappings.c. */
#ifndef STINT_RECORDER_MAPPING_TABLE_H
#define STINT_RECORDER_MAPPING_TABLE_H

#include "linux/maps.h"
#include "recorder/recorder.h"

/* The unwinder goes through a JIT's frames only where it knows that there is code. On many 32-bit
 * CPUs all memory is executable, and rubbish would pass for such frames. */
#define KEEPS_FILELESS_CODE (sizeof(long) == 8)

struct mapped_file;

struct mapped_code {
    uint64_t start, end, offset;
    const struct mapped_file *file; /* NULL for code without one */
    bool seen;                      /* for the caller's use */
};

struct mapped_process {
    int32_t pid;
    uint32_t abi;
    struct mapped_code *code;
    size_t count;
    /* For reading /proc: what `stat` showed when the mappings were last known to be right. */
    uint64_t virtual_bytes, code_end, checked_ns;
    uint64_t read_ns;
    bool has_own_stacks;  /* from the preload library, which do not wait for that */
    uint64_t idle_cpu_ns; /* plus one: while its CPU clock shows this, it needs no look */
};

struct mapping_table {
    struct recorder *recorder;
    struct idmap processes; /* by pid */
    struct idmap files;
    struct mapped_file *newest_file;
    struct buffer vdsos[2]; /* of 32 and 64 bits */
    uint32_t vdso_abis[2];
};

struct mapped_process *mapping_table_process(struct mapping_table *table, int32_t pid);

/* The code at `address`, or NULL. */
const struct mapped_code *mapping_table_find(const struct mapped_process *process,
                                             uint64_t address);

/* Finds out which file a line means. Its `inode` may be 0 for unknown. */
struct mapped_code mapping_table_identify(struct mapping_table *table,
                                          struct mapped_process *process,
                                          const struct maps_line *line, struct moment when);

/* Only reads the file, so that identifying it later is quick. */
void mapping_table_learn(struct mapping_table *table, int32_t pid, const struct maps_line *line);

/* Each of these emits its record. */
void mapping_table_map(struct mapping_table *table, struct mapped_process *process,
                       struct mapped_code code, struct moment when);
void mapping_table_unmap(struct mapping_table *table, struct mapped_process *process, size_t index,
                         struct moment when);
/* A fork of `parent_pid`, or an exec if that is 0. */
void mapping_table_renew(struct mapping_table *table, int32_t pid, int32_t parent_pid,
                         struct moment when);

/* Forgets the processes that are gone, and emits everything about the others again. */
void mapping_table_repeat(struct mapping_table *table, struct moment when);

void mapping_table_free(struct mapping_table *table);

#endif
