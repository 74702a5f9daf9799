#include "link/session.h"

#include "base/file.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>

#define SILENCE_S 30
#define HUSH_NS (2500 * NS_PER_MS)
#define GOODBYE_US (8 * G_TIME_SPAN_SECOND)
#define TICK_US (200 * G_TIME_SPAN_MILLISECOND)
#define WAITING_MOST_BYTES ((size_t)256 << 20)

struct session {
    struct link *link;
    bool console;
    GThread *thread;
    int doorbell; /* wakes the thread */

    GMutex mutex; /* guards the rest */
    GCond changed;
    struct channel channel;
    bool closing, ended;
    struct error failure; /* why it ended */
    char *greeting;
    GQueue waiting; /* struct job_message */
    size_t waiting_bytes;
    struct {
        struct file_request *request; /* until the board has ended it */
        bool stopping, is_whole;
        gint64 stopped_us;
        uint64_t arrived;
    } get;
};

/* False if the rest is not wanted. */
static bool take_file_part(struct session *session, const struct message *message)
{
    struct file_request *request = session->get.request;
    if (message->type == MESSAGE_GET_END) {
        session->get.request = NULL;
        session->get.is_whole =
            !message->size && !session->get.stopping && session->get.arrived == request->size;
        return true;
    }
    if (session->get.stopping)
        return true;
    if (message->type == MESSAGE_GET_SIZE) {
        g_autofree char *text = g_strndup((const char *)message->data, message->size);
        request->size = g_ascii_strtoull(text, NULL, 10);
        return request->size <= request->most_bytes;
    }
    session->get.arrived += message->size;
    return session->get.arrived <= request->size &&
           file_write_all(request->fd, message->data, message->size);
}

static void stop_get(struct session *session)
{
    if (session->get.stopping)
        return;
    channel_send(&session->channel, MESSAGE_GET_STOP, NULL, 0);
    session->get.stopped_us = g_get_monotonic_time();
    session->get.stopping = true;
}

static bool take(struct session *session, const struct message *message, struct error *error)
{
    switch (message->type) {
    case MESSAGE_HELLO:
        if (!session->greeting)
            session->greeting = g_strndup((const char *)message->data, message->size);
        return true;
    case MESSAGE_GET_SIZE:
    case MESSAGE_GET_DATA:
    case MESSAGE_GET_END:
        if (session->get.request && !take_file_part(session, message))
            stop_get(session);
        return true;
    case MESSAGE_FAILURE:
        return error_set(error, "on the board: %.*s", (int)message->size, message->data);
    case MESSAGE_BYE:
        return error_set(error, "the agent has left");
    default:
        break;
    }
    struct job_message *copy = g_malloc(sizeof *copy + message->size);
    *copy = (struct job_message){message->type, message->size};
    memcpy(copy->data, message->data, message->size);
    g_queue_push_tail(&session->waiting, copy);
    session->waiting_bytes += sizeof *copy + copy->size;
    return session->waiting_bytes <= WAITING_MOST_BYTES ||
           error_set(error, "the board sends faster than its output is taken");
}

static bool speak(struct session *session, uint64_t *due_ns, struct error *error)
{
    g_mutex_lock(&session->mutex);
    /* A silent board may have been reset, and a key would stop it in its boot loader. */
    uint64_t now_ns = clock_now_ns();
    bool hushed = session->console && now_ns - session->channel.heard_ns > HUSH_NS;
    *due_ns = hushed ? now_ns + CHANNEL_HEARTBEAT_NS : channel_transmit(&session->channel, now_ns);
    struct buffer wire = session->channel.wire;
    session->channel.wire = (struct buffer){0};
    g_mutex_unlock(&session->mutex);
    bool written = !wire.size || link_write(session->link, wire.bytes, wire.size, error);
    buffer_free(&wire);
    return written;
}

static bool hear(struct session *session, uint64_t due_ns, struct error *error)
{
    struct pollfd fds[] = {{link_fd(session->link), POLLIN, 0}, {session->doorbell, POLLIN, 0}};
    uint8_t bytes[64 * 1024];
    eventfd_t rings;
    uint64_t now_ns = clock_now_ns();
    poll(fds, COUNT_OF(fds), due_ns > now_ns ? (int)((due_ns - now_ns) / NS_PER_MS) + 1 : 0);
    eventfd_read(session->doorbell, &rings);
    ssize_t size = link_read(session->link, bytes, sizeof bytes, 0, error);
    if (size < 0)
        return false;

    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&session->mutex);
    struct message message;
    now_ns = clock_now_ns();
    g_cond_broadcast(&session->changed);
    if (size)
        channel_receive(&session->channel, bytes, (size_t)size, now_ns);
    while (channel_next(&session->channel, &message, now_ns))
        if (!take(session, &message, error))
            return false;
    if (now_ns - session->channel.heard_ns > SILENCE_S * NS_PER_S)
        return error_set(error, "nothing has come from %s for %d s", link_name(session->link),
                         SILENCE_S);
    return !session->closing || error_set(error, "the link is closed");
}

