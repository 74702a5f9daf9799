/* appliance SCENE: the firmware of a small device, with one fault or none. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "unseen.h"

/* glibc 2.5 has no timerfd, and the headers of its time have no numbers for it. */
#ifdef __NR_timerfd_settime32 /* musl's name for the call that takes times as longs */
#define __NR_timerfd_settime __NR_timerfd_settime32
#elif !defined __NR_timerfd_create
#if defined __arm__
#define __NR_timerfd_create (__NR_SYSCALL_BASE + 350)
#define __NR_timerfd_settime (__NR_SYSCALL_BASE + 353)
#elif defined __powerpc__
#define __NR_timerfd_create 306
#define __NR_timerfd_settime 311
#elif defined __mips__
#define __NR_timerfd_create 4321
#define __NR_timerfd_settime 4323
#elif defined __i386__
#define __NR_timerfd_create 322
#define __NR_timerfd_settime 325
#elif defined __x86_64__
#define __NR_timerfd_create 283
#define __NR_timerfd_settime 286
#endif
#endif

static const char *scene;
static int faults; /* of the one thread that causes them */
static int link_fds[2];
static pthread_mutex_t outer = PTHREAD_MUTEX_INITIALIZER, inner = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t table = PTHREAD_RWLOCK_INITIALIZER;

static int is(const char *name)
{
    return strcmp(scene, name) == 0;
}

static void check(int ok, const char *what)
{
    if (!ok) {
        perror(what);
        _exit(1);
    }
}

static struct timespec timespec_of(int64_t ns)
{
    struct timespec time = {ns / (1000 * MS), ns % (1000 * MS)};
    return time;
}

static void sleep_ms(int length_ms)
{
    struct timespec left = timespec_of(length_ms * MS);
    while (nanosleep(&left, &left) && errno == EINTR) {
    }
}

static int between(unsigned *seed, int low, int high)
{
    return low + rand_r(seed) % (high - low + 1);
}

/* Priority 0 is an ordinary thread. */
static void become(const char *name, int priority)
{
    struct sched_param param = {.sched_priority = priority};
    name_thread(name);
    errno = pthread_setschedparam(pthread_self(), priority ? SCHED_FIFO : SCHED_OTHER, &param);
    if (errno)
        perror("pthread_setschedparam");
}

static void start_thread(void *(*body)(void *), void *argument)
{
    pthread_t thread;
    errno = pthread_create(&thread, NULL, body, argument);
    check(!errno, "pthread_create");
}

static pid_t start_child(void (*body)(void))
{
    pid_t child = fork();
    check(child >= 0, "fork");
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        body();
        _exit(0);
    }
    return child;
}

static void open_link(int type)
{
    check(socketpair(AF_UNIX, type, 0, link_fds) == 0, "socketpair");
}

static void put(int fd, int64_t value)
{
    check(write(fd, &value, sizeof value) == sizeof value, "write");
}

static int64_t get(int fd)
{
    int64_t value;
    check(read(fd, &value, sizeof value) == sizeof value, "read");
    return value;
}

/* Ways to run a job periodically */

static void on_clock(int period_ms, void (*job)(void))
{
    for (int64_t due_ns = now_ns(); running(); due_ns = next_period(due_ns, period_ms)) {
        struct timespec due = timespec_of(due_ns);
        while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL) == EINTR) {
        }
        job();
    }
}

static void on_poll(int period_ms, void (*job)(void))
{
    int idle[2];
    check(pipe(idle) == 0, "pipe");
    struct pollfd input = {.fd = idle[0], .events = POLLIN};
    for (int64_t due_ns = now_ns(); running(); due_ns = next_period(due_ns, period_ms)) {
        for (int64_t left_ns; (left_ns = due_ns - now_ns()) > 0;)
            poll(&input, 1, (int)((left_ns + MS - 1) / MS));
        job();
    }
}

static int open_timer(int64_t first_ns, int period_ms)
{
    struct timespec period = timespec_of(period_ms * MS), first = timespec_of(first_ns);
    const long plan[] = {(long)period.tv_sec, period.tv_nsec, (long)first.tv_sec, first.tv_nsec};
    int fd = (int)syscall(__NR_timerfd_create, CLOCK_MONOTONIC, 0);
    check(fd >= 0 && syscall(__NR_timerfd_settime, fd, TIMER_ABSTIME, &plan, NULL) == 0, "timerfd");
    return fd;
}

