#include "resolve/capture.h"

#include "base/helper.h"
#include "base/trace_file.h"
#include "resolve/open.h"
#include "resolve/spool.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

/* With the recorder's own delay, this keeps the file within a second of the present. */
#define FLUSH_PERIOD_US (400 * G_TIME_SPAN_MILLISECOND)
#define PIECE_BYTES ((size_t)256 << 10)

/* What the resolver's process asks of stint, which has the terminal and the link. */
enum request {
    REQUEST_NONE,
    REQUEST_NOTICE,
    REQUEST_FETCH,
};

/* What both sides see. Whoever changes it wakes the other with a byte on their socket. */
struct shared {
    struct spool spool;
    struct capture_status status; /* exact only once the resolver has concluded */
    _Atomic bool is_ready, is_closing, has_failed;
    bool finished; /* as given to capture_close() */
    bool has_concluded;
    struct error failure;
    _Atomic enum request request;
    char text[PATH_MAX]; /* of the request, and then of its answer */
};

struct capture {
    const char *path; /* NULL with a sink */
    int fd;
    struct resolve_options options;
    struct shared *shared;
    int socket, resolvers_socket;
    struct helper process;
    GThread *thread;  /* the resolver, or else the one that answers its requests */
    bool is_orphaned; /* in the resolver's process: stint is dead */

    struct catalog *catalog;
    struct event_sink sink;
};

/* The first failure stands. */
static void note_failure(struct capture *capture, const struct error *error)
{
    if (capture->shared->has_failed)
        return;
    capture->shared->failure = *error;
    capture->shared->has_failed = true;
}

static void note_errno(struct capture *capture, const char *what)
{
    struct error error;
    error_format_errno(&error, "cannot %s", what);
    note_failure(capture, &error);
}

static void wake(int socket)
{
    send(socket, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* Sleeps until woken, or for `most_ms` unless that is -1. False if the other side is gone. */
static bool await(int socket, int most_ms)
{
    char bytes[4096];
    struct pollfd readable = {socket, POLLIN, 0};
    return poll(&readable, 1, most_ms) <= 0 || recv(socket, bytes, sizeof bytes, 0) > 0;
}

/* Sends `*fd`, or else receives it. */
static bool pass_descriptor(int socket, int *fd, bool sends)
{
    char byte = 0;
    struct iovec data = {&byte, 1};
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof *fd)];
    } control = {{CMSG_LEN(sizeof *fd), SOL_SOCKET, SCM_RIGHTS}};
    struct msghdr message = {NULL, 0, &data, 1, &control, sizeof control, 0};
    memcpy(CMSG_DATA(&control.header), fd, sizeof *fd);
    if ((sends ? sendmsg(socket, &message, MSG_NOSIGNAL)
               : recvmsg(socket, &message, MSG_CMSG_CLOEXEC)) != 1)
        return false;
    memcpy(fd, CMSG_DATA(&control.header), sizeof *fd);
    return *fd >= 0;
}

/* The resolver's side. */

static void report(struct capture *capture, struct resolver *resolver, struct trace_writer *writer,
                   bool flushes)
{
    struct error error;
    if (flushes && writer && !trace_writer_flush(writer, &error))
        note_failure(capture, &error);
    capture->shared->status = (struct capture_status){*resolver_counts(resolver),
                                                      writer ? trace_writer_bytes(writer) : 0};
}

