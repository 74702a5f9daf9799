/* dawdlers SCENE: threads that are late by their own doing. */
#include "appliance.h"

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

int main(int argc, char **argv)
{
    static const struct scene scenes[] = {
        {"calm-reactor", reactor},      {"report", reactor}, {"relay", relay},
        {"fresh-memory", fresh_memory}, {NULL, NULL},
    };
    return play(scenes, argc, argv);
}
