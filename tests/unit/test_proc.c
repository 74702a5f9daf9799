/* The parsers of /proc, on text in the forms of Linux 2.6 and 6, with names that imitate it. */
#include "format/kinds.h"
#include "linux/interrupts.h"
#include "linux/proc.h"
#include "linux/thread_counters.h"

#include <glib.h>
#include <setjmp.h>
#include <string.h>

#include <cmocka.h>

static char *sched_text(const char *name, const char *between, unsigned sleeps)
{
    return g_strdup_printf("%s (7, #threads: 1)\n-----\n"
                           "se.exec_start           :       2089345.970996\n"
                           "se.vruntime             :            -5.609802\n"
                           "se.sum_exec_runtime     :            12.000034\n%s"
                           "nr_switches             :                   44\n"
                           "nr_voluntary_switches   : %20u\n"
                           "nr_involuntary_switches :                    3\n"
                           "prio                    :                   -1\n%s"
                           "clock-delta             :                   80\n",
                           name, between, sleeps, between);
}

static void sched_is_read_wherever_its_lines_are(void **state)
{
    static const char *const names[] = {"plain", "\nprio :5\nnr_vol 9", "\nse.exec_start"};
    static const char *const additions[] = {"", "se.nr_migrations : 0\n", ""};
    struct sched_lines lines = {{0}, {0}};
    struct thread_counters counters;
    (void)state;
    for (unsigned i = 0; i < 9; i++) {
        g_autofree char *text = sched_text(names[i % 3], additions[i / 3], 1000 * i);
        assert_true(sched_parse(text, strlen(text), &lines, &counters));
        assert_int_equal(counters.left_ns, 2089345970996);
        assert_int_equal(counters.run_ns, 12000034);
        assert_int_equal(counters.sleeps, 1000 * i);
        assert_int_equal(counters.preemptions, 3);
        assert_true(counters.prio == -1);
    }
    assert_false(sched_parse("prio : 3\n", 9, &lines, &counters));
}

static void status_is_read_from_its_end(void **state)
{
    static const char text[] = "Name:\tnonvoluntary_ct\nvoluntary_ctxt_switches:\t41\n"
                               "nonvoluntary_ctxt_switches:\t7\nx86_Thread_features:\t\n";
    struct thread_counters counters;
    (void)state;
    assert_true(status_parse(text, sizeof text - 1, &counters));
    assert_int_equal(counters.sleeps, 41);
    assert_int_equal(counters.preemptions, 7);
    assert_false(status_parse("Name:\tx\n", 8, &counters));
}

static void stat_shows_an_inherited_priority(void **state)
{
    struct proc_stat stat;
    (void)state;
    assert_true(
        proc_parse_stat("7 (a) R 1 (b) D 1 7 7 0 -1 64 5 0 6 0 1 2 0 0 -51 0 3 0 99 4096 1 9 "
                        "1 2 3 4 5 0 0 0 0 0 0 0 17 1 10 1 0 0 0\n",
                        &stat));
    assert_string_equal(stat.name, "a) R 1 (b");
    assert_int_equal(stat.state, STATE_BLOCKED);
    assert_int_equal(stat.prio, 49);
    assert_int_equal(stat.base_prio, 89);
    assert_int_equal(stat.cpu, 1);
    assert_false(proc_parse_stat("7 (cut) S 1 7", &stat));
}

static void list_line(void *text, const struct interrupt_line *line)
{
    g_string_append_printf(text, "%x=%d %.*s;", line->irq, (int)line->count, (int)line->name_size,
                           line->name);
}

static void interrupts_are_summed_over_cpus(void **state)
{
    g_autoptr(GString) lines = g_string_new(NULL);
    (void)state;
    interrupts_parse("           CPU0       CPU1\n"
                     " 18:         30         12   IO-APIC   4-edge      eth0, ttyS0\n"
                     "LOC:          5          6   Local timer interrupts\n"
                     "Err:          0\n",
                     false, list_line, lines);
    assert_string_equal(lines->str,
                        "12=42 eth0, ttyS0;20000=11 Local timer interrupts;20001=0 Err;");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sched_is_read_wherever_its_lines_are),
        cmocka_unit_test(status_is_read_from_its_end),
        cmocka_unit_test(stat_shows_an_inherited_priority),
        cmocka_unit_test(interrupts_are_summed_over_cpus),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