/* Goes on until the queue is empty, and stint has closed it or is dead. `writer` may be NULL. */
static void resolve_all(struct capture *capture, const struct resolve_options *options,
                        struct trace_writer *writer)
{
    struct resolver *resolver = resolver_new(capture->catalog, options, capture->sink);
    g_autofree uint8_t *piece = g_malloc(PIECE_BYTES);
    capture->shared->is_ready = true;
    for (gint64 flush_us = g_get_monotonic_time() + FLUSH_PERIOD_US;;) {
        bool is_last = capture->shared->is_closing || capture->is_orphaned;
        size_t size = spool_take(&capture->shared->spool, piece, PIECE_BYTES);
        gint64 left_us = flush_us - g_get_monotonic_time();
        if (size)
            resolver_feed(resolver, piece, size);
        else if (is_last)
            break;
        else if (left_us > 0)
            capture->is_orphaned = !await(capture->resolvers_socket, (int)(left_us / 1000) + 1);
        report(capture, resolver, writer, left_us <= 0);
        if (left_us <= 0)
            flush_us = g_get_monotonic_time() + FLUSH_PERIOD_US;
    }
    resolver_finish(resolver);
    report(capture, resolver, writer, true);
    resolver_free(resolver);
}

static gpointer resolve_to_sink(gpointer self)
{
    struct capture *capture = self;
    resolve_all(capture, &capture->options, NULL);
    return NULL;
}

static struct capture *own_capture; /* in the resolver's process */

/* Returns the answer, or NULL if stint is dead. */
static const char *ask(enum request request, const char *text)
{
    struct capture *capture = own_capture;
    g_strlcpy(capture->shared->text, text, sizeof capture->shared->text);
    capture->shared->request = request;
    wake(capture->resolvers_socket);
    while (capture->shared->request && !capture->is_orphaned)
        capture->is_orphaned = !await(capture->resolvers_socket, -1);
    return capture->shared->request ? NULL : capture->shared->text;
}

static void ask_for_notice(const char *text)
{
    ask(REQUEST_NOTICE, text);
}

static char *ask_for_file(void *unused, const char *path)
{
    const char *copy = ask(REQUEST_FETCH, path);
    (void)unused;
    return copy && *copy ? g_strdup(copy) : NULL;
}

static void resolve_to_file(void *self)
{
    struct capture *capture = own_capture = self;
    struct shared *shared = capture->shared;
    struct resolve_options options = capture->options;
    struct error error;
    options.notice = options.notice ? ask_for_notice : NULL;
    options.fetch = options.fetch ? ask_for_file : NULL;
    capture->resolvers_socket = capture->process.socket;
    capture->fd = -1;
    if (!pass_descriptor(capture->resolvers_socket, &capture->fd, false))
        return;
    capture->catalog = catalog_new();
    struct trace_writer *writer = trace_writer_new(capture->fd, capture->path, capture->catalog);
    capture->sink = sink_to_writer(writer);
    resolve_all(capture, &options, writer);
    if (!trace_writer_close(writer, shared->finished || shared->status.counts.finished, &error))
        note_failure(capture, &error);
    /* On NFS, a full disk shows only now. */
    if (close(capture->fd) != 0 && !error_set_errno(&error, "cannot write %s", capture->path))
        note_failure(capture, &error);
    shared->has_concluded = true;
}

/* The recorder's side. */

static gpointer answer_requests(gpointer self)
{
    struct capture *capture = self;
    struct shared *shared = capture->shared;
    const struct resolve_options *options = &capture->options;
    struct error error;
    while (await(capture->socket, -1)) {
        enum request request = shared->request;
        g_autofree char *copy =
            request == REQUEST_FETCH ? options->fetch(options->fetch_context, shared->text) : NULL;
        if (request == REQUEST_NOTICE)
            options->notice(shared->text);
        if (request == REQUEST_NONE)
            continue;
        g_strlcpy(shared->text, copy ? copy : "", sizeof shared->text);
        shared->request = REQUEST_NONE;
        wake(capture->socket);
    }
    error_format(&error, "%s ends early: the process that was writing it has died", capture->path);
    if (!shared->has_concluded)
        note_failure(capture, &error);
    return NULL;
}

