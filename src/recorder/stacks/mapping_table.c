#include "recorder/stacks/mapping_table.h"

#include "format/chunk.h"
#include "linux/file_identity.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>

#define DELETED " (deleted)"
#define VDSO "[vdso]"

enum {
    VDSO_MOST = 64 * 1024,
    FILELESS_KEPT_BELOW = 2048, /* mappings in a process */
};

struct mapped_file {
    struct mapped_file *older;
    struct file_identity identity;
    uint64_t inode, size, modified_s, changed_ns;
    unsigned flags;
    char path[];
};

struct mapped_process *mapping_table_process(struct mapping_table *table, int32_t pid)
{
    struct mapped_process *process = idmap_get(&table->processes, (uint32_t)pid);
    if (!process) {
        process = memory_new(1, sizeof *process);
        process->pid = pid;
        idmap_put(&table->processes, (uint32_t)pid, process);
    }
    return process;
}

static bool is_the_file(const char *path, uint64_t inode, struct stat *status)
{
    return stat(path, status) == 0 && S_ISREG(status->st_mode) &&
           (!inode || status->st_ino == inode);
}

/* Finds a name that leads to the very file that is mapped, though it may have been replaced, or be
 * in another root. */
static bool find_file(int32_t pid, const struct maps_line *line, char *name, size_t size,
                      struct stat *status)
{
    snprintf(name, size, "/proc/%d/root%s", pid, line->path);
    if (is_the_file(name, line->inode, status))
        return true;
    snprintf(name, size, "%s", line->path);
    if (is_the_file(name, line->inode, status))
        return true;
    snprintf(name, size, "/proc/%d/exe", pid);
    if (line->inode && is_the_file(name, line->inode, status))
        return true;
    /* Stacked file systems can show two inode numbers for one file. */
    snprintf(name, size, "/proc/%d/map_files/%" PRIx64 "-%" PRIx64, pid, line->start, line->end);
    return is_the_file(name, 0, status);
}

static struct mapped_file *add_file(struct mapping_table *table, uint64_t key, const char *path,
                                    size_t length)
{
    struct mapped_file *file = memory_new(1, sizeof *file + length + 1);
    memcpy(file->path, path, length);
    file->older = table->newest_file;
    table->newest_file = file;
    idmap_put(&table->files, key, file);
    return file;
}

