#include "resolve/capture.h"

#include "base/clock.h"
#include "base/file.h"
#include "resolve/open.h"
#include "resolve/spool.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>

/* Beyond the first, the stream waits on disk; where it cannot, in memory up to the second. */
#define SPOOLING_BYTES ((size_t)8 << 20)
#define MOST_QUEUED_BYTES ((size_t)256 << 20)
/* With the recorder's own delay, this keeps the file within a second of the present. */
#define FLUSH_PERIOD_US (400 * G_TIME_SPAN_MILLISECOND)

struct capture {
    const char *path;
    int fd;
    struct resolve_options options;
    struct catalog *catalog;
    struct trace_writer *writer;
    struct resolver *resolver;
    GThread *thread;
    GMutex resolving;

    GMutex mutex; /* guards the rest */
    GCond changed;
    GQueue pieces; /* GBytes */
    size_t queued_bytes;
    struct spool spool; /* what follows the pieces */
    bool closing, failed;
    struct error failure;
    struct capture_status status;
};

static struct capture_status status_now(const struct capture *capture)
{
    return (struct capture_status){*resolver_counts(capture->resolver),
                                   capture->writer ? trace_writer_bytes(capture->writer) : 0};
}

/* Waits for a piece, but not past `until_us`. False once all is done. */
static bool take_piece(struct capture *capture, gint64 until_us, GBytes **piece)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&capture->mutex);
    capture->status = status_now(capture);
    while (g_queue_is_empty(&capture->pieces) && spool_is_empty(&capture->spool) &&
           !capture->closing)
        if (!g_cond_wait_until(&capture->changed, &capture->mutex, until_us))
            break;
    *piece = g_queue_pop_head(&capture->pieces);
    if (*piece)
        capture->queued_bytes -= g_bytes_get_size(*piece);
    else
        *piece = spool_take(&capture->spool);
    g_cond_broadcast(&capture->changed);
    return *piece || !capture->closing;
}

static void flush(struct capture *capture)
{
    struct error error;
    if (!capture->writer || trace_writer_flush(capture->writer, &error))
        return;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&capture->mutex);
    capture->failed = true;
    capture->failure = error;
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
    return NULL;
}

static void start(struct capture *capture, struct event_sink sink)
{
    sigset_t all;
    sigset_t before;
    capture->resolver = resolver_new(capture->catalog, &capture->options, sink);
    /* Signals are for the thread that records. */
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    capture->thread = g_thread_new("stint-resolve", resolve_pieces, capture);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static struct capture *capture_new(const struct resolve_options *options)
{
    struct capture *capture = g_new0(struct capture, 1);
    capture->fd = -1;
    capture->options = *options;
    g_mutex_init(&capture->resolving);
    g_mutex_init(&capture->mutex);
    g_cond_init(&capture->changed);
    return capture;
}

struct capture *capture_to_file(const char *path, const struct resolve_options *options)
{
    struct capture *capture = capture_new(options);
    capture->path = path;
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

static bool enqueue(struct capture *capture, const uint8_t *bytes, size_t size)
{
    bool is_spooling = !spool_is_empty(&capture->spool);
    if ((is_spooling || capture->queued_bytes > SPOOLING_BYTES) && capture->path &&
        spool_put(&capture->spool, capture->path, bytes, size))
        return true;
    if (is_spooling || capture->queued_bytes > MOST_QUEUED_BYTES)
        return false;
    g_queue_push_tail(&capture->pieces, g_bytes_new(bytes, size));
    capture->queued_bytes += size;
    return true;
}

bool capture_write(struct capture *capture, const uint8_t *bytes, size_t size, struct error *error)
{
    if (!capture->thread && !start_file(capture, error))
        return false;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&capture->mutex);
    while (!enqueue(capture, bytes, size))
        g_cond_wait(&capture->changed, &capture->mutex);
    g_cond_broadcast(&capture->changed);
    if (capture->failed)
        *error = capture->failure;
    return !capture->failed;
}

struct capture_status capture_status(struct capture *capture)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&capture->mutex);
    return capture->status;
}

static bool finish(struct capture *capture, bool finished, struct error *error)
{
    g_mutex_lock(&capture->mutex);
    capture->closing = true;
    g_cond_broadcast(&capture->changed);
    g_mutex_unlock(&capture->mutex);
    g_thread_join(capture->thread);

    resolver_finish(capture->resolver);
    flush(capture);
    capture->status = status_now(capture);
    resolver_free(capture->resolver);
    if (!capture->writer)
        return true;
    bool written =
        trace_writer_close(capture->writer, finished || capture->status.counts.finished, error);
    catalog_free(capture->catalog);
    return written;
}

bool capture_close(struct capture *capture, bool finished, struct capture_status *status,
                   struct error *error)
{
    bool written = !capture->thread || finish(capture, finished, error);
    if (capture->fd >= 0 && close(capture->fd) != 0 && written)
        written = error_set_errno(error, "cannot write %s", capture->path);
    if (status)
        *status = capture->status;
    spool_free(&capture->spool);
    g_mutex_clear(&capture->resolving);
    g_mutex_clear(&capture->mutex);
    g_cond_clear(&capture->changed);
    g_free(capture);
    return written;
}
