/* kiosk SCENE: a GLib main loop with a thread pool and a catalogue behind a GRWLock. */
#include <glib.h>

#include "unseen.h"

enum {
    PERIOD_MS = 25
};

static const char *scene;
static int faults;
static int64_t due_ns;
static GThreadPool *decoders;
static GAsyncQueue *decoded;
static GRWLock catalogue;

static NAMED void decode_poster(void)
{
    spin_us(130000);
}

static void decode(gpointer picture, G_GNUC_UNUSED gpointer unused)
{
    name_thread("decoder");
    spin_us(1000);
    if (g_str_equal(scene, "pool-reply") && trouble_due(&faults))
        decode_poster();
    g_async_queue_push(decoded, picture);
}

static NAMED void fetch_prices(void)
{
    g_usleep(150000);
}

static gpointer synchronise(gpointer unused)
{
    while (running()) {
        g_usleep(110000);
        g_rw_lock_writer_lock(&catalogue);
        spin_us(400);
        if (g_str_equal(scene, "catalogue") && trouble_due(&faults))
            fetch_prices();
        g_rw_lock_writer_unlock(&catalogue);
    }
    return unused;
}

static gboolean redraw(gpointer loop)
{
    int64_t begin_ns = now_ns();
    g_thread_pool_push(decoders, loop, NULL);
    g_async_queue_pop(decoded);
    g_rw_lock_reader_lock(&catalogue);
    spin_us(1000);
    g_rw_lock_reader_unlock(&catalogue);
    finish_job(due_ns);
    due_ns = MAX(begin_ns + PERIOD_MS * MS, now_ns());
    if (!running())
        g_main_loop_quit(loop);
    return G_SOURCE_CONTINUE;
}

int main(int argc, char **argv)
{
    scene = argc == 2 ? argv[1] : "";
    start_ns = now_ns();
    GMainLoop *loop = g_main_loop_new(NULL, FALSE);
    decoded = g_async_queue_new();
    decoders = g_thread_pool_new(decode, NULL, 2, TRUE, NULL);
    g_thread_unref(g_thread_new("price-sync", synchronise, NULL));
    due_ns = now_ns() + PERIOD_MS * MS;
    g_timeout_add(PERIOD_MS, redraw, loop);
    g_main_loop_run(loop);
    return 0;
}
