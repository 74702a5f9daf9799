/* Calls on descriptors and streams, and those that map memory.
 *
 * Nothing tells which descriptors are the two ends of one pipe, so whoever reads from any comes
 * after whoever has written to any. */
#include "preload/checks/accesses.h"
#include "preload/checks/cache.h"
#include "preload/checks/races.h"

#include <string.h>

struct piece {
    long base;
    size_t size;
};

#define PIECES_MOST 1024

static void check(const char *name, uintptr_t site, long address, long size, enum use use)
{
    if (size > 0 && checks_want(site))
        checks_access((struct access){(uintptr_t)address, (size_t)size, site, name, use});
}

/* Called after the kernel has accepted them. */
static void check_pieces(const char *name, uintptr_t site, const struct piece *pieces, size_t count,
                         long size, enum use use)
{
    for (size_t i = 0; i < count && i < PIECES_MOST && size > 0; size -= (long)pieces[i++].size)
        check(name, site, pieces[i].base,
              pieces[i].size < (size_t)size ? (long)pieces[i].size : size, use);
}

/* The thread may be about to wait for a long time, or to unmap what it has just stored to. */
static void catch_up(void)
{
    struct checker *checker = checks_classes & ~(uint32_t)EVENTS_RACES ? checker_own() : NULL;
    if (checker && checks_classes & EVENTS_ACCESSES)
        accesses_settle(checker);
    if (checker && checks_classes & EVENTS_CACHE)
        cache_report_if_due(checker);
}

#define BUFFER(address, size, use) check(name, site, address, size, use)
#define PIECES(use) check_pieces(name, site, (const struct piece *)b, (unsigned)c, result, use)
#define NOTHING (void)name, (void)site

/* `accesses` checks what the call has read or written, given its `result`. */
#define RECEIVES(function, accesses)                   \
    WRAPPER(long, function, WORDS)                     \
    {                                                  \
        const char *name = #function;                  \
        const uintptr_t site = PRELOAD_SITE();         \
        catch_up();                                    \
        const long result = CALL_WITH_WORDS(function); \
        clocks_acquire(SYNC_OF_FILES);                 \
        accesses;                                      \
        return result;                                 \
    }

/* The receiver may change or free the buffer as soon as it is sent, so it is checked before. */
#define SENDS(function, accesses)              \
    WRAPPER(long, function, WORDS)             \
    {                                          \
        const char *name = #function;          \
        const uintptr_t site = PRELOAD_SITE(); \
        accesses;                              \
        clocks_release(SYNC_OF_FILES);         \
        return CALL_WITH_WORDS(function);      \
    }

/* On 32-bit CPUs, the twins for a 64-bit time_t in glibc and musl. */
#if __SIZEOF_LONG__ == 4
#define TIMED(family, function)                                 \
    family(function, NOTHING) family(__##function##64, NOTHING) \
        family(__##function##_time64, NOTHING)
#else
#define TIMED(family, function) family(function, NOTHING)
#endif

/* clang-format off */
RECEIVES(read, BUFFER(b, result, USE_WRITE))
RECEIVES(__read_chk, BUFFER(b, result, USE_WRITE))
RECEIVES(pread, BUFFER(b, result, USE_WRITE))
RECEIVES(pread64, BUFFER(b, result, USE_WRITE))
RECEIVES(readv, PIECES(USE_WRITE))
RECEIVES(recv, BUFFER(b, result < c ? result : c, USE_WRITE))
RECEIVES(recvfrom, BUFFER(b, result < c ? result : c, USE_WRITE))
RECEIVES(recvmsg, NOTHING)
RECEIVES(fread, BUFFER(a, result * b, USE_WRITE))
RECEIVES(fgets, BUFFER(a, result ? (long)strlen((const char *)a) + 1 : 0, USE_WRITE))
RECEIVES(getline, NOTHING)
RECEIVES(accept, NOTHING)
RECEIVES(accept4, NOTHING)
RECEIVES(eventfd_read, NOTHING)
RECEIVES(mq_receive, NOTHING)
RECEIVES(msgrcv, NOTHING)
RECEIVES(poll, NOTHING)
RECEIVES(epoll_wait, NOTHING)
RECEIVES(epoll_pwait, NOTHING)
RECEIVES(sigwait, NOTHING)
RECEIVES(sigwaitinfo, NOTHING)
TIMED(RECEIVES, mq_timedreceive)
TIMED(RECEIVES, ppoll)
TIMED(RECEIVES, select)
TIMED(RECEIVES, pselect)
TIMED(RECEIVES, sigtimedwait)

SENDS(write, BUFFER(b, c, USE_READ))
SENDS(pwrite, BUFFER(b, c, USE_READ))
SENDS(pwrite64, BUFFER(b, c, USE_READ))
SENDS(send, BUFFER(b, c, USE_READ))
SENDS(sendto, BUFFER(b, c, USE_READ))
SENDS(writev, NOTHING)
SENDS(sendmsg, NOTHING)
SENDS(fflush, NOTHING)
SENDS(fclose, NOTHING)
SENDS(close, NOTHING)
SENDS(shutdown, NOTHING)
SENDS(connect, NOTHING)
SENDS(epoll_ctl, NOTHING)
SENDS(eventfd_write, NOTHING)
SENDS(mq_send, NOTHING)
SENDS(msgsnd, NOTHING)
TIMED(SENDS, mq_timedsend)
/* clang-format on */

WRAPPER(long, fwrite, WORDS)
{
    check("fwrite", PRELOAD_SITE(), a, b * c, USE_COPY);
    return CALL_WITH_WORDS(fwrite);
}

/* Mappings. */

static long renew(long address, long size)
{
    if (address != -1 && checks_classes & EVENTS_RACES) {
        races_forget((uintptr_t)address, (size_t)size);
        clocks_forget((uintptr_t)address, (size_t)size);
    }
    if (address != -1 && checks_classes & EVENTS_ACCESSES)
        accesses_set((uintptr_t)address, (size_t)size, BYTE_PLAIN);
    return address;
}

/* An offset of 64 bits may take the seventh and eighth words. */
#define MAPS(function)                                                                          \
    WRAPPER(long, function, WORDS, long g, long h)                                              \
    {                                                                                           \
        return renew(                                                                           \
            PRELOAD_REAL_NAMED(long (*)(WORDS, long, long), #function)(a, b, c, d, e, f, g, h), \
            b);                                                                                 \
    }

MAPS(mmap)
MAPS(mmap64)

WRAPPER(long, mremap, long a, long b, long c, long d, long e)
{
    const long moved =
        PRELOAD_REAL_NAMED(long (*)(long, long, long, long, ...), "mremap")(a, b, c, d, e);
    return moved == a ? moved : renew(moved, c);
}

WRAPPER(long, munmap, WORDS)
{
    catch_up();
    return CALL_WITH_WORDS(munmap);
}
