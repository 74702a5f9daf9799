/* A main loop with the probe. Every 10 ms it does three jobs, which share its busy time 70/20/10,
 * and then idles. */
#include "board.h"
#include "stint.h"
#include "stint_probe_port.h"

/* With all else that the example records, this fits 115200 baud. */
#define SAMPLE_HZ 800U

/* -DSTINT_PROBE_RTT=4096 is for a debug probe, and `stint record --openocd`. -DWRITE=NULL keeps the
 * events in RAM, for `stint record --gdb --ring`. */
#if STINT_PROBE_RTT
#define WRITE stint_rtt_write
#elif !defined(WRITE)
#define WRITE board_write
#endif
#ifndef CLOCK
#define CLOCK stint_systick_clock
#endif
#ifndef EVENTS
#define EVENTS STINT_PROBE_DEFAULT
#endif

static uint32_t probe_buffer[STINT_PROBE_WORDS(512)];
static const struct stint_probe_config probe_config = {
    .clock = CLOCK,
    .clock_hz = BOARD_HZ,
    .sample_hz = SAMPLE_HZ,
    .events = EVENTS,
    .write = WRITE,
    .buffer = probe_buffer,
    .buffer_size = sizeof probe_buffer,
};

static void arm_sampler(void)
{
    board_arm_timer(stint_probe_jitter(BOARD_HZ / SAMPLE_HZ));
}

STINT_PROBE_SAMPLER(Timer1_Handler, arm_sampler)

static volatile uint32_t frames_due;

void SysTick_Handler(void)
{
    stint_systick_count();
    STINT_PROBE_IRQ_ENTER();
    frames_due++;
    STINT_PROBE_IRQ_EXIT();
}

#define APART __attribute__((noinline))
#define ROUNDS 3000U

static volatile uint32_t result;

static APART void filter_block(void)
{
    for (uint32_t i = 0; i < 7 * ROUNDS; i++)
        result += i;
}

static APART void update_pid(void)
{
    for (uint32_t i = 0; i < 2 * ROUNDS; i++)
        result -= i;
}

/* This one runs from RAM, far from the rest. */
static APART __attribute__((section(".ramcode"))) void draw_digits(void)
{
    for (uint32_t i = 0; i < ROUNDS; i++)
        result ^= i;
}

static APART void run_frame(uint32_t frame)
{
    static struct stint_job audio = {"audio", NULL};
    static struct stint_job control = {"control", NULL};
    static struct stint_job display = {"display", NULL};
    static struct stint_job sender = {"stint", NULL};

    stint_probe_run(&audio);
    stint_begin_deadline("filter", 8 * STINT_MS);
    filter_block();
    stint_end();
    stint_probe_run(&control);
    update_pid();
    stint_probe_run(&display);
    draw_digits();
    if (frame % 5 == 0) {
        stint_probe_run(&sender);
        stint_counter("frames", frame);
        stint_probe_poll();
    }
    stint_probe_run(NULL);
}

int main(void)
{
    board_start();
    board_start_tick(100);
    stint_probe_start(&probe_config);
    if (STINT_PROBE_ON)
        arm_sampler();
    for (uint32_t frame = 0;; frame++) {
        /* Hardware would sleep here, but QEMU then loses ticks while it counts instructions. */
        while (frames_due == frame)
            continue;
        run_frame(frame);
    }
}
