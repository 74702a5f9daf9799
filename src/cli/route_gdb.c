/* Recording through a GDB stub: gdbserver, QEMU, OpenOCD or one in the firmware. */
#include "base/clock.h"
#include "cli/firmware.h"
#include "cli/interrupt.h"
#include "stub/resumer.h"
#include "stub/session.h"

#include <inttypes.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#define TICK_PERIOD_NS (200 * NS_PER_MS)
#define SHORTEST_SLICE_NS (NS_PER_MS / 10)

static const char *address;
static bool reads_ring;

static const struct option_spec options[] = {
    {"gdb", 0, OPTION_TEXT, &address, "ADDRESS",
     "sample through a GDB stub: HOST:PORT, a socket, DEVICE[:BAUD] or |COMMAND"},
    {"ring", 0, OPTION_FLAG, &reads_ring, NULL,
     "with --gdb, read what the probe keeps in RAM instead; -d goes on reading"},
    {0},
};

struct progress {
    struct recording *recording;
    uint64_t tick_ns;
};

static bool goes_on(void *context)
{
    struct progress *progress = context;
    if (interrupt_count())
        return false;
    if (clock_now_ns() < progress->tick_ns)
        return true;
    progress->tick_ns = clock_now_ns() + TICK_PERIOD_NS;
    return progress->recording->tick(progress->recording);
}

static bool write_stream(void *capture, const uint8_t *bytes, size_t size, struct error *error)
{
    return capture_write(capture, bytes, size, error);
}

/* From Linux 6.12, a thread with a shorter time slice preempts a busy one when it wakes, instead of
 * waiting for a tick. It takes no privilege, and gives no larger share of the CPU. */
static void ask_for_short_slices(void)
{
    /* The kernel's struct sched_attr, whose header clashes with <sched.h>. */
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime_ns, deadline_ns, period_ns;
    } attributes = {0};
    if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0 ||
        attributes.policy != SCHED_OTHER)
        return;
    attributes.runtime_ns = SHORTEST_SLICE_NS;
    syscall(SYS_sched_setattr, 0, &attributes, 0);
}

static void say_how_it_went(const struct stub_session *session)
{
    double elapsed_ns = (double)MAX(session->elapsed_ns, 1);
    double halted_percent = MIN(100 * (double)session->halted_ns / elapsed_ns, 100);
    if (session->program_ended)
        say("the program ended");
    if (!reads_ring && !session->samples)
        say("took no samples: no thread was running whenever the stub looked");
    else if (!reads_ring)
        sayf("took %" PRIu64 " samples, %.0f a second, of which %" PRIu64
             " have whole stacks; the target was halted %.0f%% of the time",
             session->samples, (double)session->samples * NS_PER_S / elapsed_ns,
             session->whole_stacks, halted_percent);
    else if (session->duration_ns)
        sayf("the target was halted %.0f%% of the time", halted_percent);
}

static bool record(struct recording *recording, const struct firmware *firmware, struct link *link,
                   struct error *error)
{
    struct raw_stream stream;
    struct progress progress = {recording};
    struct stub_session session = {link,
                                   firmware->store,
                                   firmware->elf,
                                   &stream,
                                   recording->settings->duration_ns,
                                   recording->settings->sampling.hz,
                                   goes_on,
                                   &progress};
    if (link_is_recording(link))
        return error_set(error, "%s is a file, not a stub; --probe reads a captured file", address);
    raw_stream_init(&stream, (struct output){recording->capture, write_stream});
    interrupt_catch();
    ask_for_short_slices(); /* only now, so that the stub and its program do not inherit them */
    bool is_good = reads_ring ? stub_read_ring(&session, error) : stub_sample(&session, error);
    if (stream.failed)
        is_good = error_set(error, "%s", stream.failure.text);
    else if (is_good)
        say_how_it_went(&session);
    else if (stream.bytes)
        error_prefix(error, "the trace ends early");
    raw_stream_free(&stream);
    return is_good;
}

static bool run(struct recording *recording, struct error *error)
{
    struct firmware firmware;
    if (!address || !firmware_elf) {
        recording->status = EXIT_USAGE;
        return error_set(error, address ? "--gdb needs --elf: the program that the target runs"
                                        : "--ring needs --gdb");
    }
    if ((!reads_ring &&
         !firmware_offers(recording, EVENTS_STACKS,
                          "a stub gives only stacks; the probe records more", error)) ||
        !firmware_open(&firmware, "--gdb", recording, error))
        return false;
    struct link *link = link_open(address, error);
    struct stub_resumer resumer = {0};
    recording->finished = link && stub_resumer_start(&resumer, link, firmware.elf, error) &&
                          record(recording, &firmware, link, error);
    helper_dismiss(&resumer.process);
    link_close(link);
    firmware_close(&firmware);
    return recording->finished;
}

static bool chosen(void)
{
    return address || reads_ring;
}

const struct route route_gdb = {options, chosen, firmware_prepare, run};
