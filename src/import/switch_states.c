#include "import/switch_states.h"

#include "format/linux_states.h"

#include <glib.h>

enum {
    ENOUGH_WAKEUPS = 8,
    CLEAR_MAJORITY = 4,
    SHIFTED_ZOMBIE = 0x40,
    SHIFTED_PARKED = 0x80,
};

static bool parse_number(struct span text, uint32_t *bits)
{
    if (!span_size(text) || !is_digit(*text.at))
        return false;
    g_autofree char *digits = g_strndup(text.at, span_size(text));
    *bits = (uint32_t)g_ascii_strtoull(digits, NULL, 0);
    return true;
}

/* The bit that was printed. No table has a letter for a preemption, so that is "R". Since 2023 the
 * plugin has the kernel's letters, so an exit that was seen counts for more than its X or Z. */
static uint32_t shifted_bits(const struct printed_state *printed)
{
    const char *letters = printed->by_plugin ? "SDTtZXxW" : "SDTtXZPI";
    char letter = *printed->text.at;
    const char *found = letter ? strchr(letters, letter) : NULL;
    uint32_t bits;
    if (parse_number(printed->text, &bits))
        return bits;
    if (letter == 'P' || (printed->exited && (letter == 'X' || letter == 'Z')))
        return SHIFTED_ZOMBIE;
    if (found)
        return 1U << (found - letters);
    return letter == 'R' ? SWITCH_BIT_IDLE_OR_PREEMPTED : SHIFTED_PARKED;
}

/* Those of the kernel's threads that go idle, as far as a name tells. */
static bool is_idling_kernel_thread(struct span name)
{
    return take_text(&name, "kworker/") || take_text(&name, "rcu_");
}

static enum thread_state plain_state(const struct printed_state *printed)
{
    uint32_t bits;
    if (parse_number(printed->text, &bits))
        return state_of_switch_bits(bits, printed->exited);
    return span_is(printed->text, "D|N") ? STATE_SLEEPING : state_of_letter(*printed->text.at);
}

void switch_set_printed_state(struct event *event, const struct printed_state *printed,
                              const struct state_survey *survey, bool has_wakeups)
{
    if (!span_size(printed->text) || *printed->text.at == '?')
        event->as.sched_switch.prev_state = printed->exited ? STATE_DEAD : STATE_UNKNOWN;
    else if (survey->is_shifted)
        switch_set_shifted_state(event, shifted_bits(printed),
                                 is_idling_kernel_thread(printed->thread_name), has_wakeups);
    else
        event->as.sched_switch.prev_state = plain_state(printed);
}

static void settle(struct state_survey *survey, bool is_shifted)
{
    survey->is_settled = true;
    survey->is_shifted = is_shifted;
}

void state_survey_switch(struct state_survey *survey, int64_t tid, struct span state,
                         int64_t next_tid)
{
    enum thread_state left =
        span_size(state) ? plain_state(&(struct printed_state){.text = state}) : STATE_UNKNOWN;
    if (tid == TID_IDLE && (left == STATE_READY || left == STATE_SLEEPING))
        settle(survey, left == STATE_SLEEPING);
    survey->unwoken_s += idmap_remove(&survey->away, (uint32_t)next_tid) == GINT_TO_POINTER('S');
    idmap_remove(&survey->away, (uint32_t)tid);
    if (left == STATE_SLEEPING || left == STATE_BLOCKED)
        idmap_put(&survey->away, (uint32_t)tid, GINT_TO_POINTER(left == STATE_BLOCKED ? 'D' : 'S'));
}

void state_survey_wakeup(struct state_survey *survey, int64_t woken_tid)
{
    int letter = GPOINTER_TO_INT(idmap_remove(&survey->away, (uint32_t)woken_tid));
    survey->woken_s += letter == 'S';
    survey->woken_d += letter == 'D';
}

/* Where no CPU was ever idle, the wakeups tell: a thread that left as a shifted "S" needs none. */
void state_survey_judge(struct state_survey *survey)
{
    if (survey->is_settled)
        return;
    if (survey->woken_s >= ENOUGH_WAKEUPS && survey->woken_s > survey->unwoken_s)
        settle(survey, false);
    else if (survey->woken_d >= ENOUGH_WAKEUPS && survey->unwoken_s &&
             MIN(survey->woken_d, survey->unwoken_s) > CLEAR_MAJORITY * survey->woken_s)
        settle(survey, true);
}
