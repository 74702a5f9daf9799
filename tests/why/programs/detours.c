/* detours SCENE: delays that reach a thread by a roundabout way. */
#include "appliance.h"

#include <semaphore.h>

/* A thread that is started for one job, and joined */

static NAMED void scale_image(void)
{
    spin_us(125000);
}

static void *resize(void *unused)
{
    name_thread("resizer");
    scale_image();
    return unused;
}

static void show_slide(void)
{
    pthread_t helper;
    small_job();
    if (trouble_due(&faults) && !pthread_create(&helper, NULL, resize, NULL))
        pthread_join(helper, NULL);
}

static void joined(void)
{
    become("slides", 0);
    on_clock(20, show_slide);
}

/* A child whose output is read, as by popen() */

static NAMED void sum_firmware(void)
{
    name_thread("checksum");
    spin_us(140000);
    put(link_fds[1], 1);
}

static void report_status(void)
{
    small_job();
    if (!trouble_due(&faults))
        return;
    pid_t child = start_child(sum_firmware);
    get(link_fds[0]);
    waitpid(child, NULL, 0);
}

static void child_output(void)
{
    check(pipe(link_fds) == 0, "pipe");
    become("status", 0);
    on_timerfd(25, report_status);
}

/* A lock that is tried again and again, with naps between */

static NAMED void calibrate_bus(void)
{
    sleep_ms(130);
}

static void *calibrate(void *unused)
{
    become("calibrator", 0);
    for (;;) {
        sleep_ms(85);
        pthread_mutex_lock(&outer);
        if (trouble_due(&faults))
            calibrate_bus();
        pthread_mutex_unlock(&outer);
    }
    return unused;
}

static NAMED void claim_bus(void)
{
    while (pthread_mutex_trylock(&outer))
        sleep_ms(4);
}

static void read_gauge(void)
{
    claim_bus();
    small_job();
    pthread_mutex_unlock(&outer);
}

static void naps(void)
{
    start_thread(calibrate, NULL);
    become("gauge", 0);
    on_poll(20, read_gauge);
}

/* A request that a broker passes on */

static int far_fds[2];

static NAMED void search_network(void)
{
    sleep_ms(145);
}

static void modem(void)
{
    become("modemd", 0);
    for (;;) {
        int64_t question = get(far_fds[1]);
        spin_us(300);
        if (trouble_due(&faults))
            search_network();
        put(far_fds[1], question);
    }
}

static void ask_modem(void)
{
    put(far_fds[0], 1);
    get(far_fds[0]);
}

static void broker(void)
{
    become("broker", 0);
    for (;;) {
        int64_t question = get(link_fds[1]);
        ask_modem();
        put(link_fds[1], question);
    }
}

static void show_signal(void)
{
    put(link_fds[0], 1);
    get(link_fds[0]);
    small_job();
}

static void start_modem(void)
{
    check(socketpair(AF_UNIX, SOCK_STREAM, 0, far_fds) == 0, "socketpair");
    start_child(modem);
}

static void two_hops(void)
{
    open_link(SOCK_STREAM);
    start_modem();
    start_child(broker);
    become("panel", 0);
    on_clock(30, show_signal);
}

/* A request that is made with a lock held */

static void *watch_link(void *unused)
{
    become("linkwatch", 0);
    for (;;) {
        sleep_ms(60);
        pthread_mutex_lock(&outer);
        ask_modem();
        pthread_mutex_unlock(&outer);
    }
    return unused;
}

static void call_under_lock(void)
{
    start_modem();
    start_thread(watch_link, NULL);
    become("router", 10);
    on_timerfd(12, update_state);
}

/* Work in a signal's handler */

static NAMED void parse_settings(int signal_number)
{
    spin_us(signal_number ? 115000 : 0);
}

static void ask_for_reloads(void)
{
    become("admin", 0);
    for (;; sleep_ms(75))
        if (trouble_due(&faults))
            kill(getppid(), SIGHUP);
}

static void handler(void)
{
    const struct sigaction action = {.sa_handler = parse_settings};
    sigaction(SIGHUP, &action, NULL);
    start_child(ask_for_reloads);
    become("logger", 0);
    on_clock(15, small_job);
}

/* A semaphore that is not posted in time */

static sem_t transfer_done;

static NAMED void await_transfer(void)
{
    struct timespec limit = timespec_of(clock_ns(CLOCK_REALTIME) + 120 * MS);
    while (sem_timedwait(&transfer_done, &limit) && errno == EINTR) {
    }
}

static void print_line(void)
{
    small_job();
    if (!trouble_due(&faults))
        sem_post(&transfer_done);
    await_transfer();
}

static void unposted(void)
{
    sem_init(&transfer_done, 0, 0);
    become("printer", 0);
    on_poll(18, print_line);
}

/* Nothing wrong: a writer takes its work in batches, and rests between them */

static void *write_batches(void *unused)
{
    become("writer", 0);
    for (char batch[4096]; read(link_fds[0], batch, sizeof batch) > 0; sleep_ms(150))
        spin_us(6000);
    return unused;
}

static void measure(void)
{
    small_job();
    put(link_fds[1], now_ns());
}

static void calm_batches(void)
{
    check(pipe(link_fds) == 0, "pipe");
    start_thread(write_batches, NULL);
    become("probe", 10);
    on_clock(10, measure);
}

int main(int argc, char **argv)
{
    static const struct scene scenes[] = {
        {"joined", joined},     {"child-output", child_output},       {"naps", naps},
        {"two-hops", two_hops}, {"call-under-lock", call_under_lock}, {"handler", handler},
        {"unposted", unposted}, {"calm-batches", calm_batches},       {NULL, NULL},
    };
    return play(scenes, argc, argv);
}
