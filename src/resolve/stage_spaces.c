/* Follows each process's mappings through forks, execs and unmappings. */
#include "resolve/spaces.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

enum {
    /* A process's last records can follow its exit, so this many are kept after theirs. */
    ENDED_KEPT = 256,
    MAPPINGS_REMEMBERED = 4096,
};

struct announced_mapping {
    uint64_t start, end, offset;
    struct module *module;
};

struct spaces {
    struct stage stage;
    struct symbol_store *store;
    struct module *firmware;
    struct idmap processes; /* by pid */
    struct idmap pids;      /* by tid; negative once the thread has exited */
    struct idmap vdsos;     /* abi to module */
    GQueue ended;           /* pids */
    uint64_t generation;
};

extern const struct stage_type stage_spaces;

struct spaces *spaces_of(const struct resolver *resolver)
{
    return (struct spaces *)resolver_stage(resolver, &stage_spaces);
}

struct symbol_store *spaces_store(const struct spaces *spaces)
{
    return spaces->store;
}

struct module *spaces_firmware(const struct spaces *spaces)
{
    return spaces->firmware;
}

static void free_process(void *self)
{
    struct process_space *process = self;
    space_free(process->space);
    idmap_free(&process->raw_stacks, g_free);
    idmap_free(&process->places, g_free);
    g_array_unref(process->mappings);
    g_free(process);
}

static struct process_space *process_with(struct spaces *spaces, int32_t pid)
{
    struct process_space *process = idmap_get(&spaces->processes, (uint32_t)pid);
    if (process)
        return process;
    process = g_new0(struct process_space, 1);
    process->pid = pid;
    process->space = space_new();
    process->generation = ++spaces->generation;
    process->mappings = g_array_new(false, false, sizeof(struct announced_mapping));
    if (spaces->firmware)
        space_map_linked(process->space, spaces->firmware, 0);
    idmap_put(&spaces->processes, (uint32_t)pid, process);
    return process;
}

struct process_space *spaces_process(struct spaces *spaces, int32_t tid)
{
    if (spaces->firmware)
        return process_with(spaces, 0);
    int32_t pid = GPOINTER_TO_INT(idmap_get(&spaces->pids, (uint32_t)tid));
    return process_with(spaces, pid ? abs(pid) : tid);
}

static void renew(struct spaces *spaces, int32_t pid, int32_t parent_tid)
{
    const struct process_space *parent = parent_tid ? spaces_process(spaces, parent_tid) : NULL;
    if (GPOINTER_TO_INT(idmap_get(&spaces->pids, (uint32_t)pid)) < 0) /* the id is used again */
        idmap_remove(&spaces->pids, (uint32_t)pid);
    struct process_space *process = process_with(spaces, pid);
    if (parent == process)
        return;
    space_free(process->space);
    g_array_unref(process->mappings);
    process->space = parent ? space_copy(parent->space) : space_new();
    process->mappings = parent ? g_array_copy(parent->mappings)
                               : g_array_new(false, false, sizeof(struct announced_mapping));
    process->generation = ++spaces->generation;
    process->ended = false;
}

static void add_thread(struct spaces *spaces, int32_t tid, int32_t pid)
{
    if (pid <= 0 || GPOINTER_TO_INT(idmap_get(&spaces->pids, (uint32_t)tid)) == pid)
        return;
    idmap_put(&spaces->pids, (uint32_t)tid, GINT_TO_POINTER(pid));
    process_with(spaces, pid)->threads++;
}

/* Where the recorder did not see the fork itself, the start of a process stands in for it. */
static void start_thread(struct spaces *spaces, const struct event *start)
{
    int32_t pid = (int32_t)start->as.thread_start.pid;
    const struct process_space *known = idmap_get(&spaces->processes, (uint32_t)pid);
    bool is_new = pid == start->tid && (!known || known->ended || !known->mappings->len);
    add_thread(spaces, start->tid, pid);
    if (is_new)
        renew(spaces, pid, (int32_t)start->as.thread_start.parent_tid);
}

