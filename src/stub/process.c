#include "stub/process.h"

#include "base/clock.h"
#include "linux/maps.h"
#include "linux/proc.h"
#include "stub/image.h"

#include <elfutils/libdwelf.h>
#include <inttypes.h>
#include <string.h>

enum {
    FILE_MOST = 16 << 20,
    STAT_SIZE = 1024,
    HEAD_SIZE = 2048, /* of an ELF file, in which linkers put the build-id */
    VDSO_MOST = 64 * 1024,
    /* gdbserver may have only 1024 descriptors. */
    OPEN_FILES_MOST = 512,
};

struct known_thread {
    int32_t tid;
    int64_t stat_fd; /* on the target, or -1 */
    struct proc_stat stat;
    bool is_listed;
};

/* The number in a reply to vFile, and in `data` what follows it. */
static int64_t file_result(const struct packets *packets, GString *data)
{
    const GString *reply = packets->reply;
    char *end;
    if (reply->str[0] != 'F')
        return -1;
    int64_t result = g_ascii_strtoll(reply->str + 1, &end, 16);
    if (data && result > 0 && *end++ == ';')
        g_string_append_len(data, end, reply->str + reply->len - end);
    return result;
}

static int64_t ask_of_file(struct stub_process *process, const char *verb, const char *name,
                           const char *rest, GString *data)
{
    struct packets *packets = &process->target->packets;
    g_autofree char *path = g_strdup_printf("/proc/%d/%s", process->pid, name);
    g_autoptr(GString) digits = g_string_new("");
    for (const char *at = path; *at; at++)
        g_string_append_printf(digits, "%02x", *at);
    packets_ask(packets, "vFile:%s:%s%s", verb, digits->str, rest);
    return file_result(packets, data);
}

static int64_t open_file(struct stub_process *process, const char *name)
{
    return ask_of_file(process, "open", name, ",0,0", NULL);
}

/* Appends to `text`, and is false at the end. */
static bool read_more(struct stub_process *process, int64_t fd, size_t size, GString *text)
{
    struct packets *packets = &process->target->packets;
    size_t before = text->len;
    packets_ask(packets, "vFile:pread:%" PRIx64 ",%zx,%zx", fd, size, before);
    file_result(packets, text);
    return text->len > before;
}

static void close_file(struct stub_process *process, int64_t fd)
{
    if (fd >= 0)
        packets_ask(&process->target->packets, "vFile:close:%" PRIx64, fd);
}

static char *read_file(struct stub_process *process, const char *name)
{
    GString *text = g_string_new("");
    int64_t fd = open_file(process, name);
    while (fd >= 0 && text->len < FILE_MOST &&
           read_more(process, fd, process->target->packet_size / 2, text))
        continue;
    close_file(process, fd);
    return g_string_free(text, false);
}

static void emit(struct stub_process *process, struct event *record)
{
    record->time_ns = clock_now_ns();
    raw_stream_put(process->session->stream, record);
}

struct mapped {
    struct maps_line line;
    uint64_t head; /* where the start of the same file is mapped, or 0 */
};

struct map_reading {
    GArray *code; /* struct mapped */
    GString *text;
    struct maps_line first; /* the latest mapping of the start of a file */
    GStringChunk *paths;
};

static void take_line(void *context, const struct maps_line *line)
{
    struct map_reading *reading = context;
    if (line->offset == 0 && line->inode)
        reading->first = *line;
    if (!line->executable)
        return;
    struct mapped mapped = {*line, line->inode == reading->first.inode ? reading->first.start : 0};
    mapped.line.path = g_string_chunk_insert(reading->paths, line->path);
    g_array_append_val(reading->code, mapped);
    g_string_append_printf(reading->text, "%" PRIx64 " %" PRIx64 " %" PRIx64 " %s\n", line->start,
                           line->end, line->inode, line->path);
}

static void append_build_id(struct target *target, uint64_t head, GByteArray *data)
{
    g_autofree char *bytes = g_malloc(HEAD_SIZE);
    if (!head || !target_read(target, head, bytes, HEAD_SIZE))
        return;
    elf_version(EV_CURRENT);
    Elf *elf = elf_memory(bytes, HEAD_SIZE);
    const void *id;
    ssize_t size = elf ? dwelf_elf_gnu_build_id(elf, &id) : 0;
    if (size > 0)
        g_byte_array_append(data, id, (guint)size);
    elf_end(elf);
}

static struct module *send_vdso(struct stub_process *process, const struct maps_line *line,
                                uint64_t abi)
{
    size_t size = MIN(line->end - line->start, VDSO_MOST);
    g_autofree uint8_t *bytes = g_malloc(size);
    if (!target_read(process->target, line->start, bytes, size))
        return NULL;
    struct event record = event_make(KIND_VDSO, 0, CPU_NONE, process->pid);
    record.as.vdso.abi = abi;
    event_set_data(&record, bytes, size);
    emit(process, &record);
    return store_image(process->session->store, line->path, bytes, size);
}

static void map(struct stub_process *process, const struct mapped *mapped, bool is_program)
{
    const struct maps_line *line = &mapped->line;
    struct abi abi = process->target->abi;
    struct module *module = is_program ? process->session->elf : NULL;
    g_autofree char *path =
        module ? g_canonicalize_filename(module_path(module), NULL) : g_strdup(line->path);
    g_autoptr(GByteArray) data = g_byte_array_new();
    struct event record = event_make(KIND_MAPPING, 0, CPU_NONE, process->pid);
    record.as.mapping.abi = abi.machine | (abi.word_bytes == 8 ? ABI_64_BIT : 0) |
                            (abi.big_endian ? ABI_BIG_ENDIAN : 0);
    if (strcmp(path, "[vdso]") == 0) {
        module = send_vdso(process, line, record.as.mapping.abi);
    } else if (!module && *path == '/') {
        append_build_id(process->target, mapped->head, data);
        module = store_module(
            process->session->store,
            &(struct module_identity){path, abi, data->len ? data->data : NULL, data->len});
    }
    record.as.mapping.start = line->start;
    record.as.mapping.length = line->end - line->start;
    record.as.mapping.offset = line->offset;
    record.as.mapping.build_id_size = data->len;
    if (module)
        g_byte_array_append(data, (const guint8 *)path, (guint)MIN(strlen(path), PATH_MAX));
    event_set_data(&record, data->data, data->len);
    emit(process, &record);
    space_map(process->space, line->start, line->end, line->offset, module);
}