static void start_thread(struct capture *capture, GThreadFunc run)
{
    sigset_t all;
    sigset_t before;
    /* Signals are for the thread that records. */
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    capture->thread = g_thread_try_new("stint-resolve", run, capture, NULL);
    errno = EAGAIN;
    if (!capture->thread)
        note_errno(capture, "start the resolver's thread");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    /* The recorder is about to fork, and a child would inherit any lock that the thread holds as it
     * sets itself up. Not every allocator guards against that. */
    while (capture->thread && run == resolve_to_sink && !capture->shared->is_ready)
        g_usleep(50);
}

static struct capture *capture_new(const char *path, const struct resolve_options *options)
{
    struct capture *capture = g_new(struct capture, 1);
    *capture = (struct capture){path, -1, *options, .socket = -1, .resolvers_socket = -1};
    capture->shared = mmap(NULL, sizeof *capture->shared, PROT_READ | PROT_WRITE,
                           MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (capture->shared == MAP_FAILED)
        g_error("out of memory");
    if (!spool_open(&capture->shared->spool, path))
        note_errno(capture, "make the resolver's queue");
    return capture;
}

struct capture *capture_to_file(const char *path, const struct resolve_options *options,
                                bool in_background)
{
    struct capture *capture = capture_new(path, options);
    const struct spool *spool = &capture->shared->spool;
    const int kept[] = {spool->memory.fd, spool->overflow.fd, in_background ? -1 : STDERR_FILENO,
                        -1};
    if (file_is_stdout(path))
        capture->fd = file_take_stdout();
    if (helper_start(&capture->process, "trace-resolver", kept, resolve_to_file, capture))
        capture->socket = capture->process.socket;
    else
        note_errno(capture, "start the resolver");
    return capture;
}

struct capture *capture_to_sink(struct catalog *catalog, struct event_sink sink,
                                const struct resolve_options *options)
{
    struct capture *capture = capture_new(NULL, options);
    int ends[2] = {-1, -1};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        note_errno(capture, "start the resolver");
    capture->socket = ends[0];
    capture->resolvers_socket = ends[1];
    capture->catalog = catalog;
    capture->sink = sink;
    start_thread(capture, resolve_to_sink);
    return capture;
}

/* It is opened here, since a name such as /dev/stdout means another file to the resolver. */
static void start_file(struct capture *capture)
{
    struct error error;
    if (capture->fd < 0)
        capture->fd = trace_file_create(capture->path, &error);
    if (capture->fd < 0)
        note_failure(capture, &error);
    else if (!pass_descriptor(capture->socket, &capture->fd, true))
        note_errno(capture, "start the resolver");
    else
        start_thread(capture, answer_requests);
}

bool capture_write(struct capture *capture, const uint8_t *bytes, size_t size, struct error *error)
{
    struct shared *shared = capture->shared;
    if (!capture->thread && !shared->has_failed)
        start_file(capture);
    for (size_t put; size && !shared->has_failed; bytes += put, size -= put) {
        bool was_empty = spool_is_empty(&shared->spool);
        put = spool_put(&shared->spool, bytes, size);
        if (!put && was_empty)
            note_errno(capture, "write the trace");
        wake(capture->socket);
        if (!put)
            g_usleep(G_TIME_SPAN_MILLISECOND);
    }
    if (shared->has_failed)
        *error = shared->failure;
    return !shared->has_failed;
}

struct capture_status capture_status(struct capture *capture)
{
    return capture->shared->status;
}

bool capture_close(struct capture *capture, bool finished, struct capture_status *status,
                   struct error *error)
{
    struct shared *shared = capture->shared;
    shared->finished = finished;
    shared->is_closing = true;
    if (capture->thread) {
        wake(capture->socket);
        g_thread_join(capture->thread);
    }
    helper_dismiss(&capture->process);
    if (!capture->path) {
        close(capture->socket);
        close(capture->resolvers_socket);
    }
    bool written = !shared->has_failed;
    if (!written)
        *error = shared->failure;
    if (status)
        *status = shared->status;
    close(capture->fd);
    spool_close(&shared->spool);
    munmap(shared, sizeof *shared);
    g_free(capture);
    return written;
}
