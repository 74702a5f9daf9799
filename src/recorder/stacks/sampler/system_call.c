#include "recorder/stacks/sampler/system_call.h"

#include <sys/syscall.h>

/* A list of these is ended by CALL_OTHER. */
struct known_call {
    short number;
    unsigned char kind;
};

/* clang-format off */
static const struct known_call native[] = {
    {SYS_write, CALL_WRITE}, {SYS_writev, CALL_WRITEV}, {SYS_read, CALL_READ},
    {SYS_close, CALL_CLOSE}, {SYS_epoll_pwait, CALL_EPOLL},
    {SYS_futex, CALL_RESUMED}, {SYS_nanosleep, CALL_RESUMED}, {SYS_restart_syscall, CALL_RESUMED},
    {SYS_ppoll, CALL_RESUMED}, {SYS_pselect6, CALL_RESUMED}, {SYS_readv, CALL_READV},
    {SYS_wait4, CALL_RESUMED}, {SYS_waitid, CALL_RESUMED}, {SYS_flock, CALL_RESUMED},
    {SYS_rt_sigsuspend, CALL_RESUMED},
#ifdef SYS_clock_nanosleep_time32
    {SYS_clock_nanosleep_time32, CALL_RESUMED}, {SYS_clock_nanosleep_time64, CALL_RESUMED},
    {SYS_futex_time64, CALL_RESUMED}, {SYS_ppoll_time64, CALL_RESUMED},
    {SYS_pselect6_time64, CALL_RESUMED}, {SYS_recvmmsg_time64, CALL_RECVMMSG},
#else
    {SYS_clock_nanosleep, CALL_RESUMED},
#endif
#ifdef SYS_fcntl64
    {SYS_fcntl64, CALL_RESUMED},
#else
    {SYS_fcntl, CALL_RESUMED},
#endif
#ifdef SYS_waitpid
    {SYS_waitpid, CALL_RESUMED},
#endif
#ifdef SYS_poll
    {SYS_poll, CALL_RESUMED}, {SYS_pause, CALL_RESUMED}, {SYS_epoll_wait, CALL_EPOLL},
#endif
#ifdef SYS__newselect
    {SYS__newselect, CALL_RESUMED},
#elif defined(SYS_select)
    {SYS_select, CALL_RESUMED},
#endif
#ifdef SYS_send
    {SYS_send, CALL_SEND}, {SYS_recv, CALL_RECV},
#endif
    {SYS_sendto, CALL_SEND}, {SYS_sendmsg, CALL_SENDMSG}, {SYS_sendmmsg, CALL_SENDMMSG},
    {SYS_recvfrom, CALL_RECV}, {SYS_recvmsg, CALL_RECVMSG}, {SYS_sendfile, CALL_SENDFILE},
#ifdef SYS_recvmmsg
    {SYS_recvmmsg, CALL_RECVMMSG},
#endif
#ifdef SYS_sendfile64
    {SYS_sendfile64, CALL_SENDFILE},
#endif
#ifdef SYS_socketcall
    {SYS_socketcall, CALL_SOCKETCALL},
#endif
#ifdef SYS_getrandom
    {SYS_getrandom, CALL_GETRANDOM},
#endif
    {0, CALL_OTHER},
};

/* No header has these beside the native ones. The oldest and newest are alike on i386 and ARM. */
static const struct known_call compat[] = {
    {4, CALL_WRITE}, {146, CALL_WRITEV}, {3, CALL_READ}, {145, CALL_READV}, {6, CALL_CLOSE},
    {187, CALL_SENDFILE}, {239, CALL_SENDFILE}, {417, CALL_RECVMMSG},
    /* restart_syscall, pause, wait4, _newselect, flock, nanosleep, poll */
    {0, CALL_RESUMED}, {29, CALL_RESUMED}, {114, CALL_RESUMED}, {142, CALL_RESUMED},
    {143, CALL_RESUMED}, {162, CALL_RESUMED}, {168, CALL_RESUMED},
    /* rt_sigsuspend, futex; and with 64-bit time clock_nanosleep, pselect6, ppoll, futex */
    {179, CALL_RESUMED}, {240, CALL_RESUMED},
    {407, CALL_RESUMED}, {413, CALL_RESUMED}, {414, CALL_RESUMED}, {422, CALL_RESUMED},
    /* clock_nanosleep, waitid, pselect6, ppoll; and the rest */
#ifdef __x86_64__
    {267, CALL_RESUMED}, {284, CALL_RESUMED}, {308, CALL_RESUMED}, {309, CALL_RESUMED},
    {256, CALL_EPOLL}, {319, CALL_EPOLL}, {369, CALL_SEND}, {355, CALL_GETRANDOM},
    {370, CALL_SENDMSG}, {345, CALL_SENDMMSG}, {371, CALL_RECV}, {372, CALL_RECVMSG},
    {337, CALL_RECVMMSG}, {102, CALL_SOCKETCALL},
#else
    {265, CALL_RESUMED}, {280, CALL_RESUMED}, {335, CALL_RESUMED}, {336, CALL_RESUMED},
    {252, CALL_EPOLL}, {346, CALL_EPOLL}, {289, CALL_SEND}, {290, CALL_SEND}, {384, CALL_GETRANDOM},
    {296, CALL_SENDMSG}, {374, CALL_SENDMMSG}, {291, CALL_RECV}, {292, CALL_RECV},
    {297, CALL_RECVMSG}, {365, CALL_RECVMMSG},
#endif
    {0, CALL_OTHER},
};
/* clang-format on */

static const struct known_call *list_for(const struct system_call *call)
{
    return sizeof(long) == 8 && call->is_compat ? compat : native;
}

enum call_kind call_kind(const struct system_call *call)
{
    const struct known_call *known = list_for(call);
    while (known->kind != CALL_OTHER && known->number != call->number)
        known++;
    return (enum call_kind)known->kind;
}

bool call_survives_stop(const struct system_call *call)
{
    enum call_kind kind = call_kind(call);
    return kind == CALL_RESUMED || kind == CALL_READ || kind == CALL_READV ||
           (kind == CALL_EPOLL && (int)call->arguments[3] < 0);
}
