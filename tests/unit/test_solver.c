/* The solver, on made-up polls. Times are in microseconds, and polls are 1000 apart. */
#include "format/packed_polls.h"
#include "resolve/solver/solver.h"

#include <glib.h>
#include <setjmp.h>
#include <stdbool.h>

#include <cmocka.h>

#define US 1000
#define OWN 9 /* the recorder's tid */
#define OWN_US 50
#define START_US 1000000

#define READY STATE_READY
#define ASLEEP STATE_SLEEPING
#define COUNTED (POLL_RAN | POLL_COUNTED)

struct scene {
    struct solver *solver;
    GArray *events;
    int64_t now_us;
    int other_cpus;
};

/* What a poll says of a thread. A `left` of 0 is unknown, and a `prio` of 0 is normal. */
struct seen {
    int tid, pid, cpu, state, prio;
    unsigned flags, run, sleeps, preemptions, left, earlier;
};

static void keep(void *events, struct event *event)
{
    g_array_append_val((GArray *)events, *event);
}

static void keep_copy(void *events, const struct event *event)
{
    g_array_append_vals(events, event, 1);
}

static uint64_t time_ns(int64_t time_us)
{
    return (uint64_t)(START_US + time_us) * US;
}

static void poll_with(struct scene *scene, unsigned flags)
{
    scene->now_us += 1000;
    struct event record = event_make(KIND_POLL, time_ns(scene->now_us), 0, OWN);
    record.as.poll.own_ns = (uint64_t)OWN_US * US;
    record.as.poll.flags = flags;
    record.as.poll.other_cpus = (unsigned)scene->other_cpus;
    solver_push(scene->solver, &record);
}

static void poll(struct scene *scene)
{
    poll_with(scene, POLL_SETTLED);
}

static void see(struct scene *scene, struct seen seen)
{
    struct event record = event_make(KIND_POLL_THREAD, time_ns(scene->now_us), seen.cpu, seen.tid);
    record.as.poll_thread.flags = seen.flags | (seen.left ? POLL_LEFT : 0);
    record.as.poll_thread.state = (unsigned)seen.state;
    record.as.poll_thread.prio = seen.prio ? seen.prio : PRIO_NORMAL;
    record.as.poll_thread.run_ns = (uint64_t)seen.run * US;
    record.as.poll_thread.pid_below = seen.pid ? seen.tid - seen.pid : 0;
    record.as.poll_thread.sleeps = seen.sleeps;
    record.as.poll_thread.preemptions = seen.preemptions;
    record.as.poll_thread.left_ago_ns = (scene->now_us - seen.left) * US;
    record.as.poll_thread.earlier_ns = (uint64_t)seen.earlier * US;
    solver_push(scene->solver, &record);
}
#define SEE(...) see(scene, (struct seen){__VA_ARGS__})

static void see_process(struct scene *scene, int pid, unsigned run_us)
{
    struct event record = event_make(KIND_POLL_PROCESS, time_ns(scene->now_us), 0, pid);
    record.as.poll_process.run_ns = (uint64_t)run_us * US;
    solver_push(scene->solver, &record);
}

static int us_of(uint64_t event_ns)
{
    return (int)((event_ns + US / 2) / US - START_US);
}

/* The stints of `tid` as "begin-end", each edge with "~uncertainty" if it has any, then the state.
 */
static void expect(struct scene *scene, int tid, const char *expected)
{
    g_autoptr(GString) text = g_string_new(NULL);
    poll(scene);
    solver_flush(scene->solver);
    for (guint i = 0; i < scene->events->len; i++) {
        const struct event *event = &g_array_index(scene->events, struct event, i);
        if (event->kind != KIND_SWITCH ||
            (event->tid != tid && event->as.sched_switch.next_tid != tid) ||
            (event->tid == tid && !text->len))
            continue;
        g_string_append_printf(text, event->tid == tid ? "-%d" : " %d", us_of(event->time_ns));
        if (event->as.sched_switch.uncertainty_ns)
            g_string_append_printf(text, "~%d", (int)(event->as.sched_switch.uncertainty_ns / US));
        if (event->tid == tid)
            g_string_append_c(text, "?XRSDTZ"[event->as.sched_switch.prev_state]);
    }
    assert_string_equal(g_strchug(text->str), expected);
}

