/* Starts the probe on eCos, and sends from a thread of low priority. */
#include <pkgconf/kernel.h>
#include <pkgconf/stint.h>

#include <cyg/hal/hal_arch.h>
#include <cyg/hal/hal_io.h>
#include <cyg/kernel/kapi.h>

#include "stint_ecos.h"

#define TICK_HZ (1000000000ULL * CYGNUM_HAL_RTC_DENOMINATOR / CYGNUM_HAL_RTC_NUMERATOR)
#define POLL_TICKS ((TICK_HZ + 19) / 20)

#ifdef CYGNUM_STINT_SAMPLE_VECTOR
#define SAMPLE_HZ CYGNUM_STINT_SAMPLE_HZ
#else
#define SAMPLE_HZ TICK_HZ
#endif

#ifdef CYGFUN_STINT_HEAP
#define EVENTS (CYGNUM_STINT_EVENTS | STINT_PROBE_HEAP)
#else
#define EVENTS (CYGNUM_STINT_EVENTS & ~STINT_PROBE_HEAP)
#endif

uint32_t stint_ecos_clock(void);

#if defined(CYGDAT_STINT_LINK_TCP)

#include <network.h>
#include <sys/ioctl.h>

static int listener = -1, host = -1;

static void write_link(const uint8_t *bytes, size_t size)
{
    while (size && host >= 0) {
        int written = write(host, bytes, size);
        if (written <= 0) {
            close(host);
            host = -1;
            return;
        }
        bytes += written;
        size -= (size_t)written;
    }
}

static int open_link(void)
{
    return 1;
}

static void start_listening(void)
{
    struct sockaddr_in address = {0};
    int yes = 1;
    address.sin_len = sizeof address;
    address.sin_family = AF_INET;
    address.sin_port = htons(CYGNUM_STINT_TCP_PORT);
    listener = socket(AF_INET, SOCK_STREAM, 0);
    if (listener >= 0 && (bind(listener, (struct sockaddr *)&address, sizeof address) != 0 ||
                          listen(listener, 1) != 0 || ioctl(listener, FIONBIO, &yes) != 0)) {
        close(listener);
        listener = -1;
    }
}

/* The latest host to call gets the stream, so one that vanished does not hold it for ever. */
static void tend_link(void)
{
    const struct timeval patience = {5, 0};
    int no = 0;
    if (listener < 0)
        start_listening();
    int caller = listener < 0 ? -1 : accept(listener, NULL, NULL);
    if (caller < 0)
        return;
    if (host >= 0)
        close(host);
    host = caller;
    ioctl(host, FIONBIO, &no);
    setsockopt(host, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    stint_probe_announce();
}

#elif defined(CYGDAT_STINT_LINK_SERIAL)

#include <cyg/io/io.h>

static cyg_io_handle_t line;

static void write_link(const uint8_t *bytes, size_t size)
{
    cyg_uint32 length = size;
    cyg_io_write(line, bytes, &length);
}

static int open_link(void)
{
    return cyg_io_lookup(CYGDAT_STINT_SERIAL_DEVICE, &line) == ENOERR;
}

#define tend_link() ((void)0)

#else

#ifdef CYGDAT_STINT_LINK_RTT
#define write_link stint_rtt_write
#elif defined(CYGDAT_STINT_LINK_OWN)
#define write_link stint_ecos_write
#else
#define write_link NULL
#endif
#define open_link() 1
#define tend_link() ((void)0)

#endif

#ifdef CYGFUN_STINT_PC_SAMPLER

/* A PC's wall clock interrupts at 1024 Hz, from another crystal than the tick's. */
enum {
    CMOS_INDEX = 0x70,
    CMOS_DATA = 0x71,
    CMOS_RATE = 0x8a, /* the top bit keeps NMIs off, as the HAL has them */
    CMOS_CONTROL = 0x8b,
    CMOS_STATUS = 0x8c,
    CMOS_1024_HZ = 0x26,
    CMOS_PERIODIC = 0x40,
};

static cyg_uint8 read_cmos(cyg_uint8 index)
{
    cyg_uint8 value;
    HAL_WRITE_UINT8(CMOS_INDEX, index);
    HAL_READ_UINT8(CMOS_DATA, value);
    return value;
}

static void write_cmos(cyg_uint8 index, cyg_uint8 value)
{
    HAL_WRITE_UINT8(CMOS_INDEX, index);
    HAL_WRITE_UINT8(CMOS_DATA, value);
}

static void rearm_sampler(cyg_vector_t vector, cyg_ucount32 count, cyg_addrword_t data)
{
    read_cmos(CMOS_STATUS);
}

static cyg_uint32 stint_sampler(cyg_vector_t vector, cyg_addrword_t data)
{
    cyg_interrupt_acknowledge(vector);
#ifdef CYGPKG_IO_WALLCLOCK
    /* Its driver guards the chip's index register with the scheduler's lock alone. */
    return CYG_ISR_HANDLED | CYG_ISR_CALL_DSR;
#else
    rearm_sampler(vector, 1, data);
    return CYG_ISR_HANDLED;
#endif
}

static void start_sampler(void)
{
    static cyg_interrupt interrupt;
    cyg_handle_t handle;
    cyg_interrupt_create(CYGNUM_STINT_SAMPLE_VECTOR, 0, 0, stint_sampler, rearm_sampler, &handle,
                         &interrupt);
    cyg_interrupt_attach(handle);
    write_cmos(CMOS_RATE, CMOS_1024_HZ);
    write_cmos(CMOS_CONTROL, read_cmos(CMOS_CONTROL) | CMOS_PERIODIC);
    read_cmos(CMOS_STATUS);
    cyg_interrupt_unmask(CYGNUM_HAL_INTERRUPT_SLAVE8259);
    cyg_interrupt_unmask(CYGNUM_STINT_SAMPLE_VECTOR);
}

#else
#define start_sampler() ((void)0)
#endif

static void run_sender(cyg_addrword_t unused)
{
    for (;;) {
        tend_link();
        stint_probe_poll();
        cyg_thread_delay(POLL_TICKS);
    }
}

int stint_ecos_start(void)
{
    static uint32_t buffer[STINT_PROBE_WORDS(CYGNUM_STINT_BUFFER_EVENTS)];
    static const struct stint_probe_config config = {
        .clock = stint_ecos_clock,
        .clock_hz = TICK_HZ * CYGNUM_KERNEL_COUNTERS_RTC_PERIOD,
        .sample_hz = SAMPLE_HZ,
        .events = EVENTS,
        .write = write_link,
        .buffer = buffer,
        .buffer_size = sizeof buffer,
    };
    static uint64_t stack[CYGNUM_HAL_STACK_SIZE_TYPICAL / sizeof(uint64_t)];
    static cyg_thread sender;
    cyg_handle_t handle;
    if (!open_link() || !stint_probe_start(&config))
        return 0;
    stint_probe_idle_task((const void *)cyg_thread_idle_thread());
    start_sampler();
    cyg_thread_create(CYGNUM_STINT_PRIORITY, run_sender, 0, "stint", stack, sizeof stack, &handle,
                      &sender);
    cyg_thread_resume(handle);
    return 1;
}
