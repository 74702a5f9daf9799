/* Starts one process for each state in which a thread can leave a CPU, named after it, and all on
 * one CPU. Each gets into its state ROUNDS times. It needs real-time priority. */
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define ROUNDS 20
#define PAUSE_US 2000

static void sleep_often(void)
{
    for (int i = 0; i < ROUNDS; i++)
        usleep(PAUSE_US);
}

/* The parent of a vfork waits in state D. */
static void block_often(void)
{
    for (int i = 0; i < ROUNDS; i++) {
        pid_t child = (pid_t)syscall(SYS_clone, CLONE_VFORK | SIGCHLD, 0L, 0L, 0L, 0L);
        if (child == 0) {
            prctl(PR_SET_NAME, "child");
            usleep(PAUSE_US);
            _exit(0);
        }
    }
}

static void stop_often(void)
{
    for (int i = 0; i < ROUNDS; i++)
        kill(getpid(), SIGSTOP);
}

/* It is preempted both in its own code and inside the kernel, which some kernels mark apart. */
static void never_wait(void)
{
    const size_t size = 64 * 1024;
    for (;;) {
        munmap(mmap(NULL, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0),
               size);
        for (volatile int i = 0; i < 20000; i++)
            continue;
    }
}

static pid_t start(const char *name, void (*run)(void))
{
    pid_t pid = fork();
    if (pid)
        return pid;
    prctl(PR_SET_NAME, name);
    run();
    _exit(0);
}

int main(void)
{
    const struct sched_param urgent = {.sched_priority = 10};
    cpu_set_t one;
    int status;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);

    waitpid(start("sleeping", sleep_often), NULL, 0);
    waitpid(start("blocked", block_often), NULL, 0);
    pid_t stopped = start("stopped", stop_often);
    while (waitpid(stopped, &status, WUNTRACED) > 0 && WIFSTOPPED(status)) {
        usleep(PAUSE_US);
        kill(stopped, SIGCONT);
    }
    pid_t preempted = start("preempted", never_wait);
    long failed = syscall(SYS_sched_setscheduler, 0, SCHED_FIFO, &urgent);
    sleep_often();
    usleep(PAUSE_US);
    kill(preempted, SIGKILL);
    waitpid(preempted, NULL, 0);
    usleep(PAUSE_US); /* for its last switch */
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