static void on_timerfd(int period_ms, void (*job)(void))
{
    int64_t tick_ns = now_ns(), due_ns = tick_ns;
    int timer = open_timer(tick_ns, period_ms);
    while (running()) {
        tick_ns += get(timer) * period_ms * MS;
        job();
        finish_job(due_ns);
        /* A tick that expired during this job is part of its lateness. */
        due_ns = now_ns() > tick_ns ? now_ns() : tick_ns;
    }
}

static void on_signal(int period_ms, void (*job)(void))
{
    sigset_t alarm; /* main() has blocked it */
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    timer_t timer;
    int64_t due_ns = now_ns();
    struct itimerspec plan = {timespec_of(period_ms * MS), timespec_of(due_ns)};
    check(timer_create(CLOCK_MONOTONIC, NULL, &timer) == 0, "timer_create");
    check(timer_settime(timer, TIMER_ABSTIME, &plan, NULL) == 0, "timer_settime");
    for (; running(); due_ns = next_period(due_ns, period_ms)) {
        do
            sigwaitinfo(&alarm, NULL);
        while (now_ns() < due_ns);
        job();
    }
}

static void small_job(void)
{
    spin_us(700);
}

/* A bounded queue */

enum {
    QUEUE_SIZE = 3
};

struct queue {
    pthread_mutex_t mutex;
    pthread_cond_t filled, drained;
    int64_t items[QUEUE_SIZE];
    int first, count;
};

#define EMPTY_QUEUE                                                                              \
    {                                                                                            \
        PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER, {0}, 0, 0 \
    }
static struct queue requests = EMPTY_QUEUE, replies = EMPTY_QUEUE;

static void push(struct queue *queue, int64_t item)
{
    pthread_mutex_lock(&queue->mutex);
    while (queue->count == QUEUE_SIZE)
        pthread_cond_wait(&queue->drained, &queue->mutex);
    queue->items[(queue->first + queue->count++) % QUEUE_SIZE] = item;
    pthread_mutex_unlock(&queue->mutex);
    pthread_cond_signal(&queue->filled);
}

static int64_t pop(struct queue *queue)
{
    pthread_mutex_lock(&queue->mutex);
    while (queue->count == 0)
        pthread_cond_wait(&queue->filled, &queue->mutex);
    int64_t item = queue->items[queue->first];
    queue->first = (queue->first + 1) % QUEUE_SIZE;
    queue->count--;
    pthread_mutex_unlock(&queue->mutex);
    pthread_cond_signal(&queue->drained);
    return item;
}

/* Event loops that serve requests at random */

static void *send_requests(void *unused)
{
    become("remote", 0);
    for (unsigned seed = 7;;) {
        sleep_ms(between(&seed, 3, 35));
        put(link_fds[1], now_ns());
    }
    return unused;
}

static NAMED void render_report(void)
{
    spin_us(130000);
}

static NAMED void settle_relay(void)
{
    sleep_ms(110);
}

/* Requests that queued behind a late one are part of its lateness. */
static void finish_request(int64_t sent_ns)
{
    static int64_t done_ns;
    finish_job(sent_ns > done_ns ? sent_ns : done_ns);
    done_ns = now_ns();
}

static void reactor(void)
{
    open_link(SOCK_STREAM);
    start_thread(send_requests, NULL);
    become("reactor", 0);
    int poller = epoll_create(2), fds[] = {open_timer(now_ns(), 25), link_fds[0]};
    for (int i = 0; i < 2; i++) {
        struct epoll_event event = {.events = EPOLLIN, .data.fd = fds[i]};
        check(epoll_ctl(poller, EPOLL_CTL_ADD, fds[i], &event) == 0, "epoll_ctl");
    }
    while (running()) {
        struct epoll_event event;
        if (epoll_wait(poller, &event, 1, -1) != 1)
            continue;
        int64_t value = get(event.data.fd);
        small_job();
        if (event.data.fd != link_fds[0])
            continue;
        if (is("report") && trouble_due(&faults))
            render_report();
        finish_request(value);
    }
}