static const struct event *find(const struct scene *scene, enum kind kind, int64_t first_field)
{
    for (guint i = 0; i < scene->events->len; i++) {
        const struct event *event = &g_array_index(scene->events, struct event, i);
        if (event->kind == kind && (int64_t)event->as.field[0] == first_field)
            return event;
    }
    fail_msg("no record of kind %d", kind);
    return NULL;
}

static int begin(void **state)
{
    struct scene *scene = *state = g_new0(struct scene, 1);
    scene->events = g_array_new(false, false, sizeof(struct event));
    scene->solver = solver_new(keep, scene->events);
    scene->now_us = -1000;
    poll(scene);
    return 0;
}

static int end(void **state)
{
    struct scene *scene = *state;
    solver_free(scene->solver);
    g_array_unref(scene->events);
    g_free(scene);
    return 0;
}

static void a_run_across_polls_is_joined_to_them(void **state)
{
    struct scene *scene = *state;
    poll(scene);
    SEE(.tid = 1, .state = READY, .run = 300);
    poll(scene);
    SEE(.tid = 1, .state = READY, .run = 950);
    poll(scene);
    SEE(.tid = 1, .state = STATE_BLOCKED, .run = 800);
    expect(scene, 1, "700~650-1000R 1050-2000R 2050-2850~150D");
    assert_int_equal(us_of(find(scene, KIND_WAKEUP, 1)->time_ns), 700);
}

static void a_run_between_polls_floats_within_its_bound(void **state)
{
    struct scene *scene = *state;
    poll(scene);
    SEE(.tid = 1, .state = ASLEEP, .run = 150);
    expect(scene, 1, "450~550-600~550S");
}

static void the_kernels_record_makes_edges_exact(void **state)
{
    struct scene *scene = *state;
    poll(scene);
    SEE(.tid = 1, .state = READY, .flags = COUNTED, .run = 600, .preemptions = 2, .left = 1000);
    SEE(.tid = 2, .state = ASLEEP, .prio = 49, .flags = COUNTED, .run = 100, .sleeps = 1,
        .left = 600);
    expect(scene, 2, "500-600S");
    expect(scene, 1, "300-500R 600-1000R");
    assert_int_equal(find(scene, KIND_SWITCH, 2)->as.sched_switch.next_prio, 49);
}

/* Linux 2.6 forgets when a real-time thread left. */
static void a_thread_without_a_record_is_fitted_into_its_victim(void **state)
{
    struct scene *scene = *state;
    SEE(.tid = 1, .state = READY);
    poll(scene);
    SEE(.tid = 1, .state = ASLEEP, .flags = COUNTED, .run = 400, .sleeps = 1, .preemptions = 1,
        .left = 550);
    SEE(.tid = 2, .state = ASLEEP, .prio = 49, .flags = COUNTED, .run = 100, .sleeps = 1);
    expect(scene, 2, "250~200-350~200S");
    expect(scene, 1, "50-250~200R 350~200-550S");
}

static void one_reading_at_its_end_vouches_for_a_burst(void **state)
{
    struct scene *scene = *state;
    poll(scene);
    SEE(.tid = 1, .state = READY, .run = 300);
    poll(scene);
    SEE(.tid = 1, .state = ASLEEP, .flags = COUNTED, .run = 200, .sleeps = 1, .left = 1250);
    expect(scene, 1, "700-1000R 1050-1250S");
}

static void a_late_claim_goes_back_to_where_it_was(void **state)
{
    struct scene *scene = *state;
    for (int i = 0; i < 20; i++)
        poll(scene);
    SEE(.tid = 1, .state = ASLEEP, .flags = COUNTED, .run = 1200, .sleeps = 1, .preemptions = 1,
        .left = 4500, .earlier = 19000);
    expect(scene, 1, "3250-4000R 4050-4500S");
}

static void a_late_claim_without_a_record_is_as_unsure_as_its_window(void **state)
{
    struct scene *scene = *state;
    for (int i = 0; i < 20; i++)
        poll(scene);
    SEE(.tid = 1, .state = ASLEEP, .run = 150, .earlier = 19000);
    expect(scene, 1, "10450~20550-10600~20550S");
}

