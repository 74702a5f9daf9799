/* peers SCENE: threads that wait for one another. */
#include "appliance.h"

/* Peers that are slow */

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

int main(int argc, char **argv)
{
    static const struct scene scenes[] = {
        {"straggler", straggler},
        {"full-queue", full_queue},
        {"full-socket", full_socket},
        {"key-child", key_child},
        {"lost-ack", lost_ack},
        {"lost-datagram", lost_datagram},
        {NULL, NULL},
    };
    return play(scenes, argc, argv);
}
