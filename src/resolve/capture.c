#include "resolve/capture.h"

#include "base/clock.h"
#include "base/file.h"
#include "resolve/open.h"
#include "resolve/resolver_process.h"
#include "resolve/spool.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

/* Beyond the first, the stream waits on disk; where it cannot, in memory up to the second. */
#define SPOOLING_BYTES ((size_t)8 << 20)
#define MOST_QUEUED_BYTES ((size_t)256 << 20)
/* With the recorder's own delay, this keeps the file within a second of the present. */
#define FLUSH_PERIOD_US (400 * G_TIME_SPAN_MILLISECOND)

/* What an heir and the recorder both see. Only the spool's counts need be exact before its end. */
struct shared {
    struct spool spool; /* what follows the pieces */
    struct capture_status status;
    bool finished; /* as given to capture_close() */
    bool concluded;
    _Atomic bool failed;
    struct error failure;
};

struct capture {
    const char *path;
    int fd;
    struct resolve_options options;
    struct catalog *catalog;
    struct trace_writer *writer;
    struct resolver *resolver;
    GThread *thread;
    GMutex resolving;
    struct heir heir;

    GMutex mutex; /* guards the rest */
    GCond changed;
    GQueue pieces; /* GBytes */
    size_t queued_bytes;
    bool closing;
    bool may_retire, has_retired; /* the thread, to make way for an heir */
    struct shared *shared;
};

static struct capture_status status_now(const struct capture *capture)
{
    return (struct capture_status){*resolver_counts(capture->resolver),
                                   capture->writer ? trace_writer_bytes(capture->writer) : 0};
}

/* A fork is sound only once the recorder's thread is the only one. The folder has a link for each
 * thread, beside its own two. */
static bool has_only_two_threads(void)
{
    struct stat threads;
    return stat("/proc/self/task", &threads) == 0 && threads.st_nlink == 4;
}

static void await_piece(struct capture *capture, gint64 until_us)
{
    while (g_queue_is_empty(&capture->pieces) && spool_is_empty(&capture->shared->spool) &&
           !capture->closing && g_get_monotonic_time() < until_us) {
        if (capture->heir.is_self)
            capture->closing = !heir_wait(&capture->heir, until_us - g_get_monotonic_time());
        else
            g_cond_wait_until(&capture->changed, &capture->mutex, until_us);
    }
}

/* Waits for a piece, but not past `until_us`. False once all is done, or left to an heir. */
static bool take_piece(struct capture *capture, gint64 until_us, GBytes **piece)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&capture->mutex);
    capture->shared->status = status_now(capture);
    await_piece(capture, until_us);
    g_cond_broadcast(&capture->changed);
    if (capture->may_retire && !spool_is_empty(&capture->shared->spool)) {
        capture->may_retire = false;
        capture->has_retired = has_only_two_threads();
        if (capture->has_retired)
            return false;
    }
    *piece = g_queue_pop_head(&capture->pieces);
    if (*piece)
        capture->queued_bytes -= g_bytes_get_size(*piece);
    else
        *piece = spool_take(&capture->shared->spool);
    return *piece || !capture->closing;
}

/* The first failure stands. */
static void note_failure(struct capture *capture, const struct error *error)
{
    if (capture->shared->failed)
        return;
    capture->shared->failure = *error;
    capture->shared->failed = true;
}

static void flush(struct capture *capture)
{
    struct error error;
    if (capture->writer && !trace_writer_flush(capture->writer, &error))
        note_failure(capture, &error);
}

static gpointer resolve_pieces(gpointer self)
{
    struct capture *capture = self;
    gint64 flush_us = g_get_monotonic_time() + FLUSH_PERIOD_US;
    for (GBytes *piece; take_piece(capture, flush_us, &piece);) {
        if (piece) {
            capture_lock(capture);
            resolver_feed(capture->resolver, g_bytes_get_data(piece, NULL),
                          g_bytes_get_size(piece));
            capture_unlock(capture);
            g_bytes_unref(piece);
        }
        if (g_get_monotonic_time() >= flush_us) {
            flush(capture);
            flush_us = g_get_monotonic_time() + FLUSH_PERIOD_US;
        }
    }
    /* An heir must start from a writer that holds nothing, since the recorder keeps a copy. */
    if (capture->has_retired)
        flush(capture);
    return NULL;
}