static const struct mapped_file *file_of(struct mapping_table *table, int32_t pid,
                                         const struct maps_line *line)
{
    char name[PATH_MAX + 64];
    struct stat status;
    size_t length = strlen(line->path);
    if (length > strlen(DELETED) && strcmp(line->path + length - strlen(DELETED), DELETED) == 0)
        length -= strlen(DELETED);
    bool found = find_file(pid, line, name, sizeof name, &status);
    uint64_t inode = line->inode || !found ? line->inode : status.st_ino;
    uint64_t key = (uint64_t)format_crc32((const uint8_t *)line->path, length) << 32 ^ inode;
    uint64_t changed_ns =
        found ? (uint64_t)status.st_mtim.tv_sec * NS_PER_S + (uint64_t)status.st_mtim.tv_nsec : 0;
    struct mapped_file *file = idmap_get(&table->files, key);
    if (file && file->inode == inode && (found ? file->changed_ns == changed_ns : file->flags))
        return file;

    file = add_file(table, key, line->path, length);
    file->inode = inode;
    file->changed_ns = changed_ns;
    file->size = found ? (uint64_t)status.st_size : 0;
    file->modified_s = found ? (uint64_t)status.st_mtime : 0;
    file->flags = found ? 0 : MAPPING_UNVERIFIED;
    int fd = found ? open(name, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    if (fd >= 0) {
        file_identify(fd, &file->identity);
        close(fd);
    }
    return file;
}

void mapping_table_learn(struct mapping_table *table, int32_t pid, const struct maps_line *line)
{
    file_of(table, pid, line);
}

static void emit_vdso(struct mapping_table *table, bool is_64_bit, struct moment when)
{
    struct event record = event_make(KIND_VDSO, when.time, CPU_NONE, TID_UNKNOWN);
    record.clock = when.clock;
    record.as.vdso.abi = table->vdso_abis[is_64_bit];
    event_set_data(&record, table->vdsos[is_64_bit].bytes, table->vdsos[is_64_bit].size);
    if (record.size)
        recorder_emit(table->recorder, &record);
}

/* All processes of one word size have the same vDSO, so ours will do for most. */
static void read_vdso(struct buffer *image, const struct mapped_process *process,
                      const struct maps_line *line)
{
    const void *own = (const void *)getauxval(AT_SYSINFO_EHDR); /* NOLINT(*-int-to-ptr) */
    size_t size = (size_t)(line->end - line->start);
    char path[32];
    if (size > VDSO_MOST)
        return;
    if (own && !(process->abi & ABI_64_BIT) == (sizeof own == 4)) {
        buffer_append(image, own, size);
        return;
    }
    snprintf(path, sizeof path, "/proc/%d/mem", process->pid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    if (pread(fd, buffer_room(image, size), size, (off_t)line->start) == (ssize_t)size)
        image->size = size;
    close(fd);
}

static const struct mapped_file *vdso_of(struct mapping_table *table,
                                         const struct mapped_process *process,
                                         const struct maps_line *line, struct moment when)
{
    bool is_64_bit = process->abi & ABI_64_BIT;
    if (!process->abi)
        return NULL;
    if (!table->vdsos[is_64_bit].size) {
        table->vdso_abis[is_64_bit] = process->abi;
        read_vdso(&table->vdsos[is_64_bit], process, line);
        emit_vdso(table, is_64_bit, when);
    }
    struct mapped_file *file = idmap_get(&table->files, process->abi);
    if (!file) {
        file = add_file(table, process->abi, VDSO, strlen(VDSO));
        file->identity.abi = process->abi;
    }
    return file;
}

struct mapped_code mapping_table_identify(struct mapping_table *table,
                                          struct mapped_process *process,
                                          const struct maps_line *line, struct moment when)
{
    struct mapped_code code = {line->start, line->end, line->offset, NULL, true};
    if (strcmp(line->path, VDSO) == 0) {
        code.offset = 0;
        code.file = vdso_of(table, process, line, when);
    } else if (line->path[0] == '/' && strcmp(line->path, "//anon") != 0) {
        code.file = file_of(table, process->pid, line);
        if (code.file->identity.abi)
            process->abi = code.file->identity.abi;
    }
    return code;
}

static void emit_mapping(struct mapping_table *table, int32_t pid, const struct mapped_code *code,
                         struct moment when)
{
    uint8_t data[BUILD_ID_MOST + PATH_MAX];
    const struct mapped_file *file = code->file;
    struct event record = event_make(KIND_MAPPING, when.time, CPU_NONE, pid);
    record.clock = when.clock;
    record.as.mapping.start = code->start;
    record.as.mapping.length = code->end - code->start;
    if (file) {
        size_t id_size = file->identity.build_id_size;
        size_t length = strnlen(file->path, PATH_MAX);
        record.as.mapping.offset = code->offset;
        record.as.mapping.abi = file->identity.abi;
        record.as.mapping.build_id_size = id_size;
        record.as.mapping.code_crc = file->identity.code_crc;
        record.as.mapping.file_size = file->size;
        record.as.mapping.modified_s = file->modified_s;
        record.as.mapping.flags = file->flags;
        memcpy(data, file->identity.build_id, id_size);
        memcpy(data + id_size, file->path, length);
        event_set_data(&record, data, id_size + length);
    }
    recorder_emit(table->recorder, &record);
}

static void append(struct mapped_process *process, struct mapped_code code)
{
    process->code = memory_resize(process->code, process->count + 1, sizeof code);
    process->code[process->count++] = code;
}

const struct mapped_code *mapping_table_find(const struct mapped_process *process, uint64_t address)
{
    for (size_t i = 0; i < process->count; i++)
        if (process->code[i].start <= address && address < process->code[i].end)
            return &process->code[i];
    return NULL;
}

static bool is_known_as_fileless(const struct mapped_process *process,
                                 const struct mapped_code *code)
{
    const struct mapped_code *known = mapping_table_find(process, code->start);
    return known && !known->file && code->end <= known->end;
}

void mapping_table_map(struct mapping_table *table, struct mapped_process *process,
                       struct mapped_code code, struct moment when)
{
    bool replaces = false;
    if (!code.file && is_known_as_fileless(process, &code))
        return; /* a JIT changes the rights of its pages all the time */
    for (size_t i = process->count; i-- > 0;) {
        struct mapped_code before = process->code[i];
        struct mapped_code after = before;
        if (before.end <= code.start || code.end <= before.start)
            continue;
        replaces = true;
        process->code[i] = process->code[--process->count];
        before.end = code.start;
        after.offset += code.end - after.start;
        after.start = code.end;
        if (before.start < before.end)
            append(process, before);
        if (after.start < after.end)
            append(process, after);
    }
    bool is_kept = code.file || (KEEPS_FILELESS_CODE && process->count < FILELESS_KEPT_BELOW);
    if (is_kept)
        append(process, code);
    if (is_kept || replaces)
        emit_mapping(table, process->pid, &code, when);
}

void mapping_table_unmap(struct mapping_table *table, struct mapped_process *process, size_t index,
                         struct moment when)
{
    struct event record = event_make(KIND_UNMAPPING, when.time, CPU_NONE, process->pid);
    record.clock = when.clock;
    record.as.unmapping.start = process->code[index].start;
    record.as.unmapping.length = process->code[index].end - process->code[index].start;
    process->code[index] = process->code[--process->count];
    recorder_emit(table->recorder, &record);
}

void mapping_table_renew(struct mapping_table *table, int32_t pid, int32_t parent_pid,
                         struct moment when)
{
    const struct mapped_process *parent = idmap_get(&table->processes, (uint32_t)parent_pid);
    struct mapped_process *process = mapping_table_process(table, pid);
    struct event record = event_make(KIND_NEW_SPACE, when.time, CPU_NONE, pid);
    record.clock = when.clock;
    record.as.new_space.parent_pid = parent_pid;
    process->count = 0;
    for (size_t i = 0; parent && i < parent->count; i++)
        append(process, parent->code[i]);
    recorder_emit(table->recorder, &record);
}

static void free_process(void *process)
{
    free(((struct mapped_process *)process)->code);
    free(process);
}

static int drop_if_gone(void *process, void *unused)
{
    (void)unused;
    if (kill(((struct mapped_process *)process)->pid, 0) == 0 || errno != ESRCH)
        return 0;
    free_process(process);
    return 1;
}

void mapping_table_repeat(struct mapping_table *table, struct moment when)
{
    const struct mapped_process *process;
    idmap_remove_if(&table->processes, drop_if_gone, NULL);
    emit_vdso(table, false, when);
    emit_vdso(table, true, when);
    IDMAP_EACH (&table->processes, process)
        for (size_t i = 0; i < process->count; i++)
            emit_mapping(table, process->pid, &process->code[i], when);
}

void mapping_table_free(struct mapping_table *table)
{
    idmap_free(&table->processes, free_process);
    idmap_free(&table->files, NULL);
    while (table->newest_file) {
        struct mapped_file *file = table->newest_file;
        table->newest_file = file->older;
        free(file);
    }
    buffer_free(&table->vdsos[0]);
    buffer_free(&table->vdsos[1]);
}
