/* Puts the probe through one trial, chosen by the word that QEMU loads at TRIAL, and resets. */
#include "board.h"
#include "stint.h"
#include "stint_probe_port.h"

/* NOLINTBEGIN(performance-no-int-to-ptr) */
#define TRIAL (*(volatile uint32_t *)0x20200000)
#define NVIC_ENABLE (*(volatile uint32_t *)0xe000e100)
#define NVIC_PEND (*(volatile uint32_t *)0xe000e200)
/* NOLINTEND(performance-no-int-to-ptr) */
#define TIMER1_BIT (1U << 9)

static uint32_t buffer[STINT_PROBE_WORDS(1024)];
static struct stint_probe_config config = {board_clock,         BOARD_HZ,    32,     1000,
                                           STINT_PROBE_DEFAULT, board_write, buffer, sizeof buffer};
static struct stint_job one = {"one", NULL}, other = {"other", NULL};
static uint32_t sample_ticks = BOARD_HZ / 1000;
static volatile uint32_t samples, ticks;

static void arm_sampler(void)
{
    samples++;
    board_arm_timer(stint_probe_jitter(sample_ticks));
}

STINT_PROBE_SAMPLER(Timer1_Handler, arm_sampler)

static void wait_us(uint32_t time_us)
{
    for (uint32_t begin = board_clock(); board_clock() - begin < time_us * (BOARD_HZ / 1000000);)
        continue;
}

void SysTick_Handler(void)
{
    STINT_PROBE_IRQ_ENTER();
    ticks++;
    if (config.sample_hz > 1000)
        stint_counter("tick", ticks);
    STINT_PROBE_IRQ_EXIT();
}

/* Stops all interrupts, and says how many there were. */
static void finish(void)
{
    stint_port_lock();
    stint_probe_poll();
    stint_counter("samples", samples);
    stint_counter("ticks", ticks);
    stint_probe_poll();
    stint_probe_poll();
}

static void discard(const uint8_t *bytes, size_t size)
{
    (void)bytes;
    (void)size;
}

static void (*volatile sender)(const uint8_t *, size_t) = discard;

static void write_through(const uint8_t *bytes, size_t size)
{
    sender(bytes, size);
}

enum {
    REPEATS = 200
};

/* The clock's ticks for REPEATS of a statement, less those of the loop. */
#define COST(statement)                              \
    __extension__({                                  \
        uint32_t begin = board_clock();              \
        for (volatile int i = 0; i < REPEATS; i++)   \
            statement;                               \
        uint32_t middle = board_clock();             \
        for (volatile int i = 0; i < REPEATS; i++)   \
            continue;                                \
        (middle - begin) - (board_clock() - middle); \
    })

static void take_interrupt(void)
{
    NVIC_PEND = TIMER1_BIT;
    __asm__ volatile("isb");
}

static void try_costs(void)
{
    config.write = write_through;
    sample_ticks = BOARD_HZ;
    stint_probe_start(&config);
    stint_probe_poll();
    uint32_t switching = COST(stint_probe_switch(&one, 3, 2, 1));
    uint32_t sampling = COST(stint_probe_sample(0x200, 0x301));
    uint32_t begin = board_clock();
    stint_probe_poll();
    uint32_t draining = (board_clock() - begin) / 2;
    NVIC_ENABLE = TIMER1_BIT;
    uint32_t interrupting = COST(take_interrupt());
    stint_probe_poll();
    sender = board_write;
    stint_probe_announce();
    stint_counter("switch", switching);
    stint_counter("sample", sampling);
    stint_counter("sampling interrupt", interrupting);
    stint_counter("drain", draining);
    stint_probe_poll();
}

/* A 16-bit counter wraps every 2.6 ms, while nothing is recorded for 100. */
static void try_narrow_clock(void)
{
    config.clock_bits = 16;
    stint_probe_start(&config);
    stint_mark("before");
    for (int i = 0; i < 100; i++) {
        wait_us(1000);
        stint_probe_tick();
    }
    stint_mark("after");
    stint_probe_poll();
}

static uint32_t fake_ticks;

static uint32_t fake_clock(void)
{
    return fake_ticks;
}

