#include "link/relay.h"

#include "base/file.h"
#include "format/chunk.h"
#include "link/channel.h"
#include "link/sink.h"
#include "recorder/output/destination.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <termios.h>

#define SILENCE_NS (20 * NS_PER_S)
#define ENDING_NS (5 * NS_PER_S)

/* A job's descriptors 1, 2 and 3 are pipes to the relay. */
enum {
    JOB_PIPES = 3,
    TRACE_FD = 3,
};
static const enum message_type pipe_messages[JOB_PIPES] = {MESSAGE_OUTPUT, MESSAGE_ERRORS,
                                                           MESSAGE_TRACE};

struct relay {
    const char *folder;
    bool is_kept;
    char agent[PATH_MAX];
    struct channel channel;
    struct buffer arguments;
    struct buffer put_paths; /* each with its NUL */
    pid_t job;               /* until its status is sent */
    bool job_ended;
    uint8_t job_status;
    int pipes[JOB_PIPES];
    int unread[JOB_PIPES]; /* once the job has ended: how much more to relay at most */
    struct sink sink;
    int put_fd, get_fd;
    bool finished;
};

static volatile sig_atomic_t hung_up;
static uint8_t scratch[CHANNEL_MESSAGE_MOST];

/* A SIGINT comes only from the host's own terminal, and the host decides what that means. */
static void on_signal(int number)
{
    hung_up |= number != SIGCHLD && number != SIGINT;
}

static void close_if_open(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static void send_text(struct relay *relay, enum message_type type, const char *text)
{
    channel_send(&relay->channel, type, text, strlen(text));
}

static void send_failure(struct relay *relay, const char *what)
{
    struct error error;
    error_format_errno(&error, "%s in %s", what, relay->folder);
    send_text(relay, MESSAGE_FAILURE, error.text);
}

static void become_job(struct relay *relay, const int *pipes)
{
    char **argv = memory_new(relay->arguments.size + 2, sizeof *argv);
    size_t count = 0;
    argv[count++] = relay->agent;
    for (size_t at = 0; at < relay->arguments.size; at += strlen(argv[count++]) + 1)
        argv[count] = (char *)relay->arguments.bytes + at;

    setsid();
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    int moved[JOB_PIPES];
    for (int i = 0; i < JOB_PIPES; i++)
        moved[i] = fcntl(pipes[i], F_DUPFD_CLOEXEC, JOB_PIPES + 1);
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    for (int i = 0; i < JOB_PIPES; i++)
        dup2(moved[i], i + 1);
    setenv(TRACE_FD_VARIABLE, (char[]){'0' + TRACE_FD, '\0'}, 1);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    execv(relay->agent, argv);
    _exit(126);
}

static void start_job(struct relay *relay)
{
    int write_ends[JOB_PIPES];
    bool piped = true;
    for (int i = 0; i < JOB_PIPES; i++) {
        int ends[2] = {-1, -1};
        piped = piped && pipe2(ends, O_CLOEXEC) == 0 && fcntl(ends[0], F_SETFL, O_NONBLOCK) == 0;
        relay->pipes[i] = ends[0];
        write_ends[i] = ends[1];
    }
    *buffer_room(&relay->arguments, 1) = '\0';
    pid_t pid = piped && sink_start(&relay->sink, relay->pipes[0], relay->pipes[1]) ? fork() : -1;
    if (pid == 0)
        become_job(relay, write_ends);
    if (pid < 0)
        send_failure(relay, "cannot start the agent");
    for (int i = 0; i < JOB_PIPES; i++)
        close_if_open(&write_ends[i]);
    relay->job = pid > 0 ? pid : 0;
    relay->job_ended = false;
    relay->arguments.size = 0;
}

static void start_put(struct relay *relay, const char *name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%.*s", relay->folder, NAME_MAX, name);
    if (relay->is_kept) /* an earlier command may have sent the same */
        unlink(path);
    relay->put_fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0755);
    if (relay->put_fd >= 0)
        buffer_append(&relay->put_paths, path, strlen(path) + 1);
    else
        send_failure(relay, "cannot create a file");
}

static void continue_put(struct relay *relay, const struct message *message)
{
    bool failed =
        relay->put_fd >= 0 && !file_write_all(relay->put_fd, message->data, message->size);
    if (failed)
        send_failure(relay, "cannot write a file");
    if (failed || !message->size)
        close_if_open(&relay->put_fd);
}

static void end_get(struct relay *relay, const char *cause)
{
    send_text(relay, MESSAGE_GET_END, cause);
    close_if_open(&relay->get_fd);
}

/* Opening a device can act on it, so only ordinary files are opened. */
static void start_get(struct relay *relay, const char *path)
{
    struct stat status;
    char size[24];
    errno = EINVAL;
    if (stat(path, &status) == 0 && S_ISREG(status.st_mode))
        relay->get_fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (relay->get_fd < 0) {
        end_get(relay, strerror(errno));
        return;
    }
    snprintf(size, sizeof size, "%llu", (unsigned long long)status.st_size);
    send_text(relay, MESSAGE_GET_SIZE, size);
}

