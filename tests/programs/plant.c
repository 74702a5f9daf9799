/* Plants stalls whose causes are known, one after another, and prints a line for each:
 *
 *   plant SEED LEAST_MS MOST_MS KIND...     ->     KIND VICTIM CULPRIT BEGIN_NS END_NS
 *
 * Each victim is a new periodic thread, and one of its cycles goes wrong. The threads that harm it
 * start on timers of their own, so nothing but the harm connects them. Lengths, priorities, periods
 * and the innocent threads around it all come from the seed. Everything is on one CPU, but for
 * `far-holder`. The kinds are at the end of the file; some need kernel/slow_driver.c, and those
 * that change the kernel's limits are for a guest. */
#include "stint.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define US INT64_C(1000)
#define MS (1000 * US)
#define CYCLES_BEFORE 12
#define CYCLES_AFTER 7
#define PAGE 4096
#define FILE_BYTES (64 << 20)

enum driver_request {
    DRIVER_WAIT = 0x5701,
    DRIVER_SLEEP,
    DRIVER_THREADED_IRQ,
    DRIVER_HARD_IRQ,
};

struct actor {
    char name[16];
    int priority; /* FIFO, or 0 */
    void (*act)(void);
    int64_t at_ns; /* from the cycle that goes wrong */
    pthread_t thread;
};

static struct scene {
    int number, priority;
    int64_t period_ns, length_ns;
    int64_t due_ns; /* of the cycle that goes wrong */
    int64_t begin_ns, end_ns;
    void (*each_cycle)(void), (*bad_cycle)(void);
    int64_t deadline_ns;
    const char *culprit;
    pthread_mutex_t first, second;
    pthread_rwlock_t table;
    struct actor actors[8];
    int actor_count;
    int fd;
    char *memory;
    volatile bool overdrawing, over;
} scene;

static uint32_t seed;
static int home_cpu;

static int random_in(int least, int most)
{
    seed = seed * 1664525 + 1013904223;
    return least + (int)((seed >> 8) % (uint32_t)(most - least + 1));
}

static void check(bool good, const char *what)
{
    if (good)
        return;
    perror(what);
    exit(1);
}

static int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 * MS + now.tv_nsec;
}

static struct timespec timespec_of(int64_t time_ns)
{
    return (struct timespec){(time_t)(time_ns / (1000 * MS)), (long)(time_ns % (1000 * MS))};
}

static void sleep_until(int64_t time_ns)
{
    struct timespec until = timespec_of(time_ns);
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) != 0) {
    }
}

static __attribute__((noinline)) void spin_until(int64_t time_ns)
{
    while (now_ns() < time_ns)
        for (volatile int i = 0; i < 500; i++) {
        }
}

static int64_t harm_ends_ns(void)
{
    return scene.due_ns + scene.length_ns;
}

static void pin(int cpu)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    check(sched_setaffinity(0, sizeof one, &one) == 0, "sched_setaffinity");
}

static void become(const char *name, int priority)
{
    const struct sched_param parameters = {.sched_priority = priority};
    prctl(PR_SET_NAME, name);
    check(syscall(SYS_sched_setscheduler, 0, priority ? SCHED_FIFO : SCHED_OTHER, &parameters) == 0,
          "sched_setscheduler");
}

static void write_file(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY);
    check(fd >= 0 && write(fd, text, strlen(text)) > 0, path);
    close(fd);
}

static void *play(void *self)
{
    const struct actor *actor = self;
    become(actor->name, actor->priority);
    sleep_until(scene.due_ns + actor->at_ns);
    actor->act();
    /* It outlives its act, as real threads do. */
    sleep_until(harm_ends_ns() + 2 * scene.period_ns);
    return NULL;
}

static const char *cast(const char *role, int priority, int64_t at_ns, void (*act)(void))
{
    struct actor *actor = &scene.actors[scene.actor_count++];
    *actor = (struct actor){.priority = priority, .act = act, .at_ns = at_ns};
    snprintf(actor->name, sizeof actor->name, "%s%d", role, scene.number);
    return actor->name;
}

/* Acts. */

static void nothing(void)
{
}

static void be_victim(void)
{
    int64_t due_ns = scene.due_ns - CYCLES_BEFORE * scene.period_ns;
    for (int after = 0; after < CYCLES_AFTER; due_ns += scene.period_ns) {
        after += scene.end_ns && due_ns > scene.end_ns;
        sleep_until(due_ns);
        if (scene.deadline_ns)
            stint_begin_deadline("frame", (uint64_t)scene.deadline_ns);
        if (due_ns == scene.due_ns)
            scene.bad_cycle();
        scene.each_cycle();
        spin_until(now_ns() + scene.period_ns / 16);
        if (scene.deadline_ns)
            stint_end();
        if (due_ns >= scene.due_ns && !scene.end_ns && !scene.overdrawing)
            scene.end_ns = now_ns() - scene.period_ns / 16;
    }
    scene.over = true;
}