static void relay(void)
{
    open_link(SOCK_DGRAM);
    start_thread(send_requests, NULL);
    become("commands", 0);
    while (running()) {
        fd_set inputs;
        struct timeval limit = {1, 0};
        FD_ZERO(&inputs);
        FD_SET(link_fds[0], &inputs);
        if (select(link_fds[0] + 1, &inputs, NULL, NULL, &limit) != 1)
            continue;
        int64_t sent_ns = get(link_fds[0]);
        small_job();
        if (trouble_due(&faults))
            settle_relay();
        finish_request(sent_ns);
    }
}

/* A pool of workers that share a store */

static void *serve_queries(void *name)
{
    become(name, 0);
    for (;;) {
        int64_t query = pop(&requests);
        pthread_mutex_lock(&inner);
        spin_us(300);
        pthread_mutex_unlock(&inner);
        spin_us(1500);
        push(&replies, query);
    }
    return NULL;
}

static NAMED void compact_store(void)
{
    spin_us(160000);
}

static void *vacuum(void *unused)
{
    become("vacuum", 0);
    for (;;) {
        sleep_ms(90);
        pthread_mutex_lock(&inner);
        if (is("vacuum") && trouble_due(&faults))
            compact_store();
        pthread_mutex_unlock(&inner);
    }
    return unused;
}

static void pool(void)
{
    start_thread(serve_queries, "query-0");
    start_thread(serve_queries, "query-1");
    start_thread(serve_queries, "query-2");
    start_thread(vacuum, NULL);
    become("frontend", 0);
    for (unsigned seed = 3; running();) {
        int lull = is("calm-pool") && between(&seed, 0, 14) == 0;
        sleep_ms(lull ? between(&seed, 80, 180) : between(&seed, 4, 28));
        push(&requests, now_ns());
        finish_job(pop(&replies));
    }
}

/* Threads that compete for the CPU */

static NAMED void hash_archive(void)
{
    spin_us(120000);
}

static void *archive(void *unused)
{
    become("archiver", 0);
    for (;;) {
        hash_archive();
        sleep_ms(200);
    }
    return unused;
}

static void calm_batch(void)
{
    start_thread(archive, NULL);
    become("servo", 30);
    on_timerfd(5, small_job);
}

static NAMED void scan_channels(void)
{
    spin_us(140000);
}

static void *radio(void *unused)
{
    become("radio", 20);
    for (;;) {
        sleep_ms(45);
        spin_us(300);
        if (trouble_due(&faults))
            scan_channels();
    }
    return unused;
}

static void radio_scan(void)
{
    start_thread(radio, NULL);
    become("display", 0);
    on_poll(20, small_job);
}

static NAMED void verify_image(void)
{
    spin_us(100000);
}

static void updater(void)
{
    become("updater", 25);
    while (running()) {
        sleep_ms(130);
        if (trouble_due(&faults))
            verify_image();
    }
}

static void same_priority(void)
{
    start_child(updater);
    become("mixer", 25);
    on_timerfd(8, small_job);
}

static NAMED void match_features(void)
{
    spin_us(150000);
}

static void *vision(void *unused)
{
    become("vision", 20);
    for (;;) {
        get(link_fds[0]);
        match_features();
    }
    return unused;
}

static void *telemetry(void *unused)
{
    become("telemetry", 10);
    for (;;) {
        sleep_ms(33);
        pthread_mutex_lock(&outer);
        if (trouble_due(&faults))
            put(link_fds[1], 1);
        spin_us(500);
        pthread_mutex_unlock(&outer);
    }
    return unused;
}

static void update_state(void)
{
    pthread_mutex_lock(&outer);
    small_job();
    pthread_mutex_unlock(&outer);
}

static void inversion(void)
{
    open_link(SOCK_DGRAM);
    start_thread(vision, NULL);
    start_thread(telemetry, NULL);
    become("steering", 30);
    on_clock(10, update_state);
}

/* Locks */

static NAMED void reload_routes(void)
{
    spin_us(135000);
}

static void *configure(void *unused)
{
    become("config", 0);
    for (;;) {
        sleep_ms(110);
        pthread_rwlock_wrlock(&table);
        if (trouble_due(&faults))
            reload_routes();
        pthread_rwlock_unlock(&table);
    }
    return unused;
}

static void look_up_route(void)
{
    pthread_rwlock_rdlock(&table);
    small_job();
    pthread_rwlock_unlock(&table);
}

static void writer_holds(void)
{
    start_thread(configure, NULL);
    become("forwarder", 0);
    on_timerfd(15, look_up_route);
}

static NAMED void upload_snapshot(void)
{
    sleep_ms(150);
}

