#include "recorder/stacks/sampler/transfer.h"

#include "base/file.h"
#include "base/memory.h"

#include <limits.h>
#include <linux/net.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

enum {
    RED_ZONE_BYTES = 128, /* what x86-64 code may use below its stack pointer */
    /* In the thread's words: a struct msghdr and its fields, and a struct mmsghdr. */
    MESSAGE_WORDS = 7,
    MESSAGE_PIECES = 2,
    MESSAGE_PIECE_COUNT = 3,
    MESSAGE_CONTROL = 4,
    MANY_MESSAGES_WORDS = 8,
    /* What goes below the stack: an iovec, a msghdr, and the arguments of socketcall(). */
    BELOW_MESSAGE = 2,
    BELOW_ARGUMENTS = BELOW_MESSAGE + MESSAGE_WORDS,
    BELOW_WORDS = 16,
};

/* How a call is given its data. */
enum form {
    FORM_NONE,
    FORM_BUFFER,   /* an address, then a size */
    FORM_PIECES,   /* an array of iovecs, then its length */
    FORM_MESSAGE,  /* a msghdr */
    FORM_MESSAGES, /* an array of mmsghdrs, then its length */
    FORM_SIZE,     /* only a size, in the argument after `data` */
};

/* `data` and `flags` are the numbers of arguments; `flags` is 0 if there are none to heed. */
static const struct {
    uint8_t form, data, flags;
} shapes[CALL_KINDS] = {
    [CALL_READ] = {FORM_BUFFER, 1},       [CALL_READV] = {FORM_PIECES, 1},
    [CALL_WRITE] = {FORM_BUFFER, 1},      [CALL_WRITEV] = {FORM_PIECES, 1},
    [CALL_SEND] = {FORM_BUFFER, 1},       [CALL_SENDMSG] = {FORM_MESSAGE, 1},
    [CALL_RECV] = {FORM_BUFFER, 1, 3},    [CALL_RECVMSG] = {FORM_MESSAGE, 1, 2},
    [CALL_SENDMMSG] = {FORM_MESSAGES, 1}, [CALL_RECVMMSG] = {FORM_MESSAGES, 1, 3},
    [CALL_GETRANDOM] = {FORM_BUFFER, 0},  [CALL_SENDFILE] = {FORM_SIZE, 2},
};

static const uint8_t socketcall_kinds[] = {
    [SYS_SEND] = CALL_SEND,         [SYS_SENDTO] = CALL_SEND,       [SYS_RECV] = CALL_RECV,
    [SYS_RECVFROM] = CALL_RECV,     [SYS_SENDMSG] = CALL_SENDMSG,   [SYS_RECVMSG] = CALL_RECVMSG,
    [SYS_SENDMMSG] = CALL_SENDMMSG, [SYS_RECVMMSG] = CALL_RECVMMSG,
};

static size_t word_bytes(const struct transfer *transfer)
{
    return transfer->call.is_compat ? sizeof(uint32_t) : sizeof(long);
}

/* Word `index` of an array of the thread's; 0 if it cannot be read. */
static unsigned long word_at(const struct transfer *transfer, unsigned long array, size_t index)
{
    union {
        unsigned long wide;
        uint32_t narrow;
    } word = {0};
    size_t size = word_bytes(transfer);
    thread_view_memory(transfer->view, array + index * size, (uint8_t *)&word, size);
    return transfer->call.is_compat ? word.narrow : word.wide;
}

static bool put_words(const struct transfer *transfer, unsigned long address,
                      const unsigned long words[BELOW_WORDS])
{
    union {
        unsigned long wide[BELOW_WORDS];
        uint32_t narrow[BELOW_WORDS];
    } packed;
    for (size_t i = 0; i < BELOW_WORDS; i++) {
        if (transfer->call.is_compat)
            packed.narrow[i] = (uint32_t)words[i];
        else
            packed.wide[i] = words[i];
    }
    for (size_t at = 0; at < BELOW_WORDS * word_bytes(transfer); at += sizeof(long))
        if (syscall(SYS_ptrace, (long)PTRACE_POKEDATA, (long)transfer->view->tid, address + at,
                    packed.wide[at / sizeof(long)]) != 0)
            return false;
    return true;
}

