/* Daemons as people write them, each with one thing wrong:  daemon SCENE
 *
 * It needs only what a C library of 2007 has. The scenes are at the end of the file. */
#include "log.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define CYCLES 200
#define PERIOD_NS (10 * MS)
#define FAULT_US 90000
#define BETWEEN_FAULTS_US 703000

static const char *scene;
static int channel[2], onward[2], lock_file;

static sem_t bus;
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;

static int is(const char *name)
{
    return strcmp(scene, name) == 0;
}

static int is_faulty(int turn)
{
    return turn % 70 == 0;
}

static void be_real_time(int priority)
{
    const struct sched_param parameters = {.sched_priority = priority};
    syscall(SYS_sched_setscheduler, 0, SCHED_FIFO, &parameters);
}

static void start_thread(void *(*run)(void *))
{
    pthread_t thread;
    pthread_create(&thread, NULL, run, NULL);
}

static void start_child(void *(*run)(void *))
{
    pid_t child = fork();
    if (!child) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        run(NULL);
        _exit(0);
    }
}

static void put(int fd, int64_t value)
{
    if (write(fd, &value, sizeof value) < 0)
        exit(1);
}

static int get(int fd, int64_t *value)
{
    return read(fd, value, sizeof *value) == sizeof *value;
}

/* What goes wrong. */

static NAMED void recalibrate(void)
{
    work_us(FAULT_US);
}

static NAMED void retry_backoff(void)
{
    usleep(FAULT_US);
}

static NAMED void ask_modem(void)
{
    struct pollfd reply = {channel[0], POLLIN, 0};
    poll(&reply, 1, FAULT_US / 1000);
}

static NAMED void read_sensor(void)
{
    int64_t value;
    log_late(now_ns(), now_ns() + 500 * MS);
    get(channel[0], &value);
}

static NAMED void run_script(void)
{
    pid_t child = fork();
    if (!child) {
        name_thread("script");
        retry_backoff();
        _exit(0);
    }
    waitpid(child, NULL, 0);
}

static void work_or_sleep(void)
{
    if (strstr(scene, "sleep"))
        retry_backoff();
    else
        recalibrate();
}

/* Those who get in the way. */

static void *flasher(void *unused)
{
    name_thread("flasher");
    for (;; sem_post(&bus)) {
        usleep(BETWEEN_FAULTS_US);
        sem_wait(&bus);
        work_or_sleep();
    }
    return unused;
}

static void *saver(void *unused)
{
    name_thread("saver");
    for (;; pthread_mutex_unlock(&table_lock)) {
        usleep(BETWEEN_FAULTS_US);
        pthread_mutex_lock(&table_lock);
        work_or_sleep();
    }
    return unused;
}

static void *backup(void *unused)
{
    int fd = open("lock", O_CREAT | O_RDWR, 0600);
    name_thread("backup");
    for (;; flock(fd, LOCK_UN)) {
        usleep(BETWEEN_FAULTS_US);
        flock(fd, LOCK_EX);
        recalibrate();
    }
    return unused;
}

static void *hog(void *unused)
{
    name_thread("hog");
    be_real_time(60);
    for (;; recalibrate())
        usleep(BETWEEN_FAULTS_US);
    return unused;
}

static void *cruncher(void *unused)
{
    name_thread("cruncher");
    for (;;)
        work_us(1000);
    return unused;
}

static char log_page[16384];

static void *logd(void *unused)
{
    name_thread("logd");
    for (int turn = 1; read(channel[0], log_page, sizeof log_page) > 0; turn++)
        if (is_faulty(turn)) {
            retry_backoff();
            retry_backoff();
        }
    return unused;
}

static void *server(void *unused)
{
    int64_t value;
    name_thread("server");
    for (int turn = 1; get(onward[1], &value); turn++) {
        if (is_faulty(turn))
            work_or_sleep();
        put(onward[1], value);
    }
    return unused;
}

static void *filter(void *unused)
{
    int64_t made_ns;
    name_thread("filter");
    for (int turn = 1; get(channel[0], &made_ns); turn++) {
        if (is_faulty(turn))
            work_or_sleep();
        put(onward[0], made_ns);
    }
    return unused;
}

static void *display(void *unused)
{
    int64_t made_ns;
    name_thread("display");
    for (int was_late = 0; get(onward[1], &made_ns);)
        was_late = was_late ? now_ns() - made_ns > PERIOD_NS : log_if_late(made_ns);
    return unused;
}

/* A queue in memory, of the times at which its items were made. */

static struct {
    pthread_mutex_t lock;
    pthread_cond_t filled, emptied;
    int64_t made_ns[CYCLES];
    int added, done;
} queue = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER};

static NAMED void encode_frame(void)
{
    work_us(is("slow-stage") ? 13000 : 6000);
}

static NAMED void use_table(void)
{
    pthread_mutex_lock(&table_lock);
    pthread_mutex_unlock(&table_lock);
}

static void *encoder(void *unused)
{
    name_thread("encoder");
    for (int was_late = 0;;) {
        pthread_mutex_lock(&queue.lock);
        while (queue.done == queue.added)
            pthread_cond_wait(&queue.filled, &queue.lock);
        int64_t made_ns = queue.made_ns[queue.done];
        pthread_mutex_unlock(&queue.lock);
        use_table();
        if (!is("request"))
            encode_frame();
        else if (is_faulty(queue.done + 1))
            recalibrate();
        if (!is("request"))
            was_late = was_late ? now_ns() - made_ns > PERIOD_NS : log_if_late(made_ns);
        pthread_mutex_lock(&queue.lock);
        queue.done++;
        pthread_cond_signal(&queue.emptied);
        pthread_mutex_unlock(&queue.lock);
    }
    return unused;
}