static void make_noise(void)
{
    for (int64_t turn = 1; !scene.over; turn++) {
        spin_until(now_ns() + 50 * US + turn * 37 % 150 * US);
        sleep_until(now_ns() + 2 * MS + turn * turn * 7 % 11 * MS);
    }
}

static void hog(void)
{
    spin_until(harm_ends_ns());
}

static void hog_from_another_process(void)
{
    static char name[16];
    snprintf(name, sizeof name, "stranger%d", scene.number);
    if (fork() == 0) {
        become(name, scene.priority + 5);
        sleep_until(scene.due_ns - MS);
        hog();
        sleep_until(harm_ends_ns() + scene.period_ns);
        _exit(0);
    }
    wait(NULL);
}

static void take_first(void)
{
    pthread_mutex_lock(&scene.first);
    pthread_mutex_unlock(&scene.first);
}

static void read_table(void)
{
    pthread_rwlock_rdlock(&scene.table);
    pthread_rwlock_unlock(&scene.table);
}

static void hold(pthread_mutex_t *mutex, void (*meanwhile)(int64_t), int64_t until_ns)
{
    pthread_mutex_lock(mutex);
    meanwhile(until_ns);
    pthread_mutex_unlock(mutex);
}

static void hold_working(void)
{
    hold(&scene.first, spin_until, harm_ends_ns());
}

static void hold_on_another_cpu(void)
{
    pin((home_cpu + 1) % (int)sysconf(_SC_NPROCESSORS_ONLN));
    sleep_until(scene.due_ns - 2 * MS);
    hold_working();
}

static void hold_asleep(void)
{
    hold(&scene.first, sleep_until, harm_ends_ns());
}

static void hold_briefly(void)
{
    hold(&scene.first, spin_until, scene.due_ns);
}

static void hold_second_briefly(void)
{
    hold(&scene.second, spin_until, scene.due_ns);
}

static void hold_first_and_take_second(void)
{
    pthread_mutex_lock(&scene.first);
    pthread_mutex_lock(&scene.second);
    pthread_mutex_unlock(&scene.second);
    pthread_mutex_unlock(&scene.first);
}

static void write_table(void)
{
    pthread_rwlock_wrlock(&scene.table);
    hog();
    pthread_rwlock_unlock(&scene.table);
}

static void hold_first_then_want_second(void)
{
    pthread_mutex_lock(&scene.first);
    sleep_until(scene.due_ns + MS);
    hold(&scene.second, spin_until, 0);
    pthread_mutex_unlock(&scene.first);
}

/* It gives up in the end, so that the next scene can be played. */
static void hold_second_then_want_first(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    struct timespec until = timespec_of(now.tv_sec * 1000 * MS + now.tv_nsec + scene.length_ns);
    pthread_mutex_lock(&scene.second);
    if (pthread_mutex_timedlock(&scene.first, &until) == 0)
        pthread_mutex_unlock(&scene.first);
    pthread_mutex_unlock(&scene.second);
}