/* Finds what follows `done`, up to the end of the piece that it lies in. False if nothing does. */
static bool find_next_part(const struct transfer *transfer, unsigned long *address,
                           unsigned long *size)
{
    enum form form = shapes[transfer->kind].form;
    const unsigned long *data = &transfer->arguments[shapes[transfer->kind].data];
    unsigned long skipped = transfer->done;
    *address = data[0];
    *size = data[1];
    if (form == FORM_PIECES || form == FORM_MESSAGE) {
        unsigned long pieces =
            form == FORM_PIECES ? data[0] : word_at(transfer, data[0], MESSAGE_PIECES);
        unsigned long count =
            form == FORM_PIECES ? data[1] : word_at(transfer, data[0], MESSAGE_PIECE_COUNT);
        unsigned long i = 0;
        for (; i < count && skipped >= (*size = word_at(transfer, pieces, 2 * i + 1)); i++)
            skipped -= *size;
        if (i == count)
            return false;
        *address = word_at(transfer, pieces, 2 * i);
    } else if (form == FORM_MESSAGES) {
        *size = (unsigned)*size;
    }
    if (skipped >= *size)
        return false;
    *size -= skipped;
    if (form != FORM_SIZE)
        *address +=
            skipped * (form == FORM_MESSAGES ? MANY_MESSAGES_WORDS * word_bytes(transfer) : 1);
    return true;
}

bool transfer_is_short(struct transfer *transfer, struct thread_view *view,
                       const struct system_call *call)
{
    unsigned long address;
    unsigned long size;
    if (call->result <= 0)
        return false;
    *transfer =
        (struct transfer){view, *call, call_kind(call), {0}, (unsigned long)call->result, 0, false};
    memcpy(transfer->arguments, call->arguments, sizeof call->arguments);
    if (transfer->kind == CALL_SOCKETCALL && call->arguments[0] < COUNT_OF(socketcall_kinds)) {
        transfer->kind = socketcall_kinds[call->arguments[0]];
        for (size_t i = 0; transfer->kind && i < SOCKETCALL_ARGUMENTS; i++)
            transfer->arguments[i] = word_at(transfer, call->arguments[1], i);
    }
    return shapes[transfer->kind].form && find_next_part(transfer, &address, &size);
}

static const char *after_columns(const char *line, unsigned count)
{
    for (line += strspn(line, " "); count--; line += strspn(line, " "))
        line += strcspn(line, " \n");
    return line;
}

/* The kernel's lists of sockets are the one way to ask that every version has. They can be long,
 * and the thread is waiting, so the last answer is kept. */
static bool is_stream(const struct thread_view *view, const struct stat *socket)
{
    static const struct {
        const char *name;
        uint8_t inode_column, type_column; /* the second is 0 where all are streams */
    } lists[] = {{"unix", 6, 4}, {"tcp", 9, 0}, {"tcp6", 9, 0}};
    static uint64_t last_inode;
    static bool last_answer;
    struct buffer text = {0};
    char path[48];
    for (size_t i = 0; i < COUNT_OF(lists) && last_inode != socket->st_ino; i++) {
        snprintf(path, sizeof path, "/proc/%d/net/%s", view->tid, lists[i].name);
        const char *line = file_read_all(path, &text) ? (char *)text.bytes : "";
        while (last_inode != socket->st_ino && (line = strchr(line, '\n'))) {
            last_inode = strtoull(after_columns(++line, lists[i].inode_column), NULL, 10);
            last_answer =
                !lists[i].type_column ||
                strtoul(after_columns(line, lists[i].type_column), NULL, 16) == SOCK_STREAM;
        }
    }
    buffer_free(&text);
    last_answer = last_answer && last_inode == socket->st_ino;
    last_inode = socket->st_ino;
    return last_answer;
}

static const char *descriptor_path(const struct thread_view *view, unsigned long fd)
{
    static char path[48];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", view->tid, (int)fd);
    return path;
}

