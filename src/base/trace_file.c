#include "base/trace_file.h"

#include "base/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>

/* Long enough for the resolver of a killed recorder to finish its file. */
#define LOCK_WAIT_NS NS_PER_S
/* A trace's facts alone take more. */
#define LEAST_USEFUL_BYTES 100

static struct {
    char *path, *old, *oldest; /* NULL while there is nothing to finish */
    bool moved_path, moved_old;
    int lock; /* on the new trace, for as long as its name may still change; or -1 */
} room;

/* False if somebody else holds it. A file system without locks has nobody who does. */
static bool lock_soon(int fd)
{
    const struct timespec pause = clock_timespec(10 * NS_PER_MS);
    for (uint64_t until_ns = clock_now_ns() + LOCK_WAIT_NS;
         flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; nanosleep(&pause, NULL))
        if (clock_now_ns() > until_ns)
            return false;
    return true;
}

/* Keeps two that start together from moving each other's files. Closing the result unlocks. */
static int lock_folder_of(const char *path)
{
    char *copy = memory_copy_text(path);
    int folder = open(dirname(copy), O_RDONLY | O_CLOEXEC);
    free(copy);
    lock_soon(folder);
    return folder;
}

static bool is_being_written(const char *path)
{
    /* NFS gives an exclusive lock only to a writer. */
    int fd = open(path, O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    bool is_locked = !lock_soon(fd);
    close(fd);
    return is_locked;
}

static bool make_room(const char *path, struct error *error)
{
    struct stat status;
    room.path = memory_copy_text(path);
    room.old = file_name_with(path, ".old");
    room.oldest = file_name_with(room.old, ".old");
    room.moved_path = room.moved_old = false;
    room.lock = -1;
    if (lstat(path, &status) != 0)
        return true;
    if (S_ISREG(status.st_mode) && is_being_written(path))
        return error_set(error, "another stint is still writing %s; give -o another name", path);
    if (S_ISREG(status.st_mode) && !status.st_size && unlink(path) == 0)
        return true;
    room.moved_old = lstat(room.old, &status) == 0 && S_ISREG(status.st_mode) &&
                     rename(room.old, room.oldest) == 0;
    room.moved_path = rename(path, room.old) == 0;
    return room.moved_path || error_set_errno(error, "cannot keep %s as %s", path, room.old);
}

static void forget(void)
{
    close(room.lock);
    free(room.path);
    free(room.old);
    free(room.oldest);
    room.path = NULL;
}

void trace_file_keep(void)
{
    if (!room.path)
        return;
    if (room.moved_old)
        unlink(room.oldest);
    forget();
}

void trace_file_undo(void)
{
    if (!room.path)
        return;
    if (!room.moved_path && room.lock >= 0)
        unlink(room.path);
    if ((!room.moved_path || rename(room.old, room.path) == 0) && room.moved_old)
        rename(room.oldest, room.old);
    forget();
}

void trace_file_set_aside(struct error *error)
{
    struct stat status;
    if (room.path && fstat(room.lock, &status) == 0 && status.st_size < LEAST_USEFUL_BYTES)
        trace_file_undo();
    if (!room.path || !room.moved_path) {
        trace_file_keep();
        return;
    }
    const struct error cause = *error;
    char *failed = file_name_with(room.path, ".failed");
    if (rename(room.path, failed) == 0)
        error_format(error, "%s; it is as it was, and the part that was recorded is in %s",
                     cause.text, failed);
    free(failed);
    trace_file_undo();
}

int trace_file_create(const char *path, struct error *error)
{
    int fd = -1;
    if (file_open_in_place(path, &fd)) {
        if (fd < 0)
            error_format_errno(error, "cannot write %s", path);
        return fd;
    }
    int folder = lock_folder_of(path);
    if (make_room(path, error)) {
        room.lock = open(path, O_WRONLY | O_CLOEXEC | O_CREAT | O_EXCL, 0600);
        fd = room.lock < 0 ? -1 : fcntl(room.lock, F_DUPFD_CLOEXEC, 0);
        if (fd < 0)
            error_format_errno(error, "cannot write %s", path);
    }
    if (fd >= 0)
        lock_soon(fd);
    else
        trace_file_undo();
    close(folder);
    return fd;
}

bool trace_file_commit(struct staged_file *file, struct error *error)
{
    if (!file->temporary)
        return staged_file_commit(file, error);
    int folder = lock_folder_of(file->path);
    bool committed = make_room(file->path, error) && staged_file_commit(file, error);
    staged_file_discard(file);
    if (committed)
        trace_file_keep();
    else
        trace_file_undo();
    close(folder);
    return committed;
}