static void start_thread(struct capture *capture)
{
    sigset_t all;
    sigset_t before;
    /* Signals are for the thread that records. */
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    capture->thread = g_thread_new("stint-resolve", resolve_pieces, capture);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void close_writer(struct capture *capture, bool finished)
{
    struct error error;
    if (capture->writer && !trace_writer_close(g_steal_pointer(&capture->writer), finished, &error))
        note_failure(capture, &error);
}

/* All the pieces have been fed. */
static void conclude(struct capture *capture)
{
    struct shared *shared = capture->shared;
    resolver_finish(capture->resolver);
    flush(capture);
    shared->status = status_now(capture);
    close_writer(capture, shared->finished || shared->status.counts.finished);
    shared->concluded = true;
}

/* The thread has retired and been joined. If there can be no heir, a new thread goes on. */
static void hand_over(struct capture *capture)
{
    capture->has_retired = false;
    if (!heir_fork(&capture->heir, capture->fd)) {
        start_thread(capture);
    } else if (capture->heir.is_self) {
        capture->closing = false;
        resolve_pieces(capture);
        conclude(capture);
        _exit(0);
    } else {
        g_queue_clear_full(&capture->pieces, (GDestroyNotify)g_bytes_unref);
    }
}

static void start(struct capture *capture, struct event_sink sink)
{
    capture->resolver = resolver_new(capture->catalog, &capture->options, sink);
    start_thread(capture);
}

static struct capture *capture_new(const struct resolve_options *options)
{
    struct capture *capture = g_new0(struct capture, 1);
    capture->fd = -1;
    capture->options = *options;
    capture->shared = mmap(NULL, sizeof *capture->shared, PROT_READ | PROT_WRITE,
                           MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (capture->shared == MAP_FAILED)
        g_error("out of memory");
    g_mutex_init(&capture->resolving);
    g_mutex_init(&capture->mutex);
    g_cond_init(&capture->changed);
    return capture;
}

struct capture *capture_to_file(const char *path, const struct resolve_options *options)
{
    struct capture *capture = capture_new(options);
    capture->path = path;
    capture->may_retire = !options->fetch; /* an heir could not use the link */
    if (strcmp(path, "-") == 0)
        capture->fd = file_take_stdout();
    return capture;
}

struct capture *capture_to_sink(struct catalog *catalog, struct event_sink sink,
                                const struct resolve_options *options)
{
    struct capture *capture = capture_new(options);
    capture->catalog = catalog;
    start(capture, sink);
    return capture;
}

static bool start_file(struct capture *capture, struct error *error)
{
    if (capture->fd < 0)
        capture->fd = file_create_trace(capture->path, error);
    if (capture->fd < 0)
        return false;
    capture->catalog = catalog_new();
    capture->writer = trace_writer_new(capture->fd, capture->path, capture->catalog);
    start(capture, sink_to_writer(capture->writer));
    return true;
}

void capture_lock(struct capture *capture)
{
    g_mutex_lock(&capture->resolving);
}

void capture_unlock(struct capture *capture)
{
    g_mutex_unlock(&capture->resolving);
}

/* Returns how many of the bytes there was room for. */
static size_t enqueue(struct capture *capture, const uint8_t *bytes, size_t size)
{
    struct spool *spool = &capture->shared->spool;
    bool is_spooling = !spool_is_empty(spool);
    size_t spooled = (is_spooling || capture->queued_bytes > SPOOLING_BYTES) && capture->path
                         ? spool_put(spool, capture->path, bytes, size)
                         : 0;
    if (spooled || is_spooling || capture->queued_bytes > MOST_QUEUED_BYTES)
        return spooled;
    g_queue_push_tail(&capture->pieces, g_bytes_new(bytes, size));
    capture->queued_bytes += size;
    return size;
}

/* Likewise, and after a wait for room if there is none. */
static size_t give_to_thread(struct capture *capture, const uint8_t *bytes, size_t size)
{
    g_mutex_lock(&capture->mutex);
    size_t given = enqueue(capture, bytes, size);
    g_cond_broadcast(&capture->changed);
    if (!given && !capture->has_retired)
        g_cond_wait(&capture->changed, &capture->mutex);
    bool has_retired = capture->has_retired;
    g_mutex_unlock(&capture->mutex);
    if (has_retired) {
        g_thread_join(g_steal_pointer(&capture->thread));
        hand_over(capture);
    }
    return given;
}

static void note_lost_heir(struct capture *capture)
{
    struct error error;
    error_set(&error, "%s ends early: the process that was writing it has died", capture->path);
    note_failure(capture, &error);
}

static size_t give_to_heir(struct capture *capture, const uint8_t *bytes, size_t size)
{
    struct error error;
    bool was_empty = spool_is_empty(&capture->shared->spool);
    size_t given = spool_put(&capture->shared->spool, capture->path, bytes, size);
    if (!given && was_empty) {
        error_set_errno(&error, "cannot write %s", capture->path);
        note_failure(capture, &error);
    } else if (!heir_wake(&capture->heir)) {
        note_lost_heir(capture);
    } else if (!given) {
        g_usleep(G_TIME_SPAN_MILLISECOND);
    }
    return given;
}

bool capture_write(struct capture *capture, const uint8_t *bytes, size_t size, struct error *error)
{
    if (!capture->resolver && !start_file(capture, error))
        return false;
    for (size_t given = 0; given < size && !capture->shared->failed;)
        given += (capture->heir.pid ? give_to_heir : give_to_thread)(capture, bytes + given,
                                                                     size - given);
    if (!capture->shared->failed)
        return true;
    *error = capture->shared->failure;
    return false;
}

struct capture_status capture_status(struct capture *capture)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&capture->mutex);
    return capture->shared->status;
}

static void finish(struct capture *capture, bool finished)
{
    capture->shared->finished = finished;
    g_mutex_lock(&capture->mutex);
    capture->closing = true;
    g_cond_broadcast(&capture->changed);
    g_mutex_unlock(&capture->mutex);
    while (capture->thread) {
        g_thread_join(g_steal_pointer(&capture->thread));
        if (capture->has_retired)
            hand_over(capture);
    }
    if (capture->heir.pid) {
        heir_join(&capture->heir);
        close_writer(capture, false); /* which writes nothing */
    } else {
        conclude(capture);
    }
    if (!capture->shared->concluded)
        note_lost_heir(capture);
    resolver_free(capture->resolver);
    if (capture->path)
        catalog_free(capture->catalog);
}

bool capture_close(struct capture *capture, bool finished, struct capture_status *status,
                   struct error *error)
{
    if (capture->resolver)
        finish(capture, finished);
    bool written = !capture->shared->failed;
    if (!written)
        *error = capture->shared->failure;
    if (capture->fd >= 0 && close(capture->fd) != 0 && written)
        written = error_set_errno(error, "cannot write %s", capture->path);
    if (status)
        *status = capture->shared->status;
    spool_free(&capture->shared->spool);
    munmap(capture->shared, sizeof *capture->shared);
    g_mutex_clear(&capture->resolving);
    g_mutex_clear(&capture->mutex);
    g_cond_clear(&capture->changed);
    g_free(capture);
    return written;
}