static void siblings_are_told_apart_by_priority_and_counts(void **state)
{
    struct scene *scene = *state;
    SEE(.tid = 1, .state = READY);
    SEE(.tid = 2, .pid = 1, .state = READY);
    SEE(.tid = 3, .pid = 1, .state = READY, .prio = 49);
    poll(scene);
    see_process(scene, 1, 950);
    SEE(.tid = 3, .pid = 1, .state = READY, .prio = 130); /* it lost what it had inherited */
    SEE(.tid = 2, .pid = 1, .state = READY, .flags = COUNTED, .preemptions = 1);
    poll(scene);
    see_process(scene, 1, 950);
    SEE(.tid = 2, .pid = 1, .state = READY, .flags = POLL_COUNTED);
    SEE(.tid = 3, .pid = 1, .state = READY, .prio = 49);
    expect(scene, 2, "50~950-1000~950R");
    expect(scene, 3, "1050~950-2000~950R");
    expect(scene, 1, "");
}

static void time_of_no_known_thread_is_unknown_and_not_idle(void **state)
{
    struct scene *scene = *state;
    poll(scene);
    see_process(scene, 1, 950);
    poll_with(scene, POLL_STRANGERS);
    expect(scene, TID_UNKNOWN, "50~950-1000~950? 1050-2000?");
    expect(scene, TID_IDLE, "2050");
}

static void without_accounting_a_change_is_put_in_the_middle(void **state)
{
    struct scene *scene = *state;
    poll_with(scene, POLL_UNTIMED);
    SEE(.tid = 1, .state = READY);
    poll_with(scene, POLL_UNTIMED);
    SEE(.tid = 2, .state = READY, .prio = 49);
    SEE(.tid = 1, .state = READY);
    expect(scene, 1, "525~475-1000~950R 1050~950-1525~475R");
    expect(scene, 2, "1525~475-2000~950R");
}

static void a_run_that_only_a_count_shows_gets_a_token(void **state)
{
    struct scene *scene = *state;
    for (int i = 0; i < 9; i++)
        poll_with(scene, POLL_UNTIMED);
    SEE(.tid = 1, .state = ASLEEP, .flags = POLL_MISSED, .sleeps = 1, .earlier = 8000);
    expect(scene, 1, "4515~4485-4535~4485S");
}

static void a_starved_thread_is_woken_without_running(void **state)
{
    struct scene *scene = *state;
    SEE(.tid = 1, .state = READY, .prio = 10);
    poll(scene);
    SEE(.tid = 1, .state = READY, .prio = 10, .run = 950);
    SEE(.tid = 2, .state = READY);
    expect(scene, 2, "");
    const struct event *wakeup = find(scene, KIND_WAKEUP, 2);
    assert_int_equal(us_of(wakeup->time_ns), 500);
    assert_int_equal(wakeup->as.wakeup.uncertainty_ns, 500 * US);
}

static void a_thread_that_waits_at_the_poll_ran_just_before_the_others(void **state)
{
    struct scene *scene = *state;
    poll(scene);
    SEE(.tid = 1, .state = READY, .run = 200);
    SEE(.tid = 2, .state = READY, .flags = COUNTED, .run = 100, .preemptions = 1, .left = 1000);
    expect(scene, 1, "700~650-900~850R");
}

static void idle_time_shows_that_a_runnable_thread_slept(void **state)
{
    struct scene *scene = *state;
    SEE(.tid = 1, .state = READY);
    poll(scene);
    SEE(.tid = 1, .state = READY, .run = 400);
    expect(scene, 1, "50~950-250~750S 800~750-1000~950R");
}

static void poll_balanced(struct scene *scene, unsigned idle_stints, unsigned unexplained)
{
    scene->now_us += 1000;
    struct event record = event_make(KIND_POLL, time_ns(scene->now_us), 0, OWN);
    record.as.poll.own_ns = (uint64_t)OWN_US * US;
    record.as.poll.flags = POLL_SETTLED | POLL_BALANCED;
    record.as.poll.idle_stints = idle_stints;
    record.as.poll.unexplained = unexplained;
    solver_push(scene->solver, &record);
}

/* Linux 2.6 has the times of neither. The less urgent had one stint, and most likely the last. */
static void a_stage_of_a_pipeline_is_not_drawn_inside_the_next(void **state)
{
    struct scene *scene = *state;
    poll_balanced(scene, 1, 0);
    SEE(.tid = 1, .state = ASLEEP, .prio = 39, .flags = COUNTED, .run = 200, .sleeps = 1);
    SEE(.tid = 2, .state = READY, .prio = 49, .flags = COUNTED, .run = 300, .preemptions = 1);
    poll_balanced(scene, 1, 0);
    SEE(.tid = 2, .state = ASLEEP, .prio = 49, .flags = COUNTED, .run = 100, .sleeps = 1);
    expect(scene, 2, "700~450-1000~200R 1050-1150S");
    expect(scene, 1, "500~450-700~450S");
}

