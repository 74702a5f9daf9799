// The load for real kernels. Every 20 ms three tasks share 10 ms of work 70/20/10. Each second,
// `alarm` waits for a lock that `logger` holds while `indexer` computes: first for one without
// priority inheritance, which is an inversion, and half a second later for one with. Twice a
// second, remember() leaks 40 bytes.
#include "load.h"
#include "stint.h"

static volatile uint32_t result;

// An inlined function would take the samples under its own name.
#define SPIN(time_ms)                                                  \
    for (uint32_t left = (time_ms)*kernel_rounds_per_ms; left; left--) \
    result = result + left

#define APART __attribute__((noipa))

namespace dsp
{
template <int Taps> struct Filter {
    APART void run(unsigned time_ms)
    {
        SPIN(time_ms);
    }
};
} // namespace dsp

struct Motor {
    APART void steer(unsigned time_ms) const
    {
        SPIN(time_ms);
    }
};

APART void draw(const char *, unsigned time_ms)
{
    SPIN(time_ms);
}

APART void flush_log()
{
    SPIN(3);
}

APART void crunch()
{
    SPIN(30);
}

static void every(uint32_t period_ms, uint32_t first_ms, void (*work)(uint32_t round))
{
    for (uint32_t round = 0;; round++) {
        kernel_sleep_until(first_ms + round * period_ms);
        work(round);
    }
}

static void filter(uint32_t)
{
    stint_begin("block");
    dsp::Filter<16>().run(7);
    stint_end();
}

static void steer(uint32_t)
{
    Motor().steer(2);
}

static void display(uint32_t)
{
    draw("", 1);
}

static void log(uint32_t round)
{
    kernel_lock(round % 2);
    // The others wake on the next tick, and find it held.
    kernel_sleep_until(round * 500 + 220);
    flush_log();
    kernel_unlock(round % 2);
}

static void index(uint32_t)
{
    crunch();
}

static void raise_alarm(uint32_t round)
{
    kernel_lock(round % 2);
    kernel_unlock(round % 2);
}

APART void remember()
{
    result = (uintptr_t)kernel_allocate(40);
}

static void keep_house(uint32_t round)
{
    kernel_count();
    kernel_free(kernel_allocate(100));
    remember();
    kernel_run_briefly(round % 2 ? "odd job" : "even job", 7, [] { SPIN(1); });
}

void load_start()
{
    kernel_spawn("audio", 5, [] { every(20, 20, filter); });
    kernel_spawn("control", 5, [] { every(20, 20, steer); });
    kernel_spawn("display", 5, [] { every(20, 20, display); });
    kernel_spawn("logger", 1, [] { every(500, 210, log); });
    kernel_spawn("indexer", 2, [] { every(500, 220, index); });
    kernel_spawn("alarm", 6, [] { every(500, 220, raise_alarm); });
    kernel_spawn("housekeeper", 6, [] { every(500, 100, keep_house); });
}