static void *export_table(void *unused)
{
    become("exporter", 0);
    for (;;) {
        sleep_ms(70);
        pthread_rwlock_rdlock(&table);
        spin_us(300);
        if (trouble_due(&faults))
            upload_snapshot();
        pthread_rwlock_unlock(&table);
    }
    return unused;
}

static void store_sample(void)
{
    pthread_rwlock_wrlock(&table);
    small_job();
    pthread_rwlock_unlock(&table);
}

static void reader_holds(void)
{
    start_thread(export_table, NULL);
    become("sampler", 15);
    on_clock(25, store_sample);
}

static NAMED void erase_sector(void)
{
    sleep_ms(170);
}

static void *store(void *unused)
{
    become("storage", 0);
    for (;;) {
        sleep_ms(80);
        pthread_mutex_lock(&inner);
        if (trouble_due(&faults))
            erase_sector();
        pthread_mutex_unlock(&inner);
    }
    return unused;
}

static void *keep_history(void *unused)
{
    become("history", 0);
    for (unsigned seed = 11;;) {
        sleep_ms(between(&seed, 5, 20));
        pthread_mutex_lock(&outer);
        pthread_mutex_lock(&inner);
        spin_us(200);
        pthread_mutex_unlock(&inner);
        pthread_mutex_unlock(&outer);
    }
    return unused;
}

static void nested_locks(void)
{
    start_thread(store, NULL);
    start_thread(keep_history, NULL);
    become("thermostat", 0);
    on_signal(20, update_state);
}

static int ledger;

static void lock_ledger(short type)
{
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_len = 64};
    check(fcntl(ledger, F_SETLKW, &range) == 0, "fcntl");
}

static NAMED void audit_ledger(void)
{
    spin_us(165000);
}

static void auditor(void)
{
    become("auditor", 0);
    while (running()) {
        sleep_ms(95);
        lock_ledger(F_WRLCK);
        if (trouble_due(&faults))
            audit_ledger();
        lock_ledger(F_UNLCK);
    }
}

static void book_reading(void)
{
    lock_ledger(F_WRLCK);
    small_job();
    lock_ledger(F_UNLCK);
}

static void record_lock(void)
{
    char path[] = "/tmp/ledger-XXXXXX";
    ledger = mkstemp(path);
    check(ledger >= 0 && unlink(path) == 0, "mkstemp");
    start_child(auditor);
    become("meter", 0);
    on_poll(40, book_reading);
}

/* Waits for others */

static pthread_barrier_t frame_begins, frame_ends;

static NAMED void trace_reflections(void)
{
    spin_us(120000);
}

static void *draw_tiles(void *name)
{
    become(name, 0);
    for (;;) {
        pthread_barrier_wait(&frame_begins);
        spin_us(1000);
        if (strcmp(name, "tile-1") == 0 && trouble_due(&faults))
            trace_reflections();
        pthread_barrier_wait(&frame_ends);
    }
    return NULL;
}

static void compose_frame(void)
{
    pthread_barrier_wait(&frame_begins);
    pthread_barrier_wait(&frame_ends);
    small_job();
}

static void straggler(void)
{
    pthread_barrier_init(&frame_begins, NULL, 4);
    pthread_barrier_init(&frame_ends, NULL, 4);
    start_thread(draw_tiles, "tile-0");
    start_thread(draw_tiles, "tile-1");
    start_thread(draw_tiles, "tile-2");
    become("compositor", 0);
    on_clock(33, compose_frame);
}

static NAMED void finish_segment(void)
{
    spin_us(170000);
}

static void *mux(void *unused)
{
    become("muxer", 0);
    for (;;) {
        pop(&requests);
        spin_us(500);
        if (trouble_due(&faults))
            finish_segment();
    }
    return unused;
}

static void capture_frame(void)
{
    small_job();
    push(&requests, 0);
}

static void full_queue(void)
{
    start_thread(mux, NULL);
    become("capture", 20);
    on_timerfd(10, capture_frame);
}

static char packet[4096];

static NAMED void await_carrier(void)
{
    sleep_ms(180);
}

static void uplink(void)
{
    become("uplink", 0);
    close(link_fds[0]);
    while (read(link_fds[1], packet, sizeof packet) > 0)
        if (trouble_due(&faults))
            await_carrier();
}