static void time_with_no_idle_stint_is_unknown(void **state)
{
    struct scene *scene = *state;
    poll_balanced(scene, 0, 1);
    expect(scene, TID_UNKNOWN, "50-1000?");
}

static void packed_polls_come_back_to_the_microsecond(void **state)
{
    struct scene *scene = *state;
    struct poll_packer packer;
    uint8_t bytes[2 * PACKED_RECORD_MOST];
    struct event sent[] = {event_make(KIND_POLL, time_ns(1234), 1, OWN),
                           event_make(KIND_POLL_THREAD, time_ns(1234), 0, 4000000)};
    sent[1].as.poll_thread.left_ago_ns = -5120;
    sent[1].as.poll_thread.run_ns = UINT64_C(3000000) * US;
    poll_packer_reset(&packer, time_ns(0));
    uint8_t *end = poll_packer_put(&packer, &sent[1], poll_packer_put(&packer, &sent[0], bytes));
    struct event packed = event_make(KIND_PACKED_POLLS, time_ns(0), 0, OWN);
    for (size_t size = 0; size <= (size_t)(end - bytes); size++) {
        g_array_set_size(scene->events, 0);
        event_set_data(&packed, bytes, size);
        polls_unpack(&packed, keep_copy, scene->events);
        assert_int_equal(scene->events->len == 2, bytes + size == end);
    }
    const struct event *got = (const struct event *)scene->events->data;
    assert_true(got[0].tid == OWN && got[0].cpu == 1 && us_of(got[0].time_ns) == 1234);
    assert_true(got[1].tid == 4000000 && got[1].as.poll_thread.left_ago_ns == -5120);
    assert_in_range(got[1].as.poll_thread.run_ns, UINT64_C(3000000) * US - US,
                    UINT64_C(3000000) * US + US);
}

/* The polls are on CPU 0, and the first of them at 1000. */
static struct scene *with_two_cpus(void **state)
{
    struct scene *scene = *state;
    solver_flush(scene->solver);
    scene->other_cpus = 1;
    poll(scene);
    return scene;
}

/* On another CPU a running thread's time is counted only at ticks. */
static void lumps_of_another_cpu_make_one_stint(void **state)
{
    struct scene *scene = with_two_cpus(state);
    poll(scene);
    SEE(.tid = 1, .cpu = 1, .state = READY);
    poll(scene);
    poll(scene);
    SEE(.tid = 1, .cpu = 1, .state = READY, .flags = COUNTED, .run = 2100, .left = 3700);
    poll(scene);
    poll(scene);
    SEE(.tid = 1, .cpu = 1, .state = ASLEEP, .flags = COUNTED, .run = 1500, .sleeps = 1,
        .left = 5200);
    expect(scene, 1, "1600-5200S");
    assert_int_equal(find(scene, KIND_SWITCH, 1)->cpu, 1);
}

static void a_run_on_another_cpu_may_begin_before_the_poll_that_missed_it(void **state)
{
    struct scene *scene = with_two_cpus(state);
    poll(scene);
    poll(scene);
    SEE(.tid = 1, .cpu = 1, .state = ASLEEP, .flags = COUNTED, .run = 900, .sleeps = 1,
        .left = 2300);
    expect(scene, 1, "1400-2300S");
}

static void a_thread_is_followed_from_one_cpu_to_another(void **state)
{
    struct scene *scene = with_two_cpus(state);
    poll(scene);
    SEE(.tid = 1, .cpu = 1, .state = READY, .flags = COUNTED, .run = 500, .left = 1900);
    poll(scene);
    SEE(.tid = 1, .state = ASLEEP, .flags = COUNTED, .run = 600, .sleeps = 1, .preemptions = 1,
        .left = 2900);
    poll(scene);
    SEE(.tid = 2, .cpu = 1, .state = ASLEEP, .flags = COUNTED, .run = 1000, .sleeps = 1,
        .left = 3300);
    expect(scene, 1, "1400-2300R 2700-2900S");
}