bool transfer_may_go_on(struct transfer *transfer, unsigned long first_argument)
{
    const unsigned long *arguments = transfer->arguments;
    enum call_kind kind = transfer->kind;
    unsigned long flags = shapes[kind].flags ? arguments[shapes[kind].flags] : 0;
    struct stat file;
    if (call_kind(&transfer->call) != CALL_SOCKETCALL)
        transfer->arguments[0] = first_argument;
    if (kind == CALL_WRITE || kind == CALL_WRITEV || kind == CALL_SEND || kind == CALL_SENDMSG ||
        kind == CALL_GETRANDOM)
        return true;
    if (flags & (MSG_DONTWAIT | MSG_WAITFORONE | MSG_OOB | MSG_ERRQUEUE) ||
        ((kind == CALL_RECV || kind == CALL_RECVMSG) && !(flags & MSG_WAITALL)) ||
        stat(descriptor_path(transfer->view, arguments[0]), &file) != 0)
        return false;
    /* /dev/zero and /dev/urandom fill any buffer unless they are interrupted. */
    if (kind == CALL_READ || kind == CALL_READV)
        return S_ISCHR(file.st_mode) &&
               (file.st_rdev == makedev(1, 5) || file.st_rdev == makedev(1, 9));
    /* Into a pipe it ends when that is full, and may be the one who is to empty it. */
    if (kind == CALL_SENDFILE)
        return !S_ISFIFO(file.st_mode);
    /* On a stream the last message may be torn; and with a timeout, fewer are as they should be. */
    if (shapes[kind].form == FORM_MESSAGES)
        return !(kind == CALL_RECVMMSG && arguments[4]) && !is_stream(transfer->view, &file);
    /* The rest may bring descriptors, and the kernel has overwritten how much room they have. */
    if (kind == CALL_RECVMSG && word_at(transfer, arguments[1], MESSAGE_CONTROL))
        return false;
    /* A peek takes nothing, so it starts over, and only whole. */
    transfer->is_peek = flags & MSG_PEEK;
    if (transfer->is_peek)
        transfer->done = 0;
    return !(transfer->is_peek && kind == CALL_RECVMSG) && is_stream(transfer->view, &file);
}

bool transfer_rest(struct transfer *transfer, unsigned long stack_pointer, struct system_call *rest)
{
    enum form form = shapes[transfer->kind].form;
    size_t word = word_bytes(transfer);
    unsigned long below =
        (stack_pointer - RED_ZONE_BYTES - BELOW_WORDS * word) & ~(sizeof(long) - 1);
    unsigned long words[BELOW_WORDS] = {0};
    unsigned long *arguments =
        memcpy(&words[BELOW_ARGUMENTS], transfer->arguments, sizeof transfer->arguments);
    unsigned long *data = &arguments[shapes[transfer->kind].data];
    bool is_socketcall = call_kind(&transfer->call) == CALL_SOCKETCALL;
    if (!find_next_part(transfer, &words[0], &words[1]))
        return false;
    transfer->asked = words[1];
    words[BELOW_MESSAGE + MESSAGE_PIECES] = below;
    words[BELOW_MESSAGE + MESSAGE_PIECE_COUNT] = 1;
    if (form == FORM_MESSAGE) {
        data[0] = below + BELOW_MESSAGE * word;
    } else {
        data[0] = form == FORM_PIECES ? below : words[0];
        data[1] = form == FORM_PIECES ? 1 : words[1];
    }
    /* The peer's address has been stored, over the size of the room for it. */
    if (transfer->kind == CALL_RECV)
        arguments[4] = 0;
    *rest = transfer->call;
    if (is_socketcall)
        rest->arguments[1] = below + BELOW_ARGUMENTS * word;
    else
        memcpy(rest->arguments, arguments, sizeof rest->arguments);
#ifdef __mips__ /* its fifth argument is on the stack */
    if (rest->number == SYS_recvfrom)
        rest->number = SYS_recv;
#endif
    return !(is_socketcall || form == FORM_PIECES || form == FORM_MESSAGE) ||
           put_words(transfer, below, words);
}

void transfer_add(struct transfer *transfer, long result)
{
    if (result > 0 && transfer->is_peek && (unsigned long)result < transfer->asked)
        transfer->call.result = result;
    else if (result > 0)
        transfer->done += (unsigned long)result;
}

bool transfer_is_atomic(const struct thread_view *view, const struct system_call *call)
{
    struct stat file;
    return call_kind(call) == CALL_WRITE && call->arguments[2] <= PIPE_BUF &&
           stat(descriptor_path(view, call->arguments[0]), &file) == 0 && S_ISFIFO(file.st_mode);
}

bool transfer_is_from_terminal(const struct thread_view *view, const struct system_call *call)
{
    char start[8];
    return call_kind(call) == CALL_READ && call->arguments[2] > 1 &&
           readlink(descriptor_path(view, call->arguments[0]), start, sizeof start) ==
               sizeof start &&
           (memcmp(start, "/dev/tty", sizeof start) == 0 ||
            memcmp(start, "/dev/pts", sizeof start) == 0);
}