static void stream_packet(void)
{
    small_job();
    check(write(link_fds[0], packet, sizeof packet) == sizeof packet, "write");
}

static void full_socket(void)
{
    int room = 2 * sizeof packet;
    open_link(SOCK_STREAM);
    check(setsockopt(link_fds[0], SOL_SOCKET, SO_SNDBUF, &room, sizeof room) == 0, "setsockopt");
    start_child(uplink);
    become("streamer", 0);
    on_clock(12, stream_packet);
}

static NAMED void generate_key(void)
{
    name_thread("keygen");
    spin_us(125000);
}

static void renew_keys(void)
{
    small_job();
    if (trouble_due(&faults))
        waitpid(start_child(generate_key), NULL, 0);
}

static void key_child(void)
{
    become("tunnel", 0);
    on_poll(50, renew_keys);
}

/* Replies that never come */

static void *acknowledge(void *unused)
{
    become("fieldbus", 0);
    for (;;) {
        int64_t command = pop(&requests);
        spin_us(400);
        if (!trouble_due(&faults))
            push(&replies, command);
    }
    return unused;
}

static NAMED void await_ack(void)
{
    struct timespec limit = timespec_of(clock_ns(CLOCK_REALTIME) + 100 * MS);
    pthread_mutex_lock(&replies.mutex);
    while (!replies.count && !pthread_cond_timedwait(&replies.filled, &replies.mutex, &limit)) {
    }
    replies.count = 0;
    pthread_mutex_unlock(&replies.mutex);
}

static void command_valve(void)
{
    small_job();
    push(&requests, 0);
    await_ack();
}

static void lost_ack(void)
{
    start_thread(acknowledge, NULL);
    become("valves", 20);
    on_clock(16, command_valve);
}

static void name_server(void)
{
    become("names", 0);
    for (;;) {
        int64_t question = get(link_fds[1]);
        if (!trouble_due(&faults))
            put(link_fds[1], question);
    }
}

static NAMED void resolve_host(void)
{
    int64_t answer;
    put(link_fds[0], 1);
    if (recv(link_fds[0], &answer, sizeof answer, 0) > 0)
        small_job();
}

static void lost_datagram(void)
{
    struct timeval limit = {0, 150000};
    open_link(SOCK_DGRAM);
    check(setsockopt(link_fds[0], SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) == 0,
          "setsockopt");
    start_child(name_server);
    become("heartbeat", 0);
    on_signal(30, resolve_host);
}

/* Memory that is touched for the first time */

static NAMED void fill_fresh_buffers(void)
{
    enum {
        SIZE = 1 << 20
    };
    for (int64_t end_ns = now_ns() + 110 * MS; now_ns() < end_ns;) {
        char *buffer = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        check(buffer != MAP_FAILED, "mmap");
        for (int offset = 0; offset < SIZE; offset += 4096)
            buffer[offset] = 1;
        munmap(buffer, SIZE);
    }
}

static void record_waveform(void)
{
    small_job();
    if (trouble_due(&faults))
        fill_fresh_buffers();
}

static void fresh_memory(void)
{
    become("scope", 10);
    on_timerfd(20, record_waveform);
}

static const struct {
    const char *name;
    void (*run)(void);
} scenes[] = {
    {"calm-reactor", reactor},
    {"calm-pool", pool},
    {"calm-batch", calm_batch},
    {"report", reactor},
    {"relay", relay},
    {"vacuum", pool},
    {"radio-scan", radio_scan},
    {"same-priority", same_priority},
    {"inversion", inversion},
    {"writer-holds", writer_holds},
    {"reader-holds", reader_holds},
    {"nested-locks", nested_locks},
    {"record-lock", record_lock},
    {"straggler", straggler},
    {"full-queue", full_queue},
    {"full-socket", full_socket},
    {"key-child", key_child},
    {"lost-ack", lost_ack},
    {"lost-datagram", lost_datagram},
    {"fresh-memory", fresh_memory},
};

int main(int argc, char **argv)
{
    sigset_t alarm;
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    sigprocmask(SIG_BLOCK, &alarm, NULL);
    scene = argc == 2 ? argv[1] : "";
    start_ns = now_ns();
    for (size_t i = 0; i < sizeof scenes / sizeof *scenes; i++)
        if (is(scenes[i].name)) {
            scenes[i].run();
            return 0;
        }
    fputs("usage: appliance SCENE\n", stderr);
    return 2;
}
