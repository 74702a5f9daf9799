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

char *file_name_with(const char *path, const char *suffix)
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

/* The descriptor that a name such as /dev/stdout stands for, or -1. */
static int descriptor_named(const char *path)
{
    static const char *const folders[] = {"/dev/fd/", "/proc/self/fd/"};
    if (strcmp(path, "-") == 0 || strcmp(path, "/dev/stdout") == 0)
        return STDOUT_FILENO;
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        if (strncmp(path, folders[i], strlen(folders[i])) != 0)
            continue;
        const char *number = path + strlen(folders[i]);
        if (*number && !number[strspn(number, "0123456789")])
            return (int)strtol(number, NULL, 10);
    }
    return strcmp(path, "/dev/stderr") == 0 ? STDERR_FILENO : -1;
}

bool file_is_stdout(const char *path)
{
    return descriptor_named(path) == STDOUT_FILENO;
}

bool file_open_in_place(const char *path, int *fd)
{
    struct stat name;
    struct stat target;
    /* To open the name would begin at the file's start, even if the shell had it appended to. */
    if (descriptor_named(path) >= 0) {
        *fd = fcntl(descriptor_named(path), F_DUPFD_CLOEXEC, 0);
        return true;
    }
    if (lstat(path, &name) != 0 || file_may_be_planted(path, &name) || stat(path, &target) != 0 ||
        S_ISREG(target.st_mode))
        return false;
    *fd = open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY | (S_ISLNK(name.st_mode) ? 0 : O_NOFOLLOW));
    return true;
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

int file_take_stdout(void)
{
    int fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    return fd;
}

bool staged_file_open(struct staged_file *file, const char *path, mode_t mode, struct error *error)
{
    int fd;
    memset(file, 0, sizeof *file);
    file->path = path;
    if (!file_open_in_place(path, &fd)) {
        mode_t mask = umask(0);
        umask(mask);
        file->temporary = file_name_with(path, ".XXXXXX");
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
