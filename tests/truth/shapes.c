/* A family of seeded loads, shaped like the work of a busy board.
 *
 *   shapes SHAPE SEED MILLISECONDS LOAD_PERCENT TASKS [COMMAND...]
 *   shapes clock
 *
 * Each first starts TASKS processes that stand for a board's daemons: most only sleep, and every
 * fourth wakes now and then. The shapes are listed in main(). They log nothing, since the truth
 * comes from the emulator (emulator.py), whose clock `shapes clock` ties to the guest's. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define US INT64_C(1000)
#define MS INT64_C(1000000)
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* One thread or process of a shape. Which of the fields matter depends on its body. */
struct actor {
    const char *name;
    void (*body)(struct actor *self);
    int rt_priority;
    int64_t period_ns, work_ns;
    sem_t *input, *output;
    int socket;
    uint32_t random;
    pthread_t thread;
};

static uint32_t seed;
static int64_t end_ns, load_percent, turns_per_ms;
static char **command;

static int64_t now_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * 1000 * MS + time.tv_nsec;
}

static void sleep_until(int64_t time_ns)
{
    struct timespec time = {.tv_sec = time_ns / (1000 * MS), .tv_nsec = time_ns % (1000 * MS)};
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL))
        continue;
}

static void rest(int64_t length_ns)
{
    int64_t until_ns = now_ns() + length_ns;
    sleep_until(until_ns < end_ns ? until_ns : end_ns);
}

static __attribute__((noinline)) void turn(uint32_t turns)
{
    while (turns--)
        __asm__ volatile("");
}

static void work(int64_t length_ns)
{
    turn((uint32_t)(length_ns * turns_per_ms / MS));
}

/* The quickest of several tries is one that nothing interrupted. */
static void measure_speed(void)
{
    for (int i = 0; i < 10; i++) {
        int64_t before_ns = now_ns();
        turn(20000);
        int64_t speed = 20000 * MS / (now_ns() - before_ns);
        turns_per_ms = speed > turns_per_ms ? speed : turns_per_ms;
    }
}

static int64_t draw(struct actor *self, int64_t least, int64_t most)
{
    self->random ^= self->random << 13;
    self->random ^= self->random >> 17;
    self->random ^= self->random << 5;
    return least + (int64_t)((uint64_t)self->random * (uint64_t)(most - least) >> 32);
}

/* From `least_ns` to 2^octaves times that, with each octave as likely as the next. */
static int64_t draw_widely(struct actor *self, int64_t least_ns, int octaves)
{
    int64_t low_ns = least_ns << draw(self, 0, octaves);
    return draw(self, low_ns, 2 * low_ns);
}

static void *act(void *context)
{
    struct actor *self = context;
    struct sched_param param = {.sched_priority = self->rt_priority};
    prctl(PR_SET_NAME, self->name);
    if (self->rt_priority)
        syscall(SYS_sched_setscheduler, 0, SCHED_FIFO, &param);
    self->body(self);
    return NULL;
}

static void give_seed(struct actor *actor)
{
    actor->random = (seed = seed * 1664525 + 1013904223) | 1;
}

static void start_thread(struct actor *actor)
{
    give_seed(actor);
    if (pthread_create(&actor->thread, NULL, act, actor) != 0)
        exit(1);
}

static pid_t start_process(struct actor actor)
{
    give_seed(&actor);
    pid_t pid = fork();
    if (pid < 0)
        exit(1);
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        act(&actor);
        _exit(0);
    }
    return pid;
}

static void run_threads(struct actor *actors, size_t count)
{
    for (size_t i = 0; i < count; i++)
        start_thread(&actors[i]);
    for (size_t i = 0; i < count; i++)
        pthread_join(actors[i].thread, NULL);
}

/* The bodies of actors. */

static void be_daemon(struct actor *self)
{
    while (self->period_ns) {
        sleep_until(now_ns() + draw(self, self->period_ns / 8, 2 * self->period_ns));
        work(draw_widely(self, 30 * US, 4));
    }
    pause();
}

/* Bursts of 100 us to 25 ms, which on average take work_ns of each millisecond. */
static void work_in_bursts(struct actor *self)
{
    const int64_t mean_burst_ns = 4781 * US;
    while (rest(draw(self, 200 * US, 2 * mean_burst_ns * (MS - self->work_ns) / self->work_ns)),
           now_ns() < end_ns)
        work(draw_widely(self, 100 * US, 8));
}