static gpointer pump(gpointer self)
{
    struct session *session = self;
    struct error error;
    struct error ignored;
    for (uint64_t due_ns = 0; hear(session, due_ns, &error);) {
        /* What the board sent before the link broke may still be unread. */
        if (!speak(session, &due_ns, &ignored))
            due_ns = clock_now_ns() + CHANNEL_HEARTBEAT_NS;
    }
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&session->mutex);
    session->ended = true;
    session->failure = error;
    g_cond_broadcast(&session->changed);
    return NULL;
}

static void send_message(struct session *session, enum message_type type, const void *data,
                         size_t size)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&session->mutex);
    channel_send(&session->channel, type, data, size);
    eventfd_write(session->doorbell, 1);
}

static bool await_greeting(struct session *session, uint32_t agent_crc, struct error *error)
{
    g_autofree char *expected = g_strdup_printf("%d %" PRIu32, CHANNEL_VERSION, agent_crc);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&session->mutex);
    gint64 until_us = g_get_monotonic_time() + (SILENCE_S + 1) * G_TIME_SPAN_SECOND;
    while (!session->greeting && !session->ended &&
           g_cond_wait_until(&session->changed, &session->mutex, until_us))
        continue;
    if (!session->greeting)
        return error_set(error, "the agent did not start: %s",
                         session->ended ? session->failure.text : "it has not said hello");
    return strcmp(session->greeting, expected) == 0 ||
           error_set(error, "the agent was damaged on its way, or is of another version of stint");
}

struct session *session_open(struct link *link, const struct installation *installation,
                             struct error *error)
{
    struct session *session = g_new0(struct session, 1);
    sigset_t all;
    sigset_t before;
    session->link = link;
    session->console = installation->console;
    session->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    g_mutex_init(&session->mutex);
    g_cond_init(&session->changed);
    channel_init(&session->channel, true, installation->console, clock_now_ns());
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    session->thread = g_thread_try_new("stint-link", pump, session, NULL);
    if (!session->thread)
        session->ended = !error_set(&session->failure, "the host is out of threads or memory");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (await_greeting(session, installation->files.files[RELAY_AGENT].crc, error))
        return session;
    session_close(session);
    return NULL;
}

void session_close(struct session *session)
{
    gint64 until_us = g_get_monotonic_time() + GOODBYE_US;
    send_message(session, MESSAGE_BYE, NULL, 0);
    g_mutex_lock(&session->mutex);
    while (!session->ended && g_cond_wait_until(&session->changed, &session->mutex, until_us))
        continue;
    session->closing = true;
    g_mutex_unlock(&session->mutex);
    eventfd_write(session->doorbell, 1);
    if (session->thread)
        g_thread_join(session->thread);

    link_close(session->link);
    close(session->doorbell);
    channel_free(&session->channel);
    g_queue_clear_full(&session->waiting, g_free);
    g_mutex_clear(&session->mutex);
    g_cond_clear(&session->changed);
    g_free(session->greeting);
    g_free(session);
}

void session_put(struct session *session, const char *name, const void *bytes, size_t size)
{
    send_message(session, MESSAGE_PUT, name, strlen(name));
    if (size)
        send_message(session, MESSAGE_PUT_DATA, bytes, size);
    send_message(session, MESSAGE_PUT_DATA, NULL, 0);
}

void session_run(struct session *session, const char *const *arguments)
{
    for (; *arguments; arguments++)
        send_message(session, MESSAGE_ARGUMENTS, *arguments, strlen(*arguments) + 1);
    send_message(session, MESSAGE_RUN, NULL, 0);
}

void session_signal(struct session *session, enum message_type type)
{
    send_message(session, type, NULL, 0);
}

bool session_next(struct session *session, int timeout_ms, struct job_message **message,
                  struct error *error)
{
    gint64 until_us = g_get_monotonic_time() + timeout_ms * G_TIME_SPAN_MILLISECOND;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&session->mutex);
    while (g_queue_is_empty(&session->waiting) && !session->ended &&
           g_cond_wait_until(&session->changed, &session->mutex, until_us))
        continue;
    *message = g_queue_pop_head(&session->waiting);
    if (*message)
        session->waiting_bytes -= sizeof **message + (*message)->size;
    return *message || !session->ended || error_set(error, "%s", session->failure.text);
}

bool session_get(struct session *session, struct file_request *request)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&session->mutex);
    if (strlen(request->path) > session->channel.message_most)
        return false;
    memset(&session->get, 0, sizeof session->get);
    session->get.request = request;
    channel_send(&session->channel, MESSAGE_GET, request->path, strlen(request->path));
    while (session->get.request && !session->ended) {
        if (!session->get.stopping && !request->tick(request->path, request->size))
            stop_get(session);
        /* An agent that does not stop when told to is given up altogether. */
        session->closing |=
            session->get.stopping && g_get_monotonic_time() > session->get.stopped_us + GOODBYE_US;
        if (session->channel.sent_bytes < session->channel.queue.size)
            eventfd_write(session->doorbell, 1);
        g_cond_wait_until(&session->changed, &session->mutex, g_get_monotonic_time() + TICK_US);
    }
    session->get.request = NULL;
    return session->get.is_whole;
}