/* At 1 GHz a 32-bit counter wraps every 4.3 s, and the 48 bits of a note in 78 hours. */
static void try_long_time(void)
{
    config.clock = fake_clock;
    config.clock_hz = 1000000000;
    fake_ticks = 0xfffffff0;
    stint_probe_start(&config);
    for (int64_t hour = 0; hour < 100; hour++) {
        stint_counter("hour", hour * -1000000000000);
        for (int second = 0; second < 3600; second += 4) {
            fake_ticks += 4000000000U;
            stint_probe_tick();
        }
        if (hour % 10 == 9)
            stint_probe_poll();
    }
}

/* 1000 switches meet a ring of 32, whose sender comes after every 100. */
static void try_full_ring(void)
{
    config.buffer_size = STINT_PROBE_WORDS(32) * 4;
    config.events = STINT_PROBE_SWITCHES;
    stint_probe_start(&config);
    for (int i = 0; i < 1000; i++) {
        stint_probe_switch(i % 2 ? &one : &other, 0, 0, 1);
        wait_us(20);
        if (i % 100 == 99)
            stint_probe_poll();
    }
    stint_mark("done");
    stint_probe_poll();
}

/* Samples interrupt ticks, which interrupt the main loop, and all three are in the probe. */
static void try_nesting(void)
{
    config.sample_hz = 20000;
    sample_ticks = BOARD_HZ / config.sample_hz;
    stint_probe_start(&config);
    board_arm_timer(sample_ticks);
    board_start_tick(5000);
    for (int i = 0; i < 3000; i++) {
        stint_counter("loop", i);
        if (i % 20 == 0)
            stint_probe_poll();
    }
    finish();
}

static void write_at_115200_baud(const uint8_t *bytes, size_t size)
{
    board_write(bytes, size);
    wait_us(size * 10000000 / 115200);
}

/* 1000 samples, 500 switches and 1000 interrupts a second are more than the line takes. */
static void try_slow_line(void)
{
    config.write = write_at_115200_baud;
    stint_probe_start(&config);
    board_arm_timer(sample_ticks);
    board_start_tick(1000);
    for (uint32_t switches = 0; ticks < 2000; stint_probe_poll())
        for (; switches < ticks / 2; switches++)
            stint_probe_run(switches % 2 ? &one : &other);
    finish();
}

/* 1 kHz from four functions that lie up to 256 KB apart, with as many callers. */
static void try_samples_alone(void)
{
    stint_probe_start(&config);
    for (int i = 1; i <= 1000; i++) {
        wait_us(stint_probe_jitter(1000));
        uint32_t function = stint_probe_jitter(4) % 4;
        stint_probe_sample(function * 0x15000 + stint_probe_jitter(100) * 2,
                           function * 0x14000 + 0x801);
        if (i % 50 == 0)
            stint_probe_poll();
    }
}

static void try_names(void)
{
    static struct stint_job jobs[] = {{"a) R 1 (b", NULL},
                                      {"new\nline", NULL},
                                      {"four", NULL},
                                      {"\x1b[31mred", NULL},
                                      {NULL, NULL},
                                      {"byte\xff", NULL},
                                      {"a name of far more than thirty-one bytes", NULL}};
    stint_probe_start(&config);
    for (unsigned i = 0; i < sizeof jobs / sizeof *jobs; i++) {
        stint_probe_run(&jobs[i]);
        wait_us(100);
    }
    /* Two tasks in turn at one address. */
    for (int i = 0; i < 2; i++) {
        stint_probe_task_start(&one);
        stint_probe_task(&one, "twice", 1);
        stint_probe_switch(&one, 1, 0, 0);
        wait_us(100);
        stint_probe_task_exit(&one);
        stint_probe_switch(NULL, 0, 1, 0);
    }
    stint_probe_poll();
}

int main(void)
{
    static void (*const trials[])(void) = {try_costs,         try_narrow_clock, try_long_time,
                                           try_full_ring,     try_nesting,      try_slow_line,
                                           try_samples_alone, try_names};
    board_start();
    trials[TRIAL]();
    board_reset();
    return 0;
}