static void work_once(struct actor *self)
{
    work(self->work_ns);
}

/* A stage of a pipeline: the first is driven by its period, and the others by their input. */
static void work_on_frames(struct actor *self)
{
    for (int64_t due_ns = now_ns(); now_ns() < end_ns;) {
        if (self->input)
            sem_wait(self->input);
        else
            sleep_until(due_ns += self->period_ns);
        work(draw(self, self->work_ns * 3 / 4, self->work_ns * 5 / 4));
        if (self->output)
            sem_post(self->output);
    }
    if (self->output)
        sem_post(self->output);
}

static pthread_mutex_t table_lock;

static void work_with_table(struct actor *self)
{
    for (int64_t due_ns = now_ns(); due_ns < end_ns; sleep_until(due_ns += self->period_ns)) {
        work(draw(self, self->work_ns / 2, self->work_ns));
        pthread_mutex_lock(&table_lock);
        work(self->work_ns / 4);
        pthread_mutex_unlock(&table_lock);
    }
}

static void serve(struct actor *self)
{
    int64_t work_ns;
    while (read(self->socket, &work_ns, sizeof work_ns) > 0 && work_ns) {
        work(work_ns * 3 / 4);
        pthread_mutex_lock(&table_lock);
        work(work_ns / 4);
        pthread_mutex_unlock(&table_lock);
        if (write(self->socket, &work_ns, sizeof work_ns) < 0)
            exit(1);
    }
}

static void send_requests(struct actor *self)
{
    for (int64_t work_ns = 1; work_ns; rest(draw(self, 0, 2 * self->period_ns))) {
        work_ns = now_ns() < end_ns ? draw_widely(self, 200 * US, 5) : 0;
        work(work_ns / 4);
        if (write(self->socket, &work_ns, sizeof work_ns) < 0 ||
            (work_ns && read(self->socket, &work_ns, sizeof work_ns) < 0))
            exit(1);
    }
}

/* The shapes. */

/* A part of the load, in nanoseconds of each `period_ns`. */
static int64_t share_of(int64_t period_ns, int percent)
{
    return period_ns * load_percent * percent / 10000;
}

static void workers(void)
{
    const int64_t each_ns = share_of(MS, 14);
    struct actor siblings[] = {
        {"sibling-0", work_in_bursts, 0, .work_ns = each_ns},
        {"sibling-1", work_in_bursts, 0, .work_ns = each_ns},
        {"sibling-2", work_in_bursts, 0, .work_ns = each_ns},
        {"sibling-rt", work_in_bursts, 30, .work_ns = each_ns},
    };
    start_process((struct actor){"single", work_in_bursts, 0, .work_ns = each_ns});
    start_process((struct actor){"rt-low", work_in_bursts, 20, .work_ns = each_ns});
    start_process((struct actor){"rt-high", work_in_bursts, 50, .work_ns = each_ns});
    run_threads(siblings, COUNT_OF(siblings));
}

static void forks(void)
{
    struct actor self = {0};
    give_seed(&self);
    start_process((struct actor){"steady", work_in_bursts, 0, .work_ns = share_of(MS, 25)});
    while (now_ns() < end_ns) {
        struct actor jobs[30];
        pid_t pids[COUNT_OF(jobs)];
        size_t count = (size_t)draw(&self, 5, COUNT_OF(jobs));
        int64_t total_ns = 0;
        for (size_t i = 0; i < count; i++) {
            jobs[i] = (struct actor){"job", work_once, .work_ns = draw_widely(&self, 200 * US, 5)};
            total_ns += jobs[i].work_ns + 500 * US;
        }
        if (draw(&self, 0, 3) == 0) {
            run_threads(jobs, count);
        } else {
            for (size_t i = 0; i < count; i++)
                pids[i] = start_process(jobs[i]);
            for (size_t i = 0; i < count; i++)
                waitpid(pids[i], NULL, 0);
        }
        rest(total_ns * MS / share_of(MS, 75) - total_ns);
    }
}

static void pipeline(void)
{
    static sem_t captured, encoded;
    const int64_t frame_ns = 40 * MS;
    struct actor stages[] = {
        {"capture", work_on_frames, 60, frame_ns, share_of(frame_ns, 4), NULL, &captured},
        {"encoder", work_on_frames, 50, 0, share_of(frame_ns, 60), &captured, &encoded},
        {"writer", work_on_frames, 0, 0, share_of(frame_ns, 12), &encoded, NULL},
        {"audio", work_on_frames, 70, 5805 * US, share_of(5805 * US, 8), NULL, NULL},
        {"interface", work_in_bursts, 0, .work_ns = share_of(MS, 16)},
    };
    sem_init(&captured, 0, 0);
    sem_init(&encoded, 0, 0);
    run_threads(stages, COUNT_OF(stages));
}

