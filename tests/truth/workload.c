/* A seeded load whose threads log their own running time, as the truth to score a trace against.
 *
 *   workload SEED MILLISECONDS LOG [--cpu N] [--brief] [--ready FILE] [--settle MS]
 *
 * Eight workers alternate sleeps with bursts of 100 us to 20 ms, and together want 58% of a CPU.
 * Four are threads of one process; three are real-time, if that is allowed. Seventy more processes
 * only sleep. --cpu pins all to one CPU, as the real-time workers always are. --brief adds threads
 * and processes that live for a few milliseconds. --ready creates FILE, --settle milliseconds
 * before the work begins.
 *
 * A worker spins on the clock. When the clock jumps, the kernel's count of its switches tells
 * whether it lost the CPU or was only interrupted. truth.py reads the log. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define US INT64_C(1000)
#define MS INT64_C(1000000)
#define MEAN_BURST_NS (3756 * US) /* of the log-uniform distribution */
#define LOAD_PERCENT 58

enum {
    BYSTANDERS = 70,
    SIBLINGS = 4,
    WORKERS = 8,
    SPANS_EACH_MS = 2,
};

struct span {
    int64_t begin_ns, end_ns;
    int32_t tid;
    bool begins_burst;
    int cpu;
};

/* Each is written by one thread at a time, in memory that all share. */
struct worker {
    const char *name;
    int rt_priority;
    uint32_t random;
    size_t count;
    struct span *spans;
};

static const struct worker cast[] = {
    {"sibling-0", 0, 0, 0, NULL},   {"sibling-1", 0, 0, 0, NULL}, {"sibling-2", 0, 0, 0, NULL},
    {"sibling-rt", 30, 0, 0, NULL}, {"single-0", 0, 0, 0, NULL},  {"single-1", 0, 0, 0, NULL},
    {"rt-low", 20, 0, 0, NULL},     {"rt-high", 50, 0, 0, NULL},  {"brief", 0, 0, 0, NULL},
};

static struct worker *workers;
static size_t most_spans;
static int64_t begin_ns, end_ns;
static int64_t jump_ns, counting_jump_ns; /* more than a spin, or a count, takes undisturbed */
static int pinned_cpu = -1;
static bool is_smp;

static int64_t now_ns(void)
{
#ifdef SYS_clock_gettime32
    /* musl would first try the 64-bit call, which old kernels refuse. */
    struct {
        int32_t tv_sec, tv_nsec;
    } time;
    syscall(SYS_clock_gettime32, CLOCK_MONOTONIC, &time);
#else
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
#endif
    return (int64_t)time.tv_sec * 1000 * MS + time.tv_nsec;
}

static struct timespec timespec_of(int64_t time_ns)
{
    return (struct timespec){.tv_sec = time_ns / (1000 * MS), .tv_nsec = time_ns % (1000 * MS)};
}

static void sleep_until(int64_t time_ns)
{
    struct timespec time = timespec_of(time_ns);
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL);
}

static long switch_count(void)
{
    long usage[18]; /* the kernel's struct rusage, which ends with the two counts */
    syscall(SYS_getrusage, RUSAGE_THREAD, usage);
    return usage[16] + usage[17];
}

static uint32_t draw(struct worker *worker, uint32_t limit)
{
    worker->random ^= worker->random << 13;
    worker->random ^= worker->random >> 17;
    worker->random ^= worker->random << 5;
    return (uint32_t)((uint64_t)worker->random * limit >> 32);
}

/* Log-uniform: each of 532 steps is 1% longer than the last. */
static int64_t draw_burst_ns(struct worker *worker)
{
    uint32_t burst_ns = 100 * US;
    for (uint32_t steps = draw(worker, 533); steps > 0; steps--)
        burst_ns += burst_ns / 100;
    return burst_ns;
}

/* Emulators run plain instructions far faster than system calls, so the clock is read sparingly. */
static int64_t spin_and_read(void)
{
    for (int i = 0; i < 200; i++)
        __asm__ volatile("");
    return now_ns();
}

/* Returns the count of switches up to `*time_ns`, which moves on if the clock jumps meanwhile. */
static long switches_until(int64_t *time_ns)
{
    for (;;) {
        long count = switch_count();
        int64_t after_ns = now_ns();
        if (after_ns - *time_ns < counting_jump_ns)
            return count;
        *time_ns = after_ns;
    }
}