static void end_thread(struct spaces *spaces, int32_t tid)
{
    int32_t pid = GPOINTER_TO_INT(idmap_get(&spaces->pids, (uint32_t)tid));
    if (pid <= 0)
        return;
    idmap_put(&spaces->pids, (uint32_t)tid, GINT_TO_POINTER(-pid));
    struct process_space *process = idmap_get(&spaces->processes, (uint32_t)pid);
    if (!process || !process->threads || --process->threads)
        return;
    process->ended = true;
    g_queue_push_tail(&spaces->ended, GINT_TO_POINTER(pid));
    if (spaces->ended.length <= ENDED_KEPT)
        return;
    uint32_t oldest = GPOINTER_TO_UINT(g_queue_pop_head(&spaces->ended));
    process = idmap_get(&spaces->processes, oldest);
    if (process && process->ended && !process->threads)
        free_process(idmap_remove(&spaces->processes, oldest));
}

/* On the machine that is being recorded, /proc leads to files that are deleted or in a container.
 * The store checks that what it finds there is the right build. */
static char *live_path(const struct spaces *spaces, int32_t pid, const struct event *mapping,
                       const char *path)
{
    if (!resolver_is_on_target(spaces->stage.resolver))
        return NULL;
    uint64_t start = mapping->as.mapping.start;
    char *mapped = g_strdup_printf("/proc/%d/map_files/%" PRIx64 "-%" PRIx64, pid, start,
                                   start + mapping->as.mapping.length);
    if (access(mapped, R_OK) == 0)
        return mapped;
    g_free(mapped);
    return g_strdup_printf("/proc/%d/root%s", pid, path);
}

static struct module *module_of(struct spaces *spaces, int32_t pid, const struct event *mapping)
{
    static const uint8_t matches_no_file[] = {0};
    size_t id_size = MIN(mapping->as.mapping.build_id_size, mapping->size);
    if (id_size == mapping->size)
        return NULL;
    g_autofree char *path =
        g_strndup((const char *)mapping->data + id_size, mapping->size - id_size);
    if (strcmp(path, "[vdso]") == 0)
        return idmap_get(&spaces->vdsos, mapping->as.mapping.abi);

    bool identified = id_size || mapping->as.mapping.code_crc;
    g_autofree char *live = identified ? live_path(spaces, pid, mapping, path) : NULL;
    struct module_identity identity = {
        .path = path,
        .abi = mapping->as.mapping.abi ? abi_from_field(mapping->as.mapping.abi) : (struct abi){0},
        .build_id = id_size ? mapping->data : NULL,
        .build_id_size = id_size,
        .code_crc = (uint32_t)mapping->as.mapping.code_crc,
        .size = mapping->as.mapping.file_size,
        .modified_s = (int64_t)mapping->as.mapping.modified_s,
        .live_path = live,
    };
    if (mapping->as.mapping.flags & MAPPING_UNVERIFIED) {
        identity.build_id = matches_no_file;
        identity.build_id_size = sizeof matches_no_file;
    }
    return store_module(spaces->store, &identity);
}

static void forget_range(struct spaces *spaces, struct process_space *process, uint64_t start,
                         uint64_t end)
{
    for (guint i = process->mappings->len; i-- > 0;) {
        const struct announced_mapping *known =
            &g_array_index(process->mappings, struct announced_mapping, i);
        if (known->start < end && start < known->end)
            g_array_remove_index_fast(process->mappings, i);
    }
    process->generation = ++spaces->generation;
}

/* False if the record says nothing new. */
static bool map(struct spaces *spaces, const struct event *event)
{
    struct process_space *process = spaces_process(spaces, event->tid);
    uint64_t start = event->as.mapping.start;
    struct announced_mapping mapping = {start, start + event->as.mapping.length,
                                        event->as.mapping.offset,
                                        module_of(spaces, process->pid, event)};
    if (mapping.end <= start)
        return false;
    for (guint i = 0; i < process->mappings->len; i++)
        if (memcmp(&g_array_index(process->mappings, struct announced_mapping, i), &mapping,
                   sizeof mapping) == 0)
            return false;
    forget_range(spaces, process, start, mapping.end);
    if (process->mappings->len < MAPPINGS_REMEMBERED)
        g_array_append_val(process->mappings, mapping);
    space_map(process->space, start, mapping.end, mapping.offset, mapping.module);
    return true;
}