static void control(void)
{
    pthread_mutexattr_t inheriting;
    struct actor loops[] = {
        {"current", work_with_table, 80, 2 * MS, share_of(2 * MS, 20)},
        {"speed", work_with_table, 70, 7 * MS, share_of(7 * MS, 25)},
        {"path", work_with_table, 60, 23 * MS, share_of(23 * MS, 25)},
        {"logger", work_with_table, 0, 50 * MS, share_of(50 * MS, 10)},
        {"panel", work_in_bursts, 0, .work_ns = share_of(MS, 20)},
    };
    pthread_mutexattr_init(&inheriting);
    pthread_mutexattr_setprotocol(&inheriting, PTHREAD_PRIO_INHERIT);
    pthread_mutex_init(&table_lock, &inheriting);
    run_threads(loops, COUNT_OF(loops));
}

static void server(void)
{
    const int64_t mean_request_ns = 2325 * US;
    struct actor pool[12];
    for (size_t i = 0; i < COUNT_OF(pool); i++) {
        int ends[2];
        if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0)
            exit(1);
        pool[i] = (struct actor){"pool", serve, .socket = ends[0]};
        start_process((struct actor){"client", send_requests, .socket = ends[1],
                                     .period_ns = mean_request_ns * 1200 / load_percent});
    }
    run_threads(pool, COUNT_OF(pool));
}

static void run_command(struct actor *self)
{
    (void)self;
    execvp(command[0], command);
    _exit(127);
}

/* Runs the command again and again, with the rests between that the load leaves. */
static void script(void)
{
    for (int64_t began_ns; (began_ns = now_ns()) < end_ns;) {
        int status;
        waitpid(start_process((struct actor){"script", run_command}), &status, 0);
        if (status)
            exit(1);
        rest((now_ns() - began_ns) * (100 - load_percent) / load_percent);
    }
}

/* Prints the most nanoseconds by which a real-time thread woke late. */
static void measure_lateness(struct actor *self)
{
    int64_t worst_ns = 0;
    for (int64_t due_ns = now_ns() + self->period_ns; due_ns < end_ns; due_ns += self->period_ns) {
        sleep_until(due_ns);
        int64_t late_ns = now_ns() - due_ns;
        worst_ns = late_ns > worst_ns ? late_ns : worst_ns;
    }
    printf("%lld\n", (long long)worst_ns);
}

static void punctual(void)
{
    struct actor urgent = {"urgent", measure_lateness, 90, .period_ns = 473 * US};
    run_threads(&urgent, 1);
}

/* Reading a CPU clock makes an ARM kernel read the counter that the emulator logs, and getsid()
 * marks the place in that log. The first round only brings the code's pages in. */
static int print_clock(void)
{
    int64_t time_ns = 0;
    for (int round = 0; round < 2; round++) {
        struct timespec unused;
        int64_t before_ns = now_ns();
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &unused);
        getsid(0);
        time_ns = (before_ns + now_ns()) / 2;
    }
    return printf("%lld\n", (long long)time_ns) < 0;
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } shapes[] = {{"workers", workers},  {"forks", forks},   {"pipeline", pipeline},
                  {"control", control},  {"server", server}, {"script", script},
                  {"punctual", punctual}};
    if (argc == 2 && strcmp(argv[1], "clock") == 0)
        return print_clock();
    for (size_t i = 0; argc >= 6 && i < COUNT_OF(shapes); i++) {
        if (strcmp(argv[1], shapes[i].name) != 0)
            continue;
        seed = (uint32_t)strtoul(argv[2], NULL, 10);
        load_percent = strtol(argv[4], NULL, 10);
        command = argv + 6;
        measure_speed();
        for (long task = strtol(argv[5], NULL, 10); task > 0; task--)
            start_process(
                (struct actor){"daemon", be_daemon, .period_ns = task % 4 ? 0 : 1500 * MS});
        end_ns = now_ns() + strtol(argv[3], NULL, 10) * MS;
        shapes[i].run();
        return 0;
    }
    fputs("usage: shapes SHAPE SEED MILLISECONDS LOAD_PERCENT TASKS [COMMAND...]\n", stderr);
    return 2;
}