static void a_switch_that_nothing_explains_makes_its_run_unsure(void **state)
{
    struct scene *scene = with_two_cpus(state);
    poll(scene);
    SEE(.tid = 1, .cpu = 1, .state = ASLEEP, .flags = COUNTED | POLL_STAYED, .run = 400,
        .sleeps = 2, .left = 1800);
    expect(scene, 1, "1400~10400-1600~10600S 1600~10600-1800S");
}

static void without_records_the_polls_bound_a_run_on_another_cpu(void **state)
{
    struct scene *scene = with_two_cpus(state);
    poll(scene);
    SEE(.tid = 1, .cpu = 1, .state = READY);
    poll(scene);
    poll(scene);
    SEE(.tid = 1, .cpu = 1, .state = ASLEEP, .run = 2600);
    expect(scene, 1, "1200~800-3800~2800S");
}

/* Whatever a board sends, each CPU's switches form a chain that does not go back in time. */
static void nonsense_gives_a_consistent_trace(void **state)
{
    struct scene *scene = with_two_cpus(state);
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (int i = 0; i < 200000; i++) {
        int tid = g_rand_int_range(random, 1, 8);
        unsigned run = g_rand_int(random) >> g_rand_int_range(random, 18, 32);
        if (i % 4 == 0)
            poll_with(scene, g_rand_int(random) % 32);
        else if (i % 7 == 0)
            see_process(scene, tid / 2 + 1, run);
        else
            SEE(tid, tid / 2 + 1, g_rand_int_range(random, -1, 3), g_rand_int_range(random, 0, 8),
                g_rand_int_range(random, 90, 110), g_rand_int(random) % 128, run % 3 ? run : 0,
                g_rand_int(random) % 6, g_rand_int(random) % 3,
                (unsigned)(scene->now_us + g_rand_int_range(random, -3000, 1000)), i % 3 ? 0 : run);
    }
    solver_flush(scene->solver);
    struct event last[2] = {{.as.sched_switch.next_tid = TID_UNKNOWN},
                            {.as.sched_switch.next_tid = TID_UNKNOWN}};
    assert_true(scene->events->len > 100000);
    for (guint i = 0; i < scene->events->len; i++) {
        const struct event *event = &g_array_index(scene->events, struct event, i);
        assert_in_range(event->time_ns, time_ns(0), time_ns(scene->now_us));
        if (event->kind != KIND_SWITCH)
            continue;
        assert_true(event->tid == last[event->cpu].as.sched_switch.next_tid);
        assert_true(event->time_ns >= last[event->cpu].time_ns);
        last[event->cpu] = *event;
        int64_t next_tid = event->as.sched_switch.next_tid;
        assert_true(next_tid <= 0 || next_tid != last[!event->cpu].as.sched_switch.next_tid);
    }
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, begin, end)
    const struct CMUnitTest tests[] = {
        TEST(a_run_across_polls_is_joined_to_them),
        TEST(a_run_between_polls_floats_within_its_bound),
        TEST(the_kernels_record_makes_edges_exact),
        TEST(a_thread_without_a_record_is_fitted_into_its_victim),
        TEST(one_reading_at_its_end_vouches_for_a_burst),
        TEST(a_late_claim_goes_back_to_where_it_was),
        TEST(a_late_claim_without_a_record_is_as_unsure_as_its_window),
        TEST(siblings_are_told_apart_by_priority_and_counts),
        TEST(time_of_no_known_thread_is_unknown_and_not_idle),
        TEST(without_accounting_a_change_is_put_in_the_middle),
        TEST(a_run_that_only_a_count_shows_gets_a_token),
        TEST(a_starved_thread_is_woken_without_running),
        TEST(a_thread_that_waits_at_the_poll_ran_just_before_the_others),
        TEST(idle_time_shows_that_a_runnable_thread_slept),
        TEST(a_stage_of_a_pipeline_is_not_drawn_inside_the_next),
        TEST(time_with_no_idle_stint_is_unknown),
        TEST(packed_polls_come_back_to_the_microsecond),
        TEST(lumps_of_another_cpu_make_one_stint),
        TEST(a_run_on_another_cpu_may_begin_before_the_poll_that_missed_it),
        TEST(a_thread_is_followed_from_one_cpu_to_another),
        TEST(a_switch_that_nothing_explains_makes_its_run_unsure),
        TEST(without_records_the_polls_bound_a_run_on_another_cpu),
        TEST(nonsense_gives_a_consistent_trace),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
