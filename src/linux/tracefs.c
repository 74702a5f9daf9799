#include "linux/tracefs.h"

#include "base/file.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static int open_tracing(const char *mount_point, const char *below)
{
    char path[128];
    snprintf(path, sizeof path, "%s%s", mount_point, below);
    int directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int events = directory < 0 ? -1 : openat(directory, "events", O_RDONLY | O_CLOEXEC);
    if (events >= 0)
        close(events);
    else if (directory >= 0)
        close(directory);
    return events < 0 ? -1 : directory;
}

/* Mounts, opens, and at once detaches the mount again. */
static int open_detached(const char *type, const char *below)
{
    static const char *const folders[] = {"/tmp", "/dev", "/var/run"};
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        char mount_point[64];
        int directory = -1;
        snprintf(mount_point, sizeof mount_point, "%s/stint-XXXXXX", folders[i]);
        if (!mkdtemp(mount_point))
            continue;
        if (mount(type, mount_point, type, 0, NULL) == 0) {
            directory = open_tracing(mount_point, below);
            umount2(mount_point, MNT_DETACH);
        }
        rmdir(mount_point);
        return directory;
    }
    return -1;
}

/* A kill halfway would leave the mount behind, so a child does it, which shares the descriptors and
 * finishes whatever becomes of its parent. */
static int open_privately(const char *type, const char *below)
{
    int directory = open("/", O_RDONLY | O_CLOEXEC); /* holds a number for the child to fill */
    int status = -1;
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    long child = directory < 0 ? -1 : syscall(SYS_clone, CLONE_FILES, 0L, 0L, 0L, 0L);
    if (child == 0) {
        setsid();
        int opened = open_detached(type, below);
        _exit(opened < 0 || dup3(opened, directory, O_CLOEXEC) < 0 || close(opened) != 0);
    }
    if (child > 0)
        waitpid((pid_t)child, &status, __WALL);
    sigprocmask(SIG_SETMASK, &before, NULL);
    if (status != 0 && directory >= 0)
        close(directory);
    return status == 0 ? directory : -1;
}

int tracefs_open(struct error *error)
{
    int directory = open_tracing("/sys/kernel/tracing", "");
    if (directory < 0)
        directory = open_tracing("/sys/kernel/debug", "/tracing");
    if (directory < 0 && geteuid() != 0) {
        error_set(error, "the kernel's trace events need root");
        return -1;
    }
    if (directory < 0)
        directory = open_privately("tracefs", "");
    if (directory < 0)
        directory = open_privately("debugfs", "/tracing"); /* before Linux 4.1 */
    if (directory < 0)
        error_set(error, "the kernel has no trace events");
    return directory;
}

bool tracefs_read(int directory, const char *path, struct buffer *content)
{
    char full[256];
    snprintf(full, sizeof full, "/proc/self/fd/%d/%s", directory, path);
    return file_read_all(full, content);
}

/* A field's line is like "\tfield:char prev_comm[16];\toffset:8;\tsize:16;". */
struct trace_field trace_field_find(const char *format, const char *name)
{
    struct trace_field field = {0, 0};
    size_t length = strlen(name);
    for (const char *line = format; (line = strstr(line, "field:")); line++) {
        const char *end = strchr(line, ';');
        const char *offset = strstr(line, "offset:");
        const char *size = strstr(line, "size:");
        if (!end || !offset || !size)
            break;
        if (end[-1] == ']')
            while (end > line && *end != '[')
                end--;
        if ((size_t)(end - line) > length && memcmp(end - length, name, length) == 0 &&
            (end - length)[-1] == ' ') {
            field.offset = (unsigned)strtoul(offset + strlen("offset:"), NULL, 10);
            field.size = (unsigned)strtoul(size + strlen("size:"), NULL, 10);
            break;
        }
    }
    return field;
}
