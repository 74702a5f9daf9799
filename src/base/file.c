#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool file_write_all(int fd, const void *bytes, size_t size)
{
    for (const char *at = bytes; size;) {
        ssize_t written = write(fd, at, size);
        if (written < 0 && errno != EINTR)
            return false;
        if (written > 0) {
            at += written;
            size -= (size_t)written;
        }
    }
    return true;
}

static void close_keeping_errno(int fd)
{
    int cause = errno;
    close(fd);
    errno = cause;
}

ssize_t file_read_text(const char *path, char *text, size_t size)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -1;
    ssize_t length = read(fd, text, size - 1);
    close_keeping_errno(fd);
    text[length > 0 ? length : 0] = '\0';
    return length;
}

bool file_read_all(const char *path, struct buffer *content)
{
    enum {
        STEP = 4096
    };
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t length;
    content->size = 0;
    while ((length = read(fd, buffer_room(content, STEP), STEP)) > 0)
        content->size += (size_t)length;
    content->bytes[content->size] = '\0';
    close_keeping_errno(fd);
    return length == 0;
}

enum {
    UNFINISHED_MOST = 256
};

static char *with_suffix(const char *path, const char *suffix)
{
    size_t size = strlen(path) + strlen(suffix) + 1;
    char *name = memory_new(size, 1);
    snprintf(name, size, "%s%s", path, suffix);
    return name;
}

bool file_may_be_planted(const char *path, const struct stat *status)
{
    struct stat folder;
    if (!status->st_uid || status->st_uid == geteuid())
        return false;
    char *copy = memory_copy_text(path);
    bool is_exposed = stat(dirname(copy), &folder) != 0 || folder.st_mode & S_IWOTH;
    free(copy);
    return is_exposed || S_ISLNK(status->st_mode);
}

/* Devices and pipes cannot be replaced, so one that was not planted, or a link to it, is written in
 * place. Returns the flags to open it with; or 0 for anything else. */
static int flags_in_place(const char *path)
{
    const int flags = O_WRONLY | O_CLOEXEC | O_NOCTTY;
    struct stat name;
    struct stat target;
    if (strncmp(path, "/dev/fd/", 8) == 0 || strncmp(path, "/dev/std", 8) == 0)
        return flags;
    if (lstat(path, &name) != 0 || file_may_be_planted(path, &name) || stat(path, &target) != 0 ||
        S_ISREG(target.st_mode))
        return 0;
    return S_ISLNK(name.st_mode) ? flags : flags | O_NOFOLLOW;
}

static const char *unfinished[UNFINISHED_MOST];
static volatile size_t unfinished_count;

static void remove_unfinished(int number)
{
    while (unfinished_count) {
        const char *path = unfinished[--unfinished_count];
        if (unlink(path) != 0)
            rmdir(path);
    }
    signal(number, SIG_DFL);
    raise(number);
}

void file_remove_on_signal(const char *path)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    if (!path)
        unfinished_count = 0;
    if (!path || unfinished_count == UNFINISHED_MOST)
        return;
    unfinished[unfinished_count] = path;
    if (unfinished_count++)
        return;
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (signal(numbers[i], remove_unfinished) == SIG_IGN)
            signal(numbers[i], SIG_IGN);
}

/* What file_create_trace() did last. */
static bool created, kept_previous;

void file_undo_trace(const char *path)
{
    char *previous = with_suffix(path, ".old");
    if (created && (!kept_previous || rename(previous, path) != 0))
        unlink(path);
    free(previous);
}

bool file_keep_previous(const char *path, struct error *error)
{
    char *previous = with_suffix(path, ".old");
    kept_previous = rename(path, previous) == 0;
    bool kept = kept_previous || errno == ENOENT ||
                error_set_errno(error, "cannot keep %s as %s", path, previous);
    free(previous);
    return kept;
}

int file_create_trace(const char *path, struct error *error)
{
    int flags = flags_in_place(path);
    if (!flags) {
        if (!file_keep_previous(path, error))
            return -1;
        flags = O_WRONLY | O_CLOEXEC | O_CREAT | O_EXCL;
    }
    int fd = open(path, flags, 0600);
    created = fd >= 0 && flags & O_CREAT;
    if (fd < 0)
        error_set_errno(error, "cannot write %s", path);
    return fd;
}

int file_take_stdout(void)
{
    int fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    return fd;
}

bool staged_file_open(struct staged_file *file, const char *path, mode_t mode, struct error *error)
{
    int flags = flags_in_place(path);
    int fd;
    memset(file, 0, sizeof *file);
    file->path = path;
    if (strcmp(path, "-") == 0) {
        fd = dup(STDOUT_FILENO);
    } else if (flags) {
        fd = open(path, flags);
    } else {
        mode_t mask = umask(0);
        umask(mask);
        file->temporary = with_suffix(path, ".XXXXXX");
        fd = mkstemp(file->temporary);
        if (fd >= 0) {
            fchmod(fd, mode & ~mask);
            file_remove_on_signal(file->temporary);
        }
    }
    if (fd < 0) {
        error_set_errno(error, "cannot write %s", path);
        free(file->temporary);
        file->temporary = NULL;
        return false;
    }
    file->stream = fdopen(fd, "w");
    if (!file->stream)
        abort();
    return true;
}

bool staged_file_commit(struct staged_file *file, struct error *error)
{
    bool written = fflush(file->stream) == 0 && !ferror(file->stream);
    written = fclose(file->stream) == 0 && written;
    file->stream = NULL;
    if (written && (!file->temporary || rename(file->temporary, file->path) == 0)) {
        file_remove_on_signal(NULL);
        free(file->temporary);
        file->temporary = NULL;
        return true;
    }
    error_set_errno(error, "cannot write %s", file->path);
    staged_file_discard(file);
    return false;
}

void staged_file_discard(struct staged_file *file)
{
    if (file->stream)
        fclose(file->stream);
    if (file->temporary)
        unlink(file->temporary);
    file_remove_on_signal(NULL);
    free(file->temporary);
    file->stream = NULL;
    file->temporary = NULL;
}
