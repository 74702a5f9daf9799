/* Puts the probe through one trial, chosen by the word that QEMU loads at TRIAL, and resets. */
#include "board.h"
#include "probe_state.h"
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
        __asm__ volatile(".rept 40\n nop\n .endr"); /* QEMU is slow at reading a timer */
}

void SysTick_Handler(void)
{
    stint_systick_count();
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

/* A sample of a stack with 100 more words, of all sorts, that has not changed. */
static __attribute__((noinline)) uint32_t cost_of_deep_stack(void)
{
    volatile uint32_t data[100];
    for (uint32_t i = 0; i < 100; i++)
        data[i] = i % 8 ? i * 2654435761U : (uintptr_t)take_interrupt;
    return COST(take_interrupt()) + data[0] - data[0];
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
    uint32_t deep = cost_of_deep_stack();
    stint_probe_poll();
    stint_probe_forget_stacks();
    begin = board_clock();
    take_interrupt();
    uint32_t renewing = (board_clock() - begin) * REPEATS;
    stint_probe_poll();
    sender = board_write;
    stint_probe_announce();
    stint_counter("switch", switching);
    stint_counter("sample", sampling);
    stint_counter("sampling interrupt", interrupting);
    stint_counter("deep stack", deep);
    stint_counter("new table", renewing);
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
    config.sample_hz = STINT_PROBE_STACK_WORDS ? 5000 : 20000;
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

/* As with a driver that sends in the background, from a queue of one chunk. */
static void queue_at_115200_baud(const uint8_t *bytes, size_t size)
{
    static uint32_t free_at;
    while ((int32_t)(board_clock() - free_at) < 0)
        continue;
    free_at = board_clock() + size * (BOARD_HZ / 11520);
    board_write(bytes, size);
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

/* Each of these calls the next that `path` names, and has some data on the stack. */
#define STEP(name, words)                                     \
    static __attribute__((noinline)) void name(uint32_t path) \
    {                                                         \
        volatile uint32_t data[words];                        \
        for (unsigned i = 0; i < (words); i++)                \
            data[i] = board_clock() * 2654435761U;            \
        if (path > 3)                                         \
            steps[path % 4](path / 4);                        \
        else                                                  \
            wait_us(900);                                     \
        data[0] = data[1];                                    \
    }

static void (*steps[4])(uint32_t path);
STEP(parse, 3)
STEP(decode, 6)
STEP(mix, 9)
STEP(emit, 14)

enum {
    TASK_STACK_WORDS = 512
};

static uint32_t task_stacks[4][TASK_STACK_WORDS] __attribute__((aligned(8)));

static __attribute__((noinline, used)) void run_task(uint32_t path)
{
    parse(path);
    __asm__ volatile("");
}

/* As a kernel starts a task: on a stack of its own, from which no call leads back. */
void start_task(uint32_t path, uint32_t *top);
__asm__(".section .text.start_task\n .thumb_func\n .type start_task, %function\n start_task:\n"
        ".cfi_sections .debug_frame\n .cfi_startproc\n .cfi_undefined lr\n"
        "push {r4, lr}\n mov r4, sp\n mov sp, r1\n bl run_task\n mov sp, r4\n pop {r4, pc}\n"
        ".cfi_endproc\n .size start_task, . - start_task\n .text");

/* Four stacks of five to seven frames, whose inner ones are chosen anew every millisecond; and 500
 * switches a second. */
static void run_changing_stacks(uint32_t sample_hz, uint32_t poll_ms)
{
    steps[0] = parse, steps[1] = decode, steps[2] = mix, steps[3] = emit;
    config.events = STINT_PROBE_SWITCHES | STINT_PROBE_SAMPLES;
    config.sample_hz = sample_hz;
    sample_ticks = BOARD_HZ / sample_hz;
    stint_probe_start(&config);
    board_arm_timer(sample_ticks);
    board_start_tick(1000);
    for (uint32_t switches = 0, polls = 0; ticks < 3000;) {
        for (; switches < ticks / 2; switches++)
            stint_probe_run(switches % 2 ? &one : &other);
        uint32_t *stack = task_stacks[switches % 4];
        stint_probe_main_stack(stack, sizeof *task_stacks);
        start_task(stint_probe_jitter(32) >> (switches & 2), stack + TASK_STACK_WORDS);
        for (; polls < ticks / poll_ms; polls++)
            stint_probe_poll();
    }
    finish();
}

static void try_stacks_on_a_line(void)
{
    config.write = queue_at_115200_baud;
    run_changing_stacks(200, 50);
}

/* The sender is starved. */
static void try_too_many_stacks(void)
{
    run_changing_stacks(500, 400);
}

static __attribute__((noinline)) void wait_in_big_frame(void)
{
    volatile uint32_t data[STINT_PROBE_STACK_WORDS + 1];
    data[0] = 0;
    wait_us(50000);
    data[0] = data[0];
}

static void try_big_frame(void)
{
    stint_probe_start(&config);
    board_arm_timer(sample_ticks);
    wait_in_big_frame();
    finish();
}

/* The board's timer is the truth. Readings are far apart, close together, and made while the tick
 * is held off. */
static void try_systick_clock(void)
{
    board_start_tick(1000);
    wait_us(100);
    uint32_t offset = stint_systick_clock() - board_clock(), worst = 0;
    for (int i = 0; i < 600; i++) {
        wait_us(stint_probe_jitter(i % 5 ? 300 : 2500));
        uint32_t lock = stint_port_lock();
        wait_us(i % 3 ? 0 : stint_probe_jitter(600));
        int32_t error = (int32_t)(stint_systick_clock() - board_clock() - offset);
        stint_port_unlock(lock);
        error = error < 0 ? -error : error;
        worst = (uint32_t)error > worst ? (uint32_t)error : worst;
    }
    stint_probe_start(&config);
    stint_counter("worst", worst);
    finish();
}

/* Like a cycle counter on a part that sleeps half of the time. */
static void try_stopping_clock(void)
{
    config.clock_hz *= 2;
    stint_probe_start(&config);
    board_arm_timer(sample_ticks);
    for (; samples < 600; stint_probe_poll())
        wait_us(50000);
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
    static void (*const trials[])(void) = {
        try_costs,           try_narrow_clock, try_long_time,
        try_full_ring,       try_nesting,      try_slow_line,
        try_samples_alone,   try_names,        try_stacks_on_a_line,
        try_too_many_stacks, try_big_frame,    try_systick_clock,
        try_stopping_clock};
    board_start();
    trials[TRIAL]();
    board_reset();
    return 0;
}
