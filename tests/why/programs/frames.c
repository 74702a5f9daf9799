/* GLib's main loop with a timer for each frame:  frames mutex|sleep|spawn|work|healthy */
#include "log.h"

#include <glib.h>
#include <string.h>

static GMutex model_lock;
static const char *scene;

static NAMED void save_settings(void)
{
    g_mutex_lock(&model_lock);
    g_usleep(120000);
    g_mutex_unlock(&model_lock);
}

static NAMED void await_vsync(void)
{
    g_usleep(120000);
}

static NAMED void poll_battery(void)
{
    g_spawn_command_line_sync("/bin/sleep 0.12", NULL, NULL, NULL, NULL);
}

static NAMED void lay_out(void)
{
    work_us(120000);
}

static gpointer save(gpointer unused)
{
    for (;;) {
        g_usleep(703000);
        if (strcmp(scene, "mutex") == 0)
            save_settings();
    }
    return unused;
}

static gboolean draw_frame(gpointer loop)
{
    static int frames;
    int64_t begin_ns = now_ns();
    g_mutex_lock(&model_lock);
    g_mutex_unlock(&model_lock);
    if (++frames % 45 == 0 && strcmp(scene, "sleep") == 0)
        await_vsync();
    if (frames % 45 == 0 && strcmp(scene, "spawn") == 0)
        poll_battery();
    if (frames % 45 == 0 && strcmp(scene, "work") == 0)
        lay_out();
    log_if_late(begin_ns);
    if (frames == 110)
        g_main_loop_quit(loop);
    return G_SOURCE_CONTINUE;
}

int main(int argc, char **argv)
{
    GMainLoop *loop = g_main_loop_new(NULL, FALSE);
    scene = argv[argc - 1];
    g_thread_new("saver", save, NULL);
    g_timeout_add(16, draw_frame, loop);
    g_main_loop_run(loop);
    return 0;
}
