/* The resumer has the link too, so the stub does not notice the recorder's death. It knows nothing
 * of how far the recorder had come: it begins a session of its own, and ends that in the usual way.
 */
#include "stub/resumer.h"

#include "base/clock.h"
#include "stub/target.h"

/* A target that runs may not answer at all. */
#define LAST_REPLY_NS NS_PER_S

/* The reply to the recorder's last request may still be coming. It comes before the empty one that
 * a stub gives to a request that it does not know. */
static void skip_last_reply(struct link *link)
{
    struct packets packets;
    uint64_t until_ns = clock_now_ns() + LAST_REPLY_NS;
    packets_init(&packets, link);
    packets_send(&packets, "vMustReplyEmpty");
    for (const char *reply; (reply = packets_receive(&packets, until_ns, false)) && *reply &&
                            clock_now_ns() < until_ns;)
        continue;
    packets_settle(&packets);
    packets_free(&packets);
}

/* A detach names the process, which is otherwise learnt from a thread that is stopped. */
static void learn_process(struct target *target)
{
    g_autoptr(GArray) threads = target_threads(target);
    if (threads->len)
        target->stopped = g_array_index(threads, struct stub_thread, 0);
}

static void resume_if_orphaned(void *context)
{
    struct stub_resumer *resumer = context;
    struct target target;
    struct error ignored;
    helper_await_parents_death(&resumer->process);
    skip_last_reply(resumer->link);
    target_open(&target, resumer->link, resumer->elf, &ignored);
    if (target.is_non_stop && !target.stopped.pid)
        learn_process(&target);
    target_close(&target);
    link_close(resumer->link);
}

bool stub_resumer_start(struct stub_resumer *resumer, struct link *link, struct module *elf,
                        struct error *error)
{
    *resumer = (struct stub_resumer){.link = link, .elf = elf};
    return helper_start(&resumer->process, "stint-resume", NULL, resume_if_orphaned, resumer) ||
           error_set_errno(error, "cannot start a process");
}