static void touch_new_memory(void)
{
    enum {
        BYTES = 4 << 20
    };
    while (now_ns() < harm_ends_ns()) {
        char *memory = mmap(NULL, BYTES, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        madvise(memory, BYTES, MADV_NOHUGEPAGE);
        for (size_t at = 0; at < BYTES && (at % (16 * PAGE) || now_ns() < harm_ends_ns());
             at += PAGE)
            memory[at] = 1;
        munmap(memory, BYTES);
    }
}

static void read_from_disk(void)
{
    enum {
        BYTES = 8 << 20
    };
    for (off_t at = 0; now_ns() < harm_ends_ns(); at = (at + BYTES) % FILE_BYTES)
        check(pread(scene.fd, scene.memory, BYTES, at) == BYTES, "pread");
}

static void touch_file(void)
{
    for (size_t at = 0; at < FILE_BYTES && now_ns() < harm_ends_ns(); at += PAGE)
        (void)((volatile char *)scene.memory)[at];
}

static void ask_driver(enum driver_request request)
{
    int fd = open("/proc/slow_driver", O_RDONLY);
    check(ioctl(fd, (int)request, (long)((harm_ends_ns() - now_ns()) / US)) == 0, "slow_driver");
    close(fd);
}

static void wait_in_driver(void)
{
    ask_driver(DRIVER_WAIT);
}

static void sleep_in_driver(void)
{
    ask_driver(DRIVER_SLEEP);
}

static void raise_threaded_irq(void)
{
    ask_driver(DRIVER_THREADED_IRQ);
}

static void raise_hard_irq(void)
{
    ask_driver(DRIVER_HARD_IRQ);
}

/* Scenes. The victim's priority is from 30 to 45, below an interrupt thread's 50. */

static int below(void)
{
    return random_in(0, 3) ? random_in(2, 12) : 0;
}

static int between(void)
{
    return random_in(16, 28);
}

static void plant_hog(void)
{
    scene.culprit = cast("hog", random_in(55, 80), -MS, hog);
}

static void plant_stranger(void)
{
    static char name[16];
    snprintf(name, sizeof name, "stranger%d", scene.number);
    cast("parent", 1, -8 * scene.period_ns, hog_from_another_process);
    scene.culprit = name;
}

static void plant_holder(int priority, void (*act)(void))
{
    scene.each_cycle = take_first;
    scene.culprit = cast("holder", priority, -2 * MS, act);
}

static void plant_busy_holder(void)
{
    plant_holder(random_in(16, 28), hold_working);
}

static void plant_sleeping_holder(void)
{
    plant_holder(random_in(16, 60), hold_asleep);
}

static void plant_far_holder(void)
{
    plant_holder(random_in(16, 60), hold_on_another_cpu);
    scene.actors[scene.actor_count - 1].at_ns = -8 * scene.period_ns;
}

static void plant_writer(void)
{
    scene.each_cycle = read_table;
    scene.culprit = cast("writer", between(), -2 * MS, write_table);
}

static void plant_inversion(void)
{
    plant_holder(random_in(2, 12), hold_briefly);
    scene.culprit = cast("middle", between(), -MS, hog);
}

static void plant_long_inversion(void)
{
    scene.each_cycle = take_first;
    cast("holder", random_in(2, 6), -3 * MS, hold_second_briefly);
    cast("link", random_in(8, 12), -2 * MS, hold_first_and_take_second);
    scene.culprit = cast("middle", between(), -MS, hog);
}

static void plant_deadlock(void)
{
    scene.bad_cycle = hold_second_then_want_first;
    scene.culprit = cast("partner", between(), -2 * MS, hold_first_then_want_second);
}

static void plant_overrun(void)
{
    scene.length_ns += scene.period_ns;
    scene.bad_cycle = hog;
}

static void plant_missed_deadline(void)
{
    scene.deadline_ns = scene.length_ns / 2;
    plant_inversion();
}

static void plant_faults(void)
{
    scene.length_ns = 2 * scene.length_ns + 2 * scene.period_ns;
    scene.bad_cycle = touch_new_memory;
}

static int open_uncached_file(int flags)
{
    static char block[1 << 20] = "not a hole";
    static bool written;
    int fd = open("plant.data", O_RDWR | O_CREAT, 0600);
    for (int i = 0; !written && i < FILE_BYTES / (int)sizeof block; i++)
        check(write(fd, block, sizeof block) == sizeof block, "plant.data");
    written = true;
    check(fsync(fd) == 0 && posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED) == 0, "plant.data");
    close(fd);
    return open("plant.data", O_RDONLY | flags);
}

