/* Waits that go straight to a futex: GLib's and std::future's. */
#include "planted.h"

#include <future>
#include <glib.h>

static GMutex model_lock, view_lock, idle_lock;
static GCond idle_condition;
static std::promise<int> answer;

FRAME void read_model()
{
    g_mutex_lock(&model_lock);
    g_mutex_unlock(&model_lock);
    KEEP_FRAME();
}

FRAME void save_model()
{
    struct helper reader;
    g_mutex_lock(&model_lock);
    start(&reader, "reader", read_model);
    await_blocked(&reader);
    g_mutex_unlock(&model_lock);
    finish(&reader);
}

FRAME void await_answer()
{
    CHECK(answer.get_future().get() == 42);
}

FRAME void give_answer()
{
    struct helper asker;
    start(&asker, "asker", await_answer);
    await_blocked(&asker);
    answer.set_value(42);
    finish(&asker);
}

FRAME void await_work()
{
    g_mutex_lock(&idle_lock);
    for (;;)
        g_cond_wait(&idle_condition, &idle_lock);
}

static void leave_worker_idle()
{
    static struct helper worker;
    start(&worker, "worker", await_work);
    await_blocked(&worker);
    usleep(1200000);
}

FRAME void draw()
{
    g_mutex_lock(&view_lock);
    g_mutex_lock(&model_lock);
    KEEP_FRAME();
}

FRAME void update()
{
    static struct helper drawer;
    g_mutex_lock(&model_lock);
    start(&drawer, "drawer", draw);
    await_blocked(&drawer);
    g_mutex_lock(&view_lock);
    KEEP_FRAME();
}

/* Two threads deadlock, and this one goes on. */
static void deadlock()
{
    static struct helper updater;
    start(&updater, "updater", update);
    await_blocked(&updater);
    usleep(2000000);
}

/* Nobody is left to give the answer. */
static void hang()
{
    alarm(2);
    run_alone("asker", await_answer);
}

int main(int, char **argv)
{
    static const struct planted_case cases[] = {
        {"mutex", save_model},  {"future", give_answer}, {"idle", leave_worker_idle},
        {"deadlock", deadlock}, {"hang", hang},          {NULL, NULL},
    };
    run_cases(cases, argv + 1);
    _exit(0); /* without the promise's destructor, which would end a wait */
}
