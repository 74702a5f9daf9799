/* The write function for a debug probe: an RTT channel named "stint". */
#include "stint_probe.h"

#if STINT_PROBE_ON && STINT_PROBE_RTT

#include "format/rtt.h"
#include "probe_state.h"

#define RTT_SIZE ((uint32_t)STINT_PROBE_RTT)
#if STINT_PROBE_RTT < 1024
#error "stint: STINT_PROBE_RTT is the size of a buffer, and must be at least 1024"
#endif

/* A debug probe reads RAM behind the data cache, so all that it needs can be put elsewhere. Such a
 * section is seldom cleared at reset, and nothing here counts on that. */
#ifdef STINT_PROBE_RTT_SECTION
#define SEEN_BY_HOST __attribute__((section(STINT_PROBE_RTT_SECTION)))
#else
#define SEEN_BY_HOST
#endif

static SEEN_BY_HOST volatile struct {
    struct rtt_header header;
    struct rtt_channel channel;
} stint_rtt_block;
static SEEN_BY_HOST volatile uint8_t stint_rtt_buffer[STINT_PROBE_RTT] __attribute__((aligned(4)));
/* stint finds the channel through this. */
SEEN_BY_HOST volatile struct rtt_channel *volatile stint_rtt_channel;

static struct {
    uint32_t read, read_ticks; /* where the host was last seen, and since when */
    uint8_t is_open, has_reader;
} stint_rtt;

/* The host must see the bytes before their count, and a Cortex-M7 reorders writes. */
static inline __attribute__((always_inline)) void order_writes(void)
{
#if STINT_CPU_CORTEX_M
    __asm__ volatile("dmb" ::: "memory");
#elif defined(__riscv)
    __asm__ volatile("fence w, w" ::: "memory");
#elif defined(__powerpc__)
    __asm__ volatile("sync" ::: "memory");
#endif
}

static void open_channel(volatile struct rtt_channel *channel)
{
    channel->name = probe_address("stint");
    channel->buffer = (uint32_t)(uintptr_t)stint_rtt_buffer;
    channel->written = 0;
    channel->read = 0;
    channel->flags = 0;
    order_writes();
    channel->size = RTT_SIZE;
    stint_rtt_channel = channel;
    stint_rtt.is_open = 1;
}

static void open_own_block(void)
{
    /* Backwards, so that a tool that searches memory for the id finds only the block. */
    static const char backwards[sizeof stint_rtt_block.header.id] = "\0\0\0\0\0\0TTR REGGES";
    stint_rtt_block.header.up_channels = 1;
    stint_rtt_block.header.down_channels = 0;
    open_channel(&stint_rtt_block.channel);
    order_writes();
    for (unsigned i = 0; i < sizeof backwards; i++)
        stint_rtt_block.header.id[sizeof backwards - 1 - i] = backwards[i];
}

int stint_rtt_share(void *control_block)
{
    struct rtt_header *header = control_block;
    struct rtt_channel *channels = (struct rtt_channel *)(header + 1);
    /* From the last, since applications count theirs up from the terminal's, which is 0. */
    for (int number = (int)header->up_channels - 1; number > 0; number--) {
        if (!channels[number].buffer) {
            open_channel(&channels[number]);
            return number;
        }
    }
    return -1;
}

int stint_rtt_has_room(void)
{
    if (!stint_rtt.is_open)
        return 1;
    volatile struct rtt_channel *channel = stint_rtt_channel;
    uint32_t read = channel->read % RTT_SIZE;
    if (read != stint_rtt.read) {
        if (!stint_rtt.has_reader)
            stint_probe_announce();
        stint_rtt.has_reader = 1;
        stint_rtt.read = read;
        stint_rtt.read_ticks = stint_probe.shared.ticks;
    }
    if ((read + RTT_SIZE - 1 - channel->written) % RTT_SIZE >= STINT_PROBE_FRAME_SIZE)
        return 1;
    if (stint_rtt.has_reader &&
        stint_probe.shared.ticks - stint_rtt.read_ticks < stint_probe.shared.settings.clock_hz)
        return 0;
    /* Nobody reads. Whoever comes is to get the present, and not what filled the ring long ago. */
    stint_rtt.has_reader = 0;
    channel->written = read;
    return 1;
}

void stint_rtt_write(const uint8_t *bytes, size_t size)
{
    if (!stint_rtt.is_open)
        open_own_block();
    volatile struct rtt_channel *channel = stint_rtt_channel;
    uint32_t written = channel->written;
    if ((channel->read + RTT_SIZE - 1 - written) % RTT_SIZE < size)
        return;
    while (size--) {
        stint_rtt_buffer[written++] = *bytes++;
        written = written == RTT_SIZE ? 0 : written;
    }
    order_writes();
    channel->written = written;
}

#endif
