/* For five minutes at most, keeps starting processes that end at once, at a priority that
 * interrupts everybody else. */
#include <sched.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void)
{
    const struct sched_param priority = {10};
    alarm(300);
    syscall(SYS_sched_setscheduler, 0, SCHED_FIFO, &priority);
    for (;;) {
        if (fork() == 0)
            _exit(usleep(300));
        wait(NULL);
    }
}
