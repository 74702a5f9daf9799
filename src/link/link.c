#include "link/link.h"

#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

enum {
    CONNECT_TIMEOUT_S = 10,
    WRITE_TIMEOUT_MS = 30000,
    EXIT_TIMEOUT_MS = 1000,
};

struct link {
    char *name;
    int fd;
    int child_input;  /* what a command reads; else `fd` is written too */
    int child_errors; /* a board can write here, through ssh */
    bool is_socket, is_recording, is_terminal;
    struct termios original;
    GPid child;
    bool child_leads_group;
};

static struct link *link_new(const char *name)
{
    struct link *link = g_new0(struct link, 1);
    link->name = g_strdup(name);
    link->fd = link->child_input = link->child_errors = -1;
    return link;
}

static struct link *link_if_opened(struct link *link, bool opened)
{
    if (opened)
        return link;
    link_close(link);
    return NULL;
}

static void shield_from_interrupt(gpointer self)
{
    const struct link *link = self;
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    if (link->child_leads_group)
        setsid();
    else
        signal(SIGINT, SIG_IGN);
}

/* A stub passes on its program's output, and the program may outlive us, so a process of its own
 * keeps that output's controls from the terminal. */
static bool start_error_filter(struct link *link, GError **cause)
{
    const char *argv[] = {"cat", "-v", NULL};
    bool started = g_spawn_async_with_fds(NULL, (char **)argv, NULL, G_SPAWN_SEARCH_PATH,
                                          shield_from_interrupt, link, NULL, link->child_errors,
                                          STDERR_FILENO, -1, cause);
    close(link->child_errors);
    link->child_errors = -1;
    return started;
}

/* Its input is a socket, because only a socket can be written without SIGPIPE. */
static bool spawn(struct link *link, const char *const *argv, struct error *error)
{
    g_autoptr(GError) cause = NULL;
    int input[2] = {-1, -1};
    int output[2] = {-1, -1};
    int errors[2] = {-1, -1};
    bool filters = link->child_leads_group && isatty(STDERR_FILENO);
    bool made = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, input) == 0 &&
                pipe2(output, O_CLOEXEC) == 0 &&
                ((link->child_leads_group && !filters) || pipe2(errors, O_CLOEXEC) == 0);
    link->child_errors = errors[0];
    link->child_input = input[0];
    link->fd = output[0];
    if (!made)
        return error_set_errno(error, "cannot run %s", link->name);
    link->is_socket = true;
    bool spawned = (!filters || start_error_filter(link, &cause)) &&
                   g_spawn_async_with_fds(NULL, (char **)argv, NULL,
                                          G_SPAWN_SEARCH_PATH | G_SPAWN_DO_NOT_REAP_CHILD,
                                          shield_from_interrupt, link, &link->child, input[1],
                                          output[1], errors[1], &cause);
    if (errors[1] >= 0)
        close(errors[1]);
    close(input[1]);
    close(output[1]);
    return spawned || error_set(error, "%s", cause->message);
}