static void obey(struct relay *relay, const struct message *message)
{
    char text[PATH_MAX];
    snprintf(text, sizeof text, "%.*s", (int)message->size, (const char *)message->data);
    if (message->type == MESSAGE_ARGUMENTS)
        buffer_append(&relay->arguments, message->data, message->size);
    else if (message->type == MESSAGE_RUN && !relay->job)
        start_job(relay);
    else if (message->type == MESSAGE_INTERRUPT && relay->job && !relay->job_ended)
        kill(getpgid(relay->job) == relay->job ? -relay->job : relay->job, SIGINT);
    else if (message->type == MESSAGE_STOP && relay->job && !relay->job_ended)
        kill(relay->job, SIGTERM);
    else if (message->type == MESSAGE_SAVE && relay->job && !relay->job_ended)
        kill(relay->job, SIGUSR1);
    else if (message->type == MESSAGE_PUT && relay->put_fd < 0)
        start_put(relay, text);
    else if (message->type == MESSAGE_PUT_DATA)
        continue_put(relay, message);
    else if (message->type == MESSAGE_GET && relay->get_fd < 0)
        start_get(relay, text);
    else if (message->type == MESSAGE_GET_STOP && relay->get_fd >= 0)
        end_get(relay, "stopped");
    else if (message->type == MESSAGE_BYE)
        relay->finished = true;
}

static void hear_host(struct relay *relay)
{
    struct message message;
    ssize_t size = read(STDIN_FILENO, scratch, sizeof scratch);
    uint64_t now_ns = clock_now_ns();
    if (size > 0)
        channel_receive(&relay->channel, scratch, (size_t)size, now_ns);
    else if (size == 0 || (errno != EAGAIN && errno != EINTR))
        hung_up = 1;
    while (channel_next(&relay->channel, &message, now_ns))
        obey(relay, &message);
}