static void plant_disk(void)
{
    scene.length_ns += scene.period_ns;
    scene.fd = open_uncached_file(O_DIRECT);
    scene.memory = mmap(NULL, 8 << 20, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    scene.bad_cycle = read_from_disk;
}

static void plant_paging(void)
{
    scene.length_ns += scene.period_ns;
    scene.fd = open_uncached_file(0);
    scene.memory = mmap(NULL, FILE_BYTES, PROT_READ, MAP_PRIVATE, scene.fd, 0);
    madvise(scene.memory, FILE_BYTES, MADV_RANDOM);
    scene.bad_cycle = touch_file;
}

static void plant_driver_wait(void)
{
    scene.bad_cycle = wait_in_driver;
}

static void plant_driver_sleep(void)
{
    scene.bad_cycle = sleep_in_driver;
}

static void plant_threaded_irq(void)
{
    cast("device", 20, -2 * MS, raise_threaded_irq);
    scene.culprit = "irq/*";
}

static void plant_hard_irq(void)
{
    cast("device", 20, -2 * MS, raise_hard_irq);
    scene.culprit = "*";
}

/* Thousands of timers that expire at once make one long interrupt, on any kernel. */
static void plant_timer_storm(void)
{
    enum {
        TIMERS_MOST = 19000
    };
    static int timers[TIMERS_MOST];
    static int count;
    const struct rlimit files = {TIMERS_MOST + 100, TIMERS_MOST + 100};
    check(setrlimit(RLIMIT_NOFILE, &files) == 0, "setrlimit");
    while (count < TIMERS_MOST)
        timers[count++] = timerfd_create(CLOCK_MONOTONIC, 0);
    scene.due_ns = now_ns() + 500 * MS;
    const struct itimerspec at = {.it_value = timespec_of(scene.due_ns + 100 * US)};
    for (int i = 0; i < count; i++)
        check(timerfd_settime(timers[i], TFD_TIMER_ABSTIME, &at, NULL) == 0, "timerfd");
    scene.culprit = "*timer*";
}

/* Spins until a limit takes the CPU away, and notes when that was. */
static void overdraw(void)
{
    int64_t last_ns = now_ns();
    for (int64_t next_ns; (next_ns = now_ns()) < last_ns + 15 * MS;)
        last_ns = next_ns;
    scene.begin_ns = last_ns;
    scene.overdrawing = false;
}

/* A less urgent real-time thread uses up the share of them all. */
static void plant_rt_limit(void)
{
    scene.overdrawing = true;
    scene.culprit = cast("greedy", random_in(2, 12), 0, overdraw);
}

static void plant_quota(void)
{
    char text[32];
    /* Well under the gap that overdraw() waits for, so that the limit costs more than the work. */
    snprintf(text, sizeof text, "%d 100000", random_in(10000, 12000));
    mkdir("/sys/fs/cgroup/limited", 0755);
    write_file("/sys/fs/cgroup/limited/cpu.max", text);
    write_file("/sys/fs/cgroup/limited/cgroup.procs", "0");
    scene.priority = 0;
    scene.bad_cycle = overdraw;
}

static const struct {
    const char *name;
    void (*plant)(void);
} kinds[] = {
    {"healthy", nothing},
    {"hog", plant_hog},
    {"stranger", plant_stranger},
    {"busy-holder", plant_busy_holder},
    {"sleeping-holder", plant_sleeping_holder},
    {"far-holder", plant_far_holder},
    {"writer", plant_writer},
    {"inversion", plant_inversion},
    {"long-inversion", plant_long_inversion},
    {"missed-deadline", plant_missed_deadline},
    {"deadlock", plant_deadlock},
    {"overrun", plant_overrun},
    {"faults", plant_faults},
    {"paging", plant_paging},
    {"disk", plant_disk},
    {"driver-wait", plant_driver_wait},
    {"driver-sleep", plant_driver_sleep},
    {"threaded-irq", plant_threaded_irq},
    {"hard-irq", plant_hard_irq},
    {"timer-storm", plant_timer_storm},
    {"rt-limit", plant_rt_limit},
    {"quota", plant_quota},
};

static void run_scene(int number, const char *kind, int least_ms, int most_ms)
{
    size_t at = 0;
    while (at < sizeof kinds / sizeof *kinds && strcmp(kinds[at].name, kind) != 0)
        at++;
    check(at < sizeof kinds / sizeof *kinds, kind);
    scene = (struct scene){.number = number,
                           .each_cycle = nothing,
                           .bad_cycle = nothing,
                           .first = PTHREAD_MUTEX_INITIALIZER,
                           .second = PTHREAD_MUTEX_INITIALIZER,
                           .table = PTHREAD_RWLOCK_INITIALIZER};
    scene.priority = random_in(30, 45);
    scene.length_ns = random_in(least_ms * 1000, most_ms * 1000) * US;
    scene.period_ns = random_in(5, 3 * least_ms) * MS;
    kinds[at].plant();
    if (!scene.due_ns)
        scene.due_ns = now_ns() + 20 * MS + CYCLES_BEFORE * scene.period_ns;
    int64_t start_ns = -(CYCLES_BEFORE + 1) * scene.period_ns;
    const char *victim = cast("victim", scene.priority, start_ns, be_victim);
    for (int noises = random_in(0, 2); noises > 0; noises--)
        cast(noises == 1 ? "noise" : "chatter", random_in(0, 1) ? random_in(81, 90) : below(),
             start_ns + noises * MS, make_noise);
    for (int i = 0; i < scene.actor_count; i++)
        check(pthread_create(&scene.actors[i].thread, NULL, play, &scene.actors[i]) == 0, "thread");
    for (int i = 0; i < scene.actor_count; i++)
        pthread_join(scene.actors[i].thread, NULL);
    if (scene.bad_cycle == touch_file)
        munmap(scene.memory, FILE_BYTES);
    printf("%s %s %s %lld %lld\n", kind, victim, scene.culprit ? scene.culprit : victim,
           (long long)(scene.begin_ns ? scene.begin_ns : scene.due_ns), (long long)scene.end_ns);
    fflush(stdout);
}

int main(int argc, char **argv)
{
    check(argc > 4, "usage: plant SEED LEAST_MS MOST_MS KIND...");
    alarm(120); /* so that no real-time thread spins for ever */
    seed = (uint32_t)strtoul(argv[1], NULL, 10);
    home_cpu = sched_getcpu();
    pin(home_cpu);
    become("plant", 1);
    for (int i = 4; i < argc; i++)
        run_scene(i - 3, argv[i], (int)strtol(argv[2], NULL, 10), (int)strtol(argv[3], NULL, 10));
    return 0;
}
