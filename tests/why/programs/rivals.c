/* rivals SCENE: threads that compete for the CPU. */
#include "appliance.h"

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

static void inversion(void)
{
    open_link(SOCK_DGRAM);
    start_thread(vision, NULL);
    start_thread(telemetry, NULL);
    become("steering", 30);
    on_clock(10, update_state);
}

int main(int argc, char **argv)
{
    static const struct scene scenes[] = {
        {"calm-batch", calm_batch},
        {"radio-scan", radio_scan},
        {"same-priority", same_priority},
        {"inversion", inversion},
        {NULL, NULL},
    };
    return play(scenes, argc, argv);
}