static bool check_program(struct stub_process *process, const struct maps_line *line,
                          struct error *error)
{
    struct module *elf = process->session->elf;
    uint64_t shift = line->start - space_locate(process->space, line->start).address;
    uint64_t start;
    uint64_t size;
    bool is_compared = false;
    for (size_t i = 0; module_code_range(elf, i, &start, &size); i++) {
        if (start + shift < line->start || start + shift >= line->end)
            continue;
        if (!image_compare(elf, start, shift, process->target, error))
            return false;
        is_compared = true;
    }
    return is_compared || image_mismatch(elf, error, "its code lies elsewhere");
}

static bool is_program(const struct stub_process *process, const struct maps_line *line)
{
    return *process->program && strcmp(line->path, process->program) == 0;
}

bool process_update_map(struct stub_process *process, bool *changed, struct error *error)
{
    g_autofree char *text = read_file(process, "maps");
    g_autoptr(GArray) code = g_array_new(false, false, sizeof(struct mapped));
    g_autoptr(GString) lines = g_string_new("");
    g_autoptr(GStringChunk) paths = g_string_chunk_new(4096);
    maps_parse(text, take_line, &(struct map_reading){code, lines, .paths = paths});
    *changed = code->len && g_strcmp0(lines->str, process->code) != 0;
    if (!*changed)
        return true;

    bool is_checked = process->code != NULL;
    g_free(process->code);
    process->code = g_strdup(lines->str);
    space_unmap(process->space, 0, UINT64_MAX);
    struct event renewal = event_make(KIND_NEW_SPACE, 0, CPU_NONE, process->pid);
    emit(process, &renewal);
    for (guint i = 0; i < code->len; i++) {
        const struct mapped *mapped = &g_array_index(code, struct mapped, i);
        map(process, mapped, is_program(process, &mapped->line));
        if (!is_checked && is_program(process, &mapped->line)) {
            is_checked = true;
            if (!check_program(process, &mapped->line, error))
                return false;
        }
    }
    return true;
}

static void describe(struct stub_process *process, int32_t tid, const struct proc_stat *stat)
{
    struct event record = event_make(KIND_THREAD, 0, CPU_NONE, tid);
    record.as.thread.pid = process->pid;
    record.as.thread.policy = stat->policy;
    record.as.thread.prio = stat->base_prio;
    record.as.thread.flags = THREAD_TRACED;
    event_set_text(&record, stat->name);
    emit(process, &record);
}

bool process_thread_runs(struct stub_process *process, int32_t tid)
{
    struct known_thread *thread = idmap_get(&process->threads, (uint32_t)tid);
    if (!thread) {
        thread = g_new(struct known_thread, 1);
        *thread = (struct known_thread){tid, -1, .stat.base_prio = PRIO_UNKNOWN};
        idmap_put(&process->threads, (uint32_t)tid, thread);
    }
    if (thread->stat_fd < 0) {
        g_autofree char *name = g_strdup_printf("task/%d/stat", tid);
        thread->stat_fd = open_file(process, name);
    }
    g_autoptr(GString) text = g_string_new("");
    struct proc_stat stat;
    bool is_read = thread->stat_fd >= 0 && read_more(process, thread->stat_fd, STAT_SIZE, text) &&
                   proc_parse_stat(text->str, &stat);
    if (process->threads.count > OPEN_FILES_MOST) {
        close_file(process, thread->stat_fd);
        thread->stat_fd = -1;
    }
    if (!is_read)
        return false;
    if (strcmp(stat.name, thread->stat.name) != 0 || stat.base_prio != thread->stat.base_prio)
        describe(process, tid, &stat);
    thread->stat = stat;
    return stat.state == STATE_READY;
}

static int drop_unlisted(void *value, void *process)
{
    struct known_thread *thread = value;
    if (thread->is_listed) {
        thread->is_listed = false;
        return false;
    }
    close_file(process, thread->stat_fd);
    g_free(thread);
    return true;
}

void process_keep_threads(struct stub_process *process, const GArray *threads)
{
    for (guint i = 0; i < threads->len; i++) {
        struct known_thread *thread =
            idmap_get(&process->threads, g_array_index(threads, struct stub_thread, i).id);
        if (thread)
            thread->is_listed = true;
    }
    idmap_remove_if(&process->threads, drop_unlisted, process);
}

bool process_open(struct stub_process *process, struct stub_session *session, struct target *target)
{
    const struct stub_thread *thread = &target->stopped;
    *process = (struct stub_process){session, target,
                                     .pid = (int32_t)(thread->pid ? thread->pid : thread->id)};
    int64_t fd = open_file(process, "maps");
    close_file(process, fd);
    if (fd < 0)
        return false;
    GString *program = g_string_new("");
    ask_of_file(process, "readlink", "exe", "", program);
    process->program = g_string_free(program, false);
    process->space = space_new();
    return true;
}

void process_close(struct stub_process *process)
{
    idmap_free(&process->threads, g_free);
    space_free(process->space);
    g_free(process->program);
    g_free(process->code);
}