static struct span span_from(int64_t time_ns, int32_t tid, bool begins_burst)
{
    return (struct span){time_ns, time_ns, tid, begins_burst, is_smp ? sched_getcpu() : 0};
}

static void log_span(struct worker *worker, struct span span)
{
    if (worker->count < most_spans)
        worker->spans[worker->count++] = span;
}

/* Runs on until it has had `length_ns`. `switches` is the count when `span` began. */
static void burst(struct worker *worker, struct span span, long switches, int64_t length_ns)
{
    while (span.end_ns - span.begin_ns < length_ns) {
        int64_t time_ns = spin_and_read();
        long count = time_ns - span.end_ns > jump_ns ? switches_until(&time_ns) : switches;
        if (count != switches) {
            log_span(worker, span);
            length_ns -= span.end_ns - span.begin_ns;
            span = span_from(time_ns, span.tid, false);
            switches = count;
        }
        span.end_ns = time_ns;
    }
    log_span(worker, span);
}

static void pin(int cpu)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
}

static void *work(void *context)
{
    const uint32_t mean_sleep_ns = MEAN_BURST_NS * (WORKERS * 100 - LOAD_PERCENT) / LOAD_PERCENT;
    struct worker *worker = context;
    int32_t tid = (int32_t)syscall(SYS_gettid);
    prctl(PR_SET_NAME, worker->name);
    /* Page faults would otherwise fall between a span and the sleep that follows it. */
    memset(worker->spans, 0, most_spans * sizeof *worker->spans);
    if (worker->rt_priority) {
        struct sched_param param = {.sched_priority = worker->rt_priority};
        pin(pinned_cpu < 0 ? 0 : pinned_cpu);
        syscall(SYS_sched_setscheduler, 0, SCHED_FIFO, &param);
    }
    sleep_until(begin_ns + draw(worker, mean_sleep_ns));
    for (int64_t woke_ns; (woke_ns = now_ns()) < end_ns;) {
        /* Drawing is part of the burst, so that little time passes unlogged around a sleep. */
        long switches = switches_until(&woke_ns);
        struct timespec sleep = timespec_of(200 * US + draw(worker, 2 * mean_sleep_ns));
        burst(worker, span_from(woke_ns, tid, true), switches, draw_burst_ns(worker));
        nanosleep(&sleep, NULL);
    }
    return NULL;
}

static void *live_briefly(void *context)
{
    struct worker *worker = context;
    prctl(PR_SET_NAME, worker->name);
    int32_t tid = (int32_t)syscall(SYS_gettid);
    int64_t from_ns = now_ns();
    long switches = switches_until(&from_ns);
    burst(worker, span_from(from_ns, tid, true), switches, 2 * MS + draw(worker, 6 * MS));
    return NULL;
}

static void *spawn_brief_lives(void *context)
{
    struct worker *worker = context;
    prctl(PR_SET_NAME, "spawner");
    sleep_until(begin_ns);
    for (bool as_thread = true; now_ns() < end_ns; as_thread = !as_thread) {
        pthread_t thread;
        if (as_thread) {
            if (pthread_create(&thread, NULL, live_briefly, worker) == 0)
                pthread_join(thread, NULL);
        } else if (fork() == 0) {
            live_briefly(worker);
            _exit(0);
        } else {
            wait(NULL);
        }
        sleep_until(now_ns() + 10 * MS + draw(worker, 40 * MS));
    }
    return NULL;
}

static void *work_with_siblings(void *first)
{
    pthread_t threads[SIBLINGS];
    for (int i = 1; i < SIBLINGS; i++)
        if (pthread_create(&threads[i], NULL, work, (struct worker *)first + i) != 0)
            exit(1);
    work(first);
    for (int i = 1; i < SIBLINGS; i++)
        pthread_join(threads[i], NULL);
    return NULL;
}

static void *stand_by(void *unused)
{
    prctl(PR_SET_NAME, "bystander");
    pause();
    return unused;
}

static pid_t spawn(void *(*body)(void *), void *context)
{
    pid_t pid = fork();
    if (pid < 0) {
        perror("fork");
        exit(1);
    }
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        body(context);
        _exit(0);
    }
    return pid;
}

static void *shared(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        perror("mmap");
        exit(1);
    }
    return memory;
}

