/* Makes long reads and writes of every kind, and fails if one returns short or moves wrong bytes.
 *
 *   transfers MS
 *
 * Each kind has MS milliseconds, and a child at the other end of a socket. Signals that the program
 * ignores arrive all the while, since a tracer makes those interrupt calls too. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    PERIOD = 251,
    PART_BYTES = PERIOD * 64,
    BLOCK_BYTES = PART_BYTES * 24,
};

static unsigned char pattern[BLOCK_BYTES], block[2 * BLOCK_BYTES];
static int file;
static const char *doing;

static void fail(const char *what, long detail)
{
    fprintf(stderr, "disturbed: %s: %s (%ld, errno %d)\n", doing, what, detail, errno);
    _exit(1);
}

static long now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (long)(now.tv_sec % 1000000) * 1000 + now.tv_nsec / 1000000;
}

static struct msghdr in_pieces(unsigned char *bytes)
{
    static struct iovec pieces[4];
    pieces[0] = (struct iovec){bytes, 100000};
    pieces[2] = (struct iovec){bytes + 100000, 7};
    pieces[3] = (struct iovec){bytes + 100007, BLOCK_BYTES - 100007};
    return (struct msghdr){.msg_iov = pieces, .msg_iovlen = 4};
}

static long by_writev(int fd)
{
    return writev(fd, in_pieces(pattern).msg_iov, 4);
}

static long by_send(int fd)
{
    return send(fd, pattern, BLOCK_BYTES, MSG_NOSIGNAL);
}

static long by_sendmsg(int fd)
{
    struct msghdr message = in_pieces(pattern);
    return sendmsg(fd, &message, MSG_NOSIGNAL);
}

static long by_sendfile(int fd)
{
    off_t offset = 0;
    return sendfile(fd, file, &offset, BLOCK_BYTES);
}

static long by_recv(int fd)
{
    return recv(fd, block, BLOCK_BYTES, MSG_WAITALL);
}

static long by_recvmsg(int fd)
{
    struct msghdr message = in_pieces(block);
    return recvmsg(fd, &message, MSG_WAITALL);
}

/* The call must not join datagrams, each of which is shorter than it asks for. */
static long by_datagrams(int fd)
{
    long size = 0;
    while (size < BLOCK_BYTES && recv(fd, block + size, BLOCK_BYTES, MSG_WAITALL) == PART_BYTES)
        size += PART_BYTES;
    return size;
}

static long by_many(int fd, int sends)
{
    struct mmsghdr messages[BLOCK_BYTES / PART_BYTES];
    struct iovec pieces[BLOCK_BYTES / PART_BYTES];
    unsigned count = BLOCK_BYTES / PART_BYTES;
    memset(messages, 0, sizeof messages);
    for (size_t i = 0; i < count; i++) {
        pieces[i] = (struct iovec){(sends ? pattern : block) + i * PART_BYTES, PART_BYTES};
        messages[i].msg_hdr.msg_iov = &pieces[i];
        messages[i].msg_hdr.msg_iovlen = 1;
    }
    return (long)PART_BYTES *
           (sends ? sendmmsg(fd, messages, count, 0) : recvmmsg(fd, messages, count, 0, NULL));
}

static long by_sendmmsg(int fd)
{
    return by_many(fd, 1);
}

static long by_recvmmsg(int fd)
{
    return by_many(fd, 0);
}

static void feed(int fd)
{
    while (send(fd, pattern, PART_BYTES, MSG_NOSIGNAL) > 0)
        kill(getppid(), SIGWINCH);
}

static void drain(int fd)
{
    long at = 0;
    for (long got; (got = read(fd, block, PART_BYTES)) > 0; at = (at + got) % PERIOD) {
        if (memcmp(block, pattern + at, (size_t)got) != 0)
            fail("wrong bytes arrived", got);
        kill(getppid(), SIGWINCH);
    }
}

static void try(const char *name, long (*move)(int fd), int type, void (*other_end)(int fd),
                long ms)
{
    int ends[2];
    int status;
    long count = 0;
    doing = name;
    if (socketpair(AF_UNIX, type, 0, ends) != 0)
        fail("no sockets", 0);
    if (fork() == 0) {
        close(ends[0]);
        other_end(ends[1]);
        _exit(0);
    }
    close(ends[1]);
    for (long end_ms = now_ms() + ms; now_ms() < end_ms; count++) {
        block[BLOCK_BYTES - 1] = 0;
        long size = move(ends[0]);
        if (size < 0 && errno == ENOSYS)
            break;
        if (size != BLOCK_BYTES)
            fail("it returned short", size);
        if (other_end == feed && memcmp(block, pattern, BLOCK_BYTES) != 0)
            fail("wrong bytes", size);
    }
    close(ends[0]);
    if (wait(&status) < 0 || status)
        fail("the other end failed", status);
    printf("%s: %ld\n", name, count);
}

int main(int argc, char **argv)
{
    long ms = argc > 1 ? strtol(argv[1], NULL, 10) : 100;
    for (size_t i = 0; i < BLOCK_BYTES; i++)
        pattern[i] = (unsigned char)(i % PERIOD);
    file = open("transfers.data", O_RDWR | O_CREAT, 0600);
    if (unlink("transfers.data") != 0 || write(file, pattern, BLOCK_BYTES) != BLOCK_BYTES)
        return 2;
    try("writev", by_writev, SOCK_STREAM, drain, ms);
    try("send", by_send, SOCK_STREAM, drain, ms);
    try("sendmsg", by_sendmsg, SOCK_STREAM, drain, ms);
    try("sendfile", by_sendfile, SOCK_STREAM, drain, ms);
    try("sendmmsg", by_sendmmsg, SOCK_SEQPACKET, drain, ms);
    try("recv", by_recv, SOCK_STREAM, feed, ms);
    try("recvmsg", by_recvmsg, SOCK_STREAM, feed, ms);
    try("recvmmsg", by_recvmmsg, SOCK_SEQPACKET, feed, ms);
    try("datagrams", by_datagrams, SOCK_SEQPACKET, feed, ms);
    return 0;
}
