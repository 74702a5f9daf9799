#include "resolve/jit_names.h"

#include "base/clock.h"
#include "base/file.h"
#include "linux/proc.h"
#include "symbols/perf_map.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define READ_AGAIN_NS (20 * NS_PER_MS)

enum {
    PIECE_BYTES = 64 << 10,
    TAIL_BYTES = 64,
    CLOCK_SLACK_S = 2,
};

struct jit_process {
    int32_t pid;
    uint64_t read_ns;
    /* These are known if the process was alive at the first look. */
    bool is_described;
    int32_t own_pid; /* in its namespace */
    uid_t user;
    time_t started_s;

    struct perf_map *map;
    /* The end of what has been read. If the file no longer has it there, it was written anew. */
    off_t taken;
    char tail[TAIL_BYTES];
    size_t tail_size;
};

struct jit_names {
    struct resolver *resolver;
    struct idmap processes; /* by pid */
};

struct jit_names *jit_names_new(struct resolver *resolver)
{
    struct jit_names *names = g_new0(struct jit_names, 1);
    names->resolver = resolver;
    return names;
}

static void free_process(void *process)
{
    perf_map_free(((struct jit_process *)process)->map);
    g_free(process);
}

void jit_names_free(struct jit_names *names)
{
    idmap_free(&names->processes, free_process);
    g_free(names);
}

static void describe(struct jit_process *process)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/status", process->pid);
    g_autofree char *status = NULL;
    struct proc_stat stat;
    struct timespec uptime;
    uint64_t user;
    if (!g_file_get_contents(path, &status, NULL, NULL) ||
        !proc_find_number(status, "Uid:", &user) ||
        !proc_read_stat(process->pid, process->pid, &stat))
        return;
    clock_gettime(CLOCK_BOOTTIME, &uptime);
    process->is_described = true;
    process->user = (uid_t)user;
    process->started_s =
        time(NULL) - uptime.tv_sec + (time_t)(stat.start_ticks / (uint64_t)sysconf(_SC_CLK_TCK));
    /* "NSpid:\t4242\t7" has the innermost last. */
    char *line = strstr(status, "\nNSpid:\t");
    if (line) {
        *strchrnul(line + 1, '\n') = '\0';
        process->own_pid = (int32_t)g_ascii_strtoll(strrchr(line, '\t'), NULL, 10);
    }
}

/* Why a file cannot be the process's map, or NULL. */
static const char *fault_of(const struct jit_process *process, const struct stat *file,
                            bool is_in_tmp)
{
    if (!S_ISREG(file->st_mode))
        return "it is not a regular file";
    if (file->st_size > (off_t)JIT_MAP_MOST_MB << 20)
        return "it is past the limit of " G_STRINGIFY(JIT_MAP_MOST_MB) " MB";
    if (is_in_tmp && file->st_uid && file->st_uid != geteuid() && file->st_uid != process->user)
        return "it is another user's";
    if (is_in_tmp && file->st_mtime < process->started_s - CLOCK_SLACK_S)
        return "it is older than the process";
    return NULL;
}

static void read_on(struct jit_process *process, int fd, off_t size)
{
    g_autofree char *piece = g_malloc(PIECE_BYTES);
    ssize_t got = pread(fd, piece, process->tail_size, process->taken - (off_t)process->tail_size);
    if (!process->map || got != (ssize_t)process->tail_size ||
        memcmp(piece, process->tail, process->tail_size) != 0) {
        perf_map_free(process->map);
        process->map = perf_map_new();
        process->taken = 0;
        process->tail_size = 0;
    }
    while (process->taken < size && (got = pread(fd, piece, PIECE_BYTES, process->taken)) > 0) {
        perf_map_feed(process->map, piece, (size_t)got);
        process->taken += got;
        process->tail_size = MIN((size_t)got, TAIL_BYTES);
        memcpy(process->tail, piece + got - process->tail_size, process->tail_size);
    }
}

/* False if there is no such file. It is looked at before it is opened, since opening a device can
 * do harm, and again after, since it may have been swapped. */
static bool try_folder(struct jit_names *names, struct jit_process *process, const char *folder,
                       int32_t pid, bool is_in_tmp)
{
    g_autofree char *path = g_strdup_printf("%s/perf-%d.map", folder, pid);
    struct stat file;
    if (lstat(path, &file) != 0)
        return false;
    int fd = -1;
    const char *fault = fault_of(process, &file, is_in_tmp);
    if (!fault) {
        fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
        fault = fd < 0 || fstat(fd, &file) != 0 ? g_strerror(errno)
                                                : fault_of(process, &file, is_in_tmp);
    }
    if (fault)
        resolver_notice(names->resolver, "the names in perf-%d.map are not used: %s", pid, fault);
    else
        read_on(process, fd, file.st_size);
    /* While its process runs, a last line without an end may be half written. */
    if (!fault && !process->is_described)
        perf_map_feed(process->map, "\n", 1);
    if (fd >= 0)
        close(fd);
    return true;
}

static void read_map(struct jit_names *names, struct jit_process *process)
{
    const struct resolve_options *options = resolver_options(names->resolver);
    for (const char *const *folder = options->debug_dirs; folder && *folder; folder++)
        if (try_folder(names, process, *folder, process->pid, false))
            return;
    g_autofree char *in_sysroot = g_strconcat(options->sysroot, "/tmp", NULL);
    if ((in_sysroot && try_folder(names, process, in_sysroot, process->pid, true)) ||
        !resolver_is_on_target(names->resolver))
        return;
    g_autofree char *own = g_strdup_printf("/proc/%d/root/tmp", process->pid);
    if (!(process->is_described && try_folder(names, process, own, process->own_pid, true)) &&
        process->own_pid == process->pid)
        try_folder(names, process, "/tmp", process->pid, true);
}

const char *jit_name(struct jit_names *names, int32_t pid, uint64_t address)
{
    struct jit_process *process = idmap_get(&names->processes, (uint32_t)pid);
    uint64_t now_ns = clock_now_ns();
    if (!process) {
        process = g_new0(struct jit_process, 1);
        process->pid = process->own_pid = pid;
        idmap_put(&names->processes, (uint32_t)pid, process);
        if (resolver_is_on_target(names->resolver))
            describe(process);
    }
    if (!process->read_ns || now_ns > process->read_ns + READ_AGAIN_NS) {
        read_map(names, process);
        process->read_ns = clock_now_ns();
    }
    return process->map ? perf_map_name(process->map, address) : NULL;
}

void jit_names_expire(struct jit_names *names)
{
    struct jit_process *process;
    IDMAP_EACH (&names->processes, process)
        process->read_ns = 0;
}