static void enqueue(int turn)
{
    (void)turn;
    pthread_mutex_lock(&queue.lock);
    queue.made_ns[queue.added++] = now_ns();
    pthread_cond_signal(&queue.filled);
    while (is("request") && queue.done < queue.added)
        pthread_cond_wait(&queue.emptied, &queue.lock);
    pthread_mutex_unlock(&queue.lock);
}

/* What the main loop does in each turn. */

static void fail_now_and_then(int turn)
{
    if (!is_faulty(turn) || is("healthy"))
        return;
    if (is("timeout"))
        ask_modem();
    else if (is("hang"))
        read_sensor();
    else if (is("child"))
        run_script();
    else
        work_or_sleep();
}

static void use_shared_things(int turn)
{
    (void)turn;
    sem_wait(&bus);
    sem_post(&bus);
    use_table();
    flock(lock_file, LOCK_EX);
    flock(lock_file, LOCK_UN);
}

static void write_log(int turn)
{
    if (write(channel[1], log_page, sizeof log_page) < 0)
        exit(turn);
}

static void call_server(int turn)
{
    int64_t reply;
    put(onward[0], turn);
    get(onward[0], &reply);
}

static void send_sample(int turn)
{
    (void)turn;
    put(channel[1], now_ns());
}

static void keep_time(void (*each_turn)(int))
{
    int64_t due_ns = now_ns();
    for (int turn = 1; turn <= CYCLES; turn++) {
        due_ns += PERIOD_NS;
        const struct timespec due = {(time_t)(due_ns / (1000 * MS)), (long)(due_ns % (1000 * MS))};
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
        work_us(200);
        each_turn(turn);
        if (log_if_late(due_ns))
            due_ns = now_ns();
    }
}

static void *client(void *unused)
{
    name_thread("client");
    for (int turn = 0; turn < CYCLES; turn++) {
        usleep((useconds_t)(turn * turn * 7919 % 6000 * (turn % 7 ? 1 : 8)));
        put(channel[1], now_ns());
    }
    put(channel[1], 0);
    return unused;
}

/* No timer paces it: its work comes at random. */
static void serve(void (*each_turn)(int))
{
    struct pollfd request = {channel[0], POLLIN, 0};
    int64_t sent_ns;
    for (int turn = 1; poll(&request, 1, -1) && get(channel[0], &sent_ns) && sent_ns; turn++) {
        int64_t begin_ns = now_ns();
        work_us(300);
        each_turn(turn);
        log_if_late(begin_ns);
    }
}

static const struct {
    const char *name;
    void (*loop)(void (*)(int)), (*each_turn)(int);
    void *(*threads[2])(void *), *(*processes[2])(void *);
} scenes[] = {
    {"healthy", keep_time, fail_now_and_then},
    {"work", keep_time, fail_now_and_then},
    {"sleep", keep_time, fail_now_and_then},
    {"timeout", keep_time, fail_now_and_then},
    {"hang", keep_time, fail_now_and_then},
    {"child", keep_time, fail_now_and_then},
    {"crowded", keep_time, fail_now_and_then, {NULL}, {cruncher, cruncher}},
    {"hog", keep_time, use_shared_things, {hog}},
    {"sem", keep_time, use_shared_things, {flasher}},
    {"sem-sleep", keep_time, use_shared_things, {flasher}},
    {"mutex", keep_time, use_shared_things, {saver}},
    {"mutex-sleep", keep_time, use_shared_things, {saver}},
    {"flock", keep_time, use_shared_things, {NULL}, {backup}},
    {"full-pipe", keep_time, write_log, {NULL}, {logd}},
    {"rpc", keep_time, call_server, {NULL}, {server}},
    {"rpc-sleep", keep_time, call_server, {NULL}, {server}},
    {"chain", keep_time, send_sample, {NULL}, {filter, display}},
    {"chain-sleep", keep_time, send_sample, {NULL}, {filter, display}},
    {"request", keep_time, enqueue, {encoder}},
    {"catch-up-sleep", keep_time, enqueue, {encoder, saver}},
    {"slow-stage", keep_time, enqueue, {encoder}},
    {"serve-work", serve, fail_now_and_then, {NULL}, {client}},
    {"serve-sleep", serve, fail_now_and_then, {NULL}, {client}},
    {"serve-mutex", serve, use_shared_things, {saver}, {client}},
};

static void end(int signal_number)
{
    _exit(signal_number != SIGALRM);
}

int main(int argc, char **argv)
{
    size_t at = 0;
    scene = argc > 1 ? argv[1] : "";
    while (at < sizeof scenes / sizeof *scenes && !is(scenes[at].name))
        at++;
    if (at == sizeof scenes / sizeof *scenes || pipe(channel) ||
        socketpair(AF_UNIX, SOCK_SEQPACKET, 0, onward))
        return 2;
    sem_init(&bus, 0, 1);
    for (int i = 0; i < 2 && scenes[at].processes[i]; i++)
        start_child(scenes[at].processes[i]);
    for (int i = 0; i < 2 && scenes[at].threads[i]; i++)
        start_thread(scenes[at].threads[i]);
    lock_file = open("lock", O_CREAT | O_RDWR, 0600);
    signal(SIGALRM, end);
    alarm(4);
    name_thread("loop");
    scenes[at].loop(scenes[at].each_turn);
    _exit(0);
}