static bool connect_to(struct link *link, const struct sockaddr *address, socklen_t size)
{
    const struct timeval timeout = {CONNECT_TIMEOUT_S, 0};
    const int on = 1;
    if (link->fd >= 0)
        close(link->fd);
    link->fd = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    link->is_socket = true;
    if (link->fd < 0)
        return false;
    setsockopt(link->fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    if (address->sa_family != AF_UNIX)
        setsockopt(link->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (connect(link->fd, address, size) == 0)
        return true;
    if (errno == EINPROGRESS)
        errno = ETIMEDOUT;
    return false;
}

static bool open_tcp(struct link *link, char *host, const char *port, struct error *error)
{
    const struct addrinfo wanted = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found;
    if (!g_ascii_string_to_unsigned(port, 10, 1, UINT16_MAX, NULL, NULL))
        return error_set(error, "%s: the port must be from 1 to %d", link->name, UINT16_MAX);
    if (host[0] == '[' && g_str_has_suffix(host, "]")) {
        host[strlen(host) - 1] = '\0';
        host++;
    }
    int cause = getaddrinfo(*host ? host : NULL, port, &wanted, &found);
    if (cause != 0)
        return error_set(error, "cannot find %s: %s", host, gai_strerror(cause));
    bool connected = false;
    for (const struct addrinfo *each = found; each && !connected; each = each->ai_next)
        connected = connect_to(link, each->ai_addr, each->ai_addrlen) ||
                    error_set_errno(error, "cannot connect to %s", link->name);
    freeaddrinfo(found);
    return connected;
}

static bool open_socket(struct link *link, const char *path, struct error *error)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (g_strlcpy(address.sun_path, path, sizeof address.sun_path) >= sizeof address.sun_path)
        return error_set(error, "the socket's path is too long: %s", path);
    return connect_to(link, (struct sockaddr *)&address, sizeof address) ||
           error_set_errno(error, "cannot connect to %s", path);
}

static bool open_device(struct link *link, const char *path, const char *baud, struct error *error)
{
    link->fd = open(path, O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    if (link->fd < 0)
        return error_set_errno(error, "cannot open %s", path);
    if (tcgetattr(link->fd, &link->original) != 0)
        return !baud || error_set(error, "%s is not a serial line", path);
    /* Two readers would each get some of the bytes. picocom and tio take the same lock. */
    if (flock(link->fd, LOCK_EX | LOCK_NB) != 0)
        return error_set(error, "%s is in use by another program", path);
    link->is_terminal = true;
    struct termios raw = link->original;
    cfmakeraw(&raw);
    raw.c_cflag |= CLOCAL | CREAD;
    raw.c_iflag &= ~(tcflag_t)IXOFF;
    guint64 speed;
    /* cfsetspeed() takes a plain rate too, but reads the smallest numbers as its own codes. */
    if (baud && (!g_ascii_string_to_unsigned(baud, 10, 50, INT_MAX, &speed, NULL) ||
                 cfsetspeed(&raw, (speed_t)speed) != 0))
        return error_set(error, "%s is not a standard baud rate", baud);
    return tcsetattr(link->fd, TCSANOW, &raw) == 0 ||
           error_set_errno(error, "cannot set up %s", path);
}

static bool open_recording(struct link *link, const char *path, struct error *error)
{
    link->is_recording = true;
    link->fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return link->fd >= 0 || error_set_errno(error, "cannot open %s", path);
}

static bool open_address(struct link *link, const char *address, struct error *error)
{
    struct stat status;
    if (address[0] == '|') {
        const char *argv[] = {"/bin/sh", "-c", address + 1, NULL};
        link->child_leads_group = true;
        return spawn(link, argv, error);
    }
    if (stat(address, &status) == 0) {
        if (S_ISSOCK(status.st_mode))
            return open_socket(link, address, error);
        return S_ISCHR(status.st_mode) ? open_device(link, address, NULL, error)
                                       : open_recording(link, address, error);
    }
    const char *colon = strrchr(address, ':');
    if (!colon)
        return error_set_errno(error, "cannot open %s", address);
    g_autofree char *before = g_strndup(address, (size_t)(colon - address));
    return strchr(before, '/') ? open_device(link, before, colon + 1, error)
                               : open_tcp(link, before, colon + 1, error);
}

struct link *link_open(const char *address, struct error *error)
{
    struct link *link = link_new(address);
    return link_if_opened(link, open_address(link, address, error));
}

struct link *link_spawn(const char *const *argv, struct error *error)
{
    struct link *link = link_new(argv[0]);
    return link_if_opened(link, spawn(link, argv, error));
}

const char *link_name(const struct link *link)
{
    return link->name;
}

bool link_is_recording(const struct link *link)
{
    return link->is_recording;
}

int link_fd(const struct link *link)
{
    return link->fd;
}

/* Passes on what the command has written to its standard error, with controls escaped. */
static void relay_errors(const struct link *link)
{
    struct pollfd readable = {link->child_errors, POLLIN, 0};
    char text[16 * 1024];
    ssize_t size = poll(&readable, 1, 0) > 0 ? read(readable.fd, text, sizeof text - 1) : 0;
    if (size <= 0)
        return;
    text[size] = '\0';
    for (char *nul = text; (nul = memchr(nul, '\0', (size_t)(text + size - nul)));)
        *nul = ' ';
    g_autofree char *escaped = g_strescape(g_strdelimit(text, "\r", ' '), "\n\t\"\\");
    file_write_all(STDERR_FILENO, escaped, strlen(escaped));
}

ssize_t link_read(struct link *link, void *bytes, size_t size, int timeout_ms, struct error *error)
{
    struct pollfd readable = {link->fd, POLLIN, 0};
    bool ready = poll(&readable, 1, timeout_ms) > 0;
    relay_errors(link);
    if (!ready)
        return LINK_QUIET;
    ssize_t count = read(link->fd, bytes, size);
    if (count > 0)
        return count;
    if (count < 0 && (errno == EAGAIN || errno == EINTR))
        return LINK_QUIET;
    /* A serial line that is unplugged or hung up gives EIO. */
    if (count == 0 || errno == ECONNRESET || (errno == EIO && link->is_terminal)) {
        error_format(error, "%s closed the link", link->name);
        return LINK_ENDED;
    }
    error_format_errno(error, "cannot read from %s", link->name);
    return LINK_FAILED;
}

bool link_write(struct link *link, const void *bytes, size_t size, struct error *error)
{
    if (link->is_recording)
        return error_set(error, "%s is a file, and cannot answer", link->name);
    int fd = link->child_input >= 0 ? link->child_input : link->fd;
    for (const char *at = bytes, *end = at + size; at < end;) {
        struct pollfd writable = {fd, POLLOUT, 0};
        size_t left = (size_t)(end - at);
        ssize_t count =
            link->is_socket ? send(fd, at, left, MSG_NOSIGNAL | MSG_DONTWAIT) : write(fd, at, left);
        if (count >= 0)
            at += count;
        else if (errno != EAGAIN && errno != EINTR)
            return error_set_errno(error, "cannot write to %s", link->name);
        else if (poll(&writable, 1, WRITE_TIMEOUT_MS) == 0)
            return error_set(error, "%s has stopped reading", link->name);
    }
    return true;
}

static bool child_exits_soon(const struct link *link)
{
    for (int waited_ms = 0; waited_ms < EXIT_TIMEOUT_MS; waited_ms++) {
        if (waitpid(link->child, NULL, WNOHANG) != 0)
            return true;
        g_usleep(G_TIME_SPAN_MILLISECOND);
    }
    return false;
}

static void end_child(const struct link *link)
{
    pid_t target = link->child_leads_group ? -link->child : link->child;
    if (child_exits_soon(link))
        return;
    kill(target, SIGTERM);
    if (child_exits_soon(link))
        return;
    kill(target, SIGKILL);
    waitpid(link->child, NULL, 0);
}

void link_close(struct link *link)
{
    if (!link)
        return;
    if (link->is_terminal)
        tcsetattr(link->fd, TCSADRAIN, &link->original);
    if (link->fd >= 0)
        close(link->fd);
    if (link->child_input >= 0)
        close(link->child_input);
    if (link->child)
        end_child(link);
    relay_errors(link);
    if (link->child_errors >= 0)
        close(link->child_errors);
    g_free(link->name);
    g_free(link);
}