static void reap_job(struct relay *relay)
{
    enum {
        PIPE_BYTES = 64 * 1024
    };
    int status;
    if (!relay->job || relay->job_ended || waitpid(relay->job, &status, WNOHANG) <= 0)
        return;
    relay->job_ended = true;
    relay->job_status = (uint8_t)(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
    /* A recorded program may run on and keep writing. */
    for (int i = 0; i < JOB_PIPES; i++)
        relay->unread[i] = PIPE_BYTES;
}

static bool relay_pipe(struct relay *relay, int index)
{
    int *fd = &relay->pipes[index];
    if (*fd < 0 || !channel_has_room(&relay->channel))
        return false;
    ssize_t size = read(*fd, scratch, relay->channel.message_most);
    if (size > 0)
        channel_send(&relay->channel, pipe_messages[index], scratch, (size_t)size);
    if (relay->job_ended)
        relay->unread[index] = size > 0 ? relay->unread[index] - (int)size : 0;
    if (size == 0 || (relay->job_ended && relay->unread[index] <= 0))
        close_if_open(fd);
    return size > 0;
}

/* The job's pipes take turns, and a file gets only the room that they leave. */
static void fill_channel(struct relay *relay)
{
    static int turn;
    for (int idle = 0; idle < JOB_PIPES && channel_has_room(&relay->channel);) {
        idle = relay_pipe(relay, turn) ? 0 : idle + 1;
        turn = (turn + 1) % JOB_PIPES;
    }
    if (relay->job && relay->job_ended &&
        (relay->pipes[0] & relay->pipes[1] & relay->pipes[2]) < 0) {
        channel_send(&relay->channel, MESSAGE_EXIT, &relay->job_status, 1);
        sink_take_over(&relay->sink);
        relay->job = 0;
    }
    while (relay->get_fd >= 0 && channel_has_room(&relay->channel)) {
        ssize_t size = read(relay->get_fd, scratch, relay->channel.message_most);
        if (size > 0)
            channel_send(&relay->channel, MESSAGE_GET_DATA, scratch, (size_t)size);
        else
            end_get(relay, size ? strerror(errno) : "");
    }
}

/* Returns when it has to be called again. */
static uint64_t speak(struct relay *relay)
{
    struct buffer *wire = &relay->channel.wire;
    for (;;) {
        uint64_t due_ns = channel_transmit(&relay->channel, clock_now_ns());
        ssize_t size = wire->size ? write(STDOUT_FILENO, wire->bytes, wire->size) : 0;
        if (size < 0 && errno != EAGAIN && errno != EINTR)
            hung_up = 1;
        if (size <= 0)
            return due_ns;
        buffer_consume(wire, (size_t)size);
    }
}

static void sleep_until(struct relay *relay, uint64_t until_ns)
{
    struct pollfd fds[2 + JOB_PIPES] = {
        {STDIN_FILENO, POLLIN, 0},
        {relay->channel.wire.size ? STDOUT_FILENO : -1, POLLOUT, 0},
    };
    for (int i = 0; i < JOB_PIPES; i++)
        fds[2 + i] =
            (struct pollfd){channel_has_room(&relay->channel) ? relay->pipes[i] : -1, POLLIN, 0};
    uint64_t now_ns = clock_now_ns();
    struct timespec timeout = clock_timespec(until_ns > now_ns ? until_ns - now_ns : 0);
    sigset_t none;
    sigemptyset(&none);
    ppoll(fds, COUNT_OF(fds), &timeout, &none);
}

static unsigned long crc_of(const char *folder, const char *name)
{
    struct buffer content = {0};
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    uint32_t crc = file_read_all(path, &content) ? format_crc32(content.bytes, content.size) : 0;
    buffer_free(&content);
    return crc;
}

void relay_print_checksums(const char *folder)
{
    static const char *const names[] = {RELAY_FILE_NAMES};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        printf("%08lx", crc_of(folder, names[i]));
    putchar('\n');
}

static void send_hello(struct relay *relay)
{
    char text[32];
    snprintf(text, sizeof text, "%d %lu", CHANNEL_VERSION, crc_of(relay->folder, RELAY_AGENT_NAME));
    send_text(relay, MESSAGE_HELLO, text);
}

/* The recorder needs the chance to undo its settings, so SIGKILL is only the last resort. */
static void end_job(struct relay *relay)
{
    const struct timespec pause = clock_timespec(10 * NS_PER_MS);
    for (int i = 0; i < JOB_PIPES; i++)
        close_if_open(&relay->pipes[i]);
    sink_take_over(&relay->sink);
    if (!relay->job || relay->job_ended)
        return;
    kill(relay->job, SIGTERM);
    for (uint64_t until_ns = clock_now_ns() + ENDING_NS; !relay->job_ended; reap_job(relay)) {
        if (clock_now_ns() >= until_ns) {
            kill(relay->job, SIGKILL);
            return;
        }
        nanosleep(&pause, NULL);
    }
}

static void remove_files(const struct relay *relay)
{
    const char *paths = (const char *)relay->put_paths.bytes;
    for (size_t at = 0; at < relay->put_paths.size; at += strlen(paths + at) + 1)
        unlink(paths + at);
    unlink(relay->agent);
    rmdir(relay->folder);
}

static void catch_signals(void)
{
    static const int numbers[] = {SIGCHLD, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM};
    struct sigaction action;
    memset(&action, 0, sizeof action);
    action.sa_handler = on_signal;
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        sigaction(numbers[i], &action, NULL);
        sigaddset(&action.sa_mask, numbers[i]);
    }
    sigprocmask(SIG_BLOCK, &action.sa_mask, NULL);
}

static void serve(struct relay *relay)
{
    send_hello(relay);
    for (;;) {
        hear_host(relay);
        if (relay->finished || hung_up || clock_now_ns() > relay->channel.heard_ns + SILENCE_NS)
            break;
        reap_job(relay);
        fill_channel(relay);
        sleep_until(relay, speak(relay));
    }
    end_job(relay);
    if (!relay->is_kept)
        remove_files(relay);
    channel_send(&relay->channel, MESSAGE_BYE, NULL, 0);
    speak(relay);
}

void relay_serve(const char *folder, bool console, bool is_kept)
{
    struct relay relay = {
        .folder = folder, .is_kept = is_kept, .pipes = {-1, -1, -1}, .put_fd = -1, .get_fd = -1};
    snprintf(relay.agent, sizeof relay.agent, "%s/" RELAY_AGENT_NAME, folder);
    channel_init(&relay.channel, false, console, clock_now_ns());
    catch_signals();

    struct termios original;
    bool is_terminal = tcgetattr(STDIN_FILENO, &original) == 0;
    if (is_terminal) {
        struct termios raw = original;
        cfmakeraw(&raw);
        raw.c_cflag = original.c_cflag; /* the line's parity and speed are the host's too */
        raw.c_iflag &= ~(tcflag_t)IXOFF;
        tcsetattr(STDIN_FILENO, TCSADRAIN, &raw);
    }
    const int flags[] = {fcntl(STDIN_FILENO, F_GETFL), fcntl(STDOUT_FILENO, F_GETFL)};
    for (int fd = 0; fd < 2; fd++)
        fcntl(fd, F_SETFL, flags[fd] | O_NONBLOCK);

    serve(&relay);

    for (int fd = 0; fd < 2; fd++)
        fcntl(fd, F_SETFL, flags[fd]);
    if (is_terminal)
        tcsetattr(STDIN_FILENO, TCSANOW, &original);
    channel_free(&relay.channel);
    buffer_free(&relay.arguments);
    buffer_free(&relay.put_paths);
}