static int64_t count_and_read(void)
{
    switch_count();
    return now_ns();
}

static int64_t jump_of(int64_t (*step)(void))
{
    int64_t shortest_ns = MS;
    for (int i = 0; i < 100; i++) {
        int64_t before_ns = now_ns();
        int64_t step_ns = step() - before_ns;
        shortest_ns = step_ns < shortest_ns ? step_ns : shortest_ns;
    }
    return 2 * shortest_ns + 500;
}

static void prepare(uint32_t seed)
{
    is_smp = sysconf(_SC_NPROCESSORS_ONLN) > 1;
    jump_ns = jump_of(spin_and_read);
    counting_jump_ns = jump_of(count_and_read);
    workers = memcpy(shared(sizeof cast), cast, sizeof cast);
    for (uint32_t i = 0; i <= WORKERS; i++) {
        workers[i].random = (seed * (WORKERS + 1) + i + 1) * 0x9e3779b1U | 1;
        workers[i].spans = shared(most_spans * sizeof(struct span));
    }
}

static bool write_log(const char *path)
{
    FILE *log = fopen(path, "w");
    if (!log)
        return false;
    fprintf(log, "window %lld %lld\n", (long long)begin_ns, (long long)end_ns);
    for (const struct worker *worker = workers; worker <= workers + WORKERS; worker++) {
        /* Times count on from the last, which keeps a log small. */
        int64_t last_ns = begin_ns;
        int32_t tid = 0;
        int cpu = 0;
        for (const struct span *span = worker->spans; span < worker->spans + worker->count;
             span++) {
            if (span->tid != tid)
                fprintf(log, "thread %d %s %lld\n", tid = span->tid, worker->name,
                        (long long)last_ns);
            if (span->cpu != cpu || span == worker->spans)
                fprintf(log, "cpu %d\n", cpu = span->cpu);
            fprintf(log, "%c %lld %lld\n", span->begins_burst ? 'b' : 'c',
                    (long long)(span->begin_ns - last_ns),
                    (long long)(span->end_ns - span->begin_ns));
            last_ns = span->end_ns;
        }
        if (worker->count == most_spans)
            fprintf(log, "full\n");
    }
    return fclose(log) == 0;
}

int main(int argc, char **argv)
{
    bool brief = false;
    int64_t settling_ms = 300;
    const char *ready = NULL;
    for (int i = 4; i < argc; i++) {
        if (strcmp(argv[i], "--brief") == 0)
            brief = true;
        else if (strcmp(argv[i], "--cpu") == 0 && i + 1 < argc)
            pin(pinned_cpu = (int)strtol(argv[++i], NULL, 10));
        else if (strcmp(argv[i], "--settle") == 0 && i + 1 < argc)
            settling_ms = strtol(argv[++i], NULL, 10);
        else if (strcmp(argv[i], "--ready") == 0 && i + 1 < argc)
            ready = argv[++i];
        else
            argc = 0;
    }
    if (argc < 4) {
        fputs("usage: workload SEED MILLISECONDS LOG [--cpu N] [--brief] [--ready FILE] [--settle "
              "MS]\n",
              stderr);
        return 2;
    }
    int64_t length_ms = strtol(argv[2], NULL, 10);
    most_spans = (size_t)length_ms * SPANS_EACH_MS + 1000;

    pid_t bystanders[BYSTANDERS];
    for (int i = 0; i < BYSTANDERS; i++)
        bystanders[i] = spawn(stand_by, NULL);
    prepare((uint32_t)strtoul(argv[1], NULL, 10));
    begin_ns = now_ns() + settling_ms * MS;
    end_ns = begin_ns + length_ms * MS;
    int running = 0;
    for (int i = SIBLINGS - 1; i < WORKERS + brief; i++, running++) {
        if (i < SIBLINGS)
            spawn(work_with_siblings, workers);
        else
            spawn(i < WORKERS ? work : spawn_brief_lives, &workers[i]);
    }
    FILE *sign = ready ? fopen(ready, "w") : NULL;
    if (sign)
        fclose(sign);
    for (; running > 0; running--)
        wait(NULL);
    for (int i = 0; i < BYSTANDERS; i++)
        kill(bystanders[i], SIGKILL);
    while (wait(NULL) > 0)
        continue;
    if (write_log(argv[3]))
        return 0;
    perror(argv[3]);
    return 1;
}