bool spaces_find_in_file(const struct process_space *process, const char *path, uint64_t offset,
                         bool is_file_offset, struct module_address *place)
{
    for (guint i = 0; i < process->mappings->len; i++) {
        const struct announced_mapping *mapping =
            &g_array_index(process->mappings, struct announced_mapping, i);
        if (!mapping->module || strcmp(module_path(mapping->module), path) != 0 ||
            (is_file_offset && offset - mapping->offset >= mapping->end - mapping->start))
            continue;
        *place = is_file_offset
                     ? space_locate(process->space, mapping->start + offset - mapping->offset)
                     : (struct module_address){mapping->module, offset};
        return true;
    }
    return false;
}

static void unmap(struct spaces *spaces, const struct event *event)
{
    struct process_space *process = spaces_process(spaces, event->tid);
    uint64_t start = event->as.unmapping.start;
    uint64_t end = start + event->as.unmapping.length;
    if (end <= start)
        return;
    forget_range(spaces, process, start, end);
    space_unmap(process->space, start, end);
}

static void move_code(struct spaces *spaces, const struct event *event)
{
    const uint64_t start = event->as.moved_code.address, end = start + event->as.moved_code.size;
    const struct moved_code moved = {start, end, event->as.moved_code.origin,
                                     end - event->as.moved_code.copy_size,
                                     event->as.moved_code.is_return};
    space_move(spaces_process(spaces, event->tid)->space, &moved);
}

static bool add_vdso(struct spaces *spaces, const struct event *event)
{
    if (!event->size || idmap_get(&spaces->vdsos, event->as.vdso.abi))
        return false;
    idmap_put(&spaces->vdsos, event->as.vdso.abi,
              store_image(spaces->store, "[vdso]", event->data, event->size));
    return true;
}

bool spaces_take(struct spaces *spaces, const struct event *event)
{
    if (event->kind == KIND_NEW_SPACE) /* a debug stub has turned out to serve a Linux process */
        spaces->firmware = NULL;
    if (spaces->firmware)
        return true;
    switch (event->kind) {
    case KIND_THREAD:
        add_thread(spaces, event->tid, (int32_t)event->as.thread.pid);
        return true;
    case KIND_THREAD_START:
        start_thread(spaces, event);
        return true;
    case KIND_THREAD_EXIT:
        end_thread(spaces, event->tid);
        return true;
    case KIND_NEW_SPACE:
        renew(spaces, event->tid, (int32_t)event->as.new_space.parent_pid);
        return true;
    case KIND_UNMAPPING:
        unmap(spaces, event);
        return true;
    case KIND_MOVED_CODE:
        move_code(spaces, event);
        return true;
    case KIND_VDSO:
        return add_vdso(spaces, event);
    case KIND_MAPPING:
        return map(spaces, event);
    default:
        return true;
    }
}

static void push(struct stage *stage, struct event *event)
{
    if (spaces_take((struct spaces *)stage, event))
        stage_pass(stage, event);
}

static char *fetch_file(void *resolver, const struct module_identity *identity)
{
    const struct resolve_options *options = resolver_options(resolver);
    return options->fetch(options->fetch_context, identity->path);
}

static void init(struct stage *stage)
{
    struct spaces *spaces = (struct spaces *)stage;
    const struct resolve_options *options = resolver_options(stage->resolver);
    struct error error;
    spaces->store =
        store_new(&(struct store_options){options->sysroot, options->debug_dirs,
                                          options->fetch ? fetch_file : NULL, stage->resolver});
    if (options->elf && !(spaces->firmware = store_open(spaces->store, options->elf, &error)))
        resolver_notice(stage->resolver, "%s", error.text);
}

static void free_spaces(struct stage *stage)
{
    struct spaces *spaces = (struct spaces *)stage;
    idmap_free(&spaces->processes, free_process);
    idmap_free(&spaces->pids, NULL);
    idmap_free(&spaces->vdsos, NULL);
    g_queue_clear(&spaces->ended);
    store_free(spaces->store);
}

const struct stage_type stage_spaces = {
    .size = sizeof(struct spaces),
    .kinds = (const uint8_t[]){KIND_THREAD, KIND_THREAD_START, KIND_THREAD_EXIT, KIND_MAPPING,
                               KIND_NEW_SPACE, KIND_UNMAPPING, KIND_VDSO, KIND_MOVED_CODE, 0},
    .push = push,
    .init = init,
    .free = free_spaces,
};
