/* The bare port on the other CPUs, in QEMU: a heap, and an inversion's wait, with their stacks. */
#include "stint.h"
#include "stint_probe_port.h"

#define STACK_BYTES 4096
#define TEXT(number) #number
#define STACK_TOP(size) "stack + " TEXT(size)

__attribute__((used, aligned(16))) uint8_t stack[STACK_BYTES];

/* NOLINTBEGIN(performance-no-int-to-ptr) */
#if defined(__arm__)
#define START ".arm\n _start: ldr sp, =" STACK_TOP(STACK_BYTES) "\n bl main\n b .\n .ltorg\n" RESUME
#ifdef __thumb__
#define RESUME ".thumb"
#else
#define RESUME ""
#endif
#define PUT(byte) (*(volatile uint32_t *)0x101f1000 = (byte))
#elif defined(__powerpc__)
/* It maps the first megabyte of the devices, at 0xfe0000000, to 0xe0000000. */
#define START                                                                                 \
    "_start: lis 3, 0x1001\n mtspr 624, 3\n lis 3, 0x8000\n ori 3, 3, 0x500\n mtspr 625, 3\n" \
    "lis 3, 0xe000\n ori 4, 3, 0xa\n mtspr 626, 4\n ori 4, 3, 5\n mtspr 627, 4\n"             \
    "li 3, 15\n mtspr 944, 3\n .long 0x7c0007a4\n isync\n"                                    \
    "lis 1, (" STACK_TOP(STACK_BYTES) " - 16)@ha\n addi 1, 1, (" STACK_TOP(                   \
        STACK_BYTES) " - 16)@l\n bl main\n b ."
#define PUT(byte) (*(volatile uint8_t *)0xe0004500 = (byte))
#elif defined(__riscv)
#define START "_start: la sp, " STACK_TOP(STACK_BYTES) "\n call main\n j ."
#define PUT(byte) (*(volatile uint8_t *)0x10000000 = (byte))
#else
/* After a multiboot header. */
#define START                                                     \
    ".long 0x1badb002, 0, -0x1badb002\n _start: mov $" STACK_TOP( \
        STACK_BYTES) ", %esp\n call main\n jmp ."
#define PUT(byte) __asm__ volatile("outb %0, %w1" ::"a"(byte), "d"(0x3f8))
#endif

__asm__(".text\n .globl _start\n .type _start, %function\n" START "\n .size _start, . - _start");

static void write_serial(const uint8_t *bytes, size_t size)
{
    while (size--)
        PUT(*bytes++);
}
/* NOLINTEND(performance-no-int-to-ptr) */

static uint32_t count_up(void)
{
    static uint32_t ticks;
    return ticks += 10;
}

#define APART static __attribute__((noinline, used))

static struct stint_job holder = {"holder", NULL}, waiter = {"waiter", NULL};
static uint8_t heap[4096], config_lock;
static volatile uint32_t done;

APART void make_buffer(uint32_t number)
{
    stint_probe_alloc(&heap[number % sizeof heap], 100);
    done++;
}

APART void descend(uint32_t depth, uint32_t number)
{
    if (depth)
        descend(depth - 1, number);
    else
        make_buffer(number);
    done++;
}

APART void write_config(void)
{
    stint_probe_acquire(&config_lock, STINT_PROBE_MUTEX);
    done++;
}

APART void read_config(void)
{
    stint_probe_wait(&config_lock, STINT_PROBE_MUTEX, NULL, &holder);
    done++;
}

int main(void)
{
    static uint32_t buffer[STINT_PROBE_WORDS(256)];
    static const struct stint_probe_config config = {
        .clock = count_up,
        .clock_hz = 1000000,
        .events = STINT_PROBE_DEFAULT | STINT_PROBE_LOCKS | STINT_PROBE_HEAP,
        .write = write_serial,
        .buffer = buffer,
        .buffer_size = sizeof buffer,
    };
    stint_probe_main_stack(stack, sizeof stack);
    stint_probe_start(&config);
    for (uint32_t round = 0;; round++) {
        stint_probe_run(&holder);
        descend(round % 4, round);
        if (round % 4)
            stint_probe_free(&heap[round % sizeof heap]);
        write_config();
        stint_probe_run(&waiter);
        read_config();
        stint_probe_run(&holder);
        stint_probe_release(&config_lock, STINT_PROBE_MUTEX);
        stint_probe_run(&waiter);
        stint_probe_poll();
    }
}
