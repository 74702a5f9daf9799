#include "import/line.h"

#include "base/clock.h"
#include "format/kinds.h"

static bool take_last_time(struct span *text, struct line *line)
{
    static const uint32_t scales[] = {1000000000, 100000000, 10000000, 1000000, 100000,
                                      10000,      1000,      100,      10,      1};
    const char *end = text->end;
    int64_t seconds = 0;
    int64_t fraction;
    if (!take_last_number(text, &fraction, false))
        return false;
    size_t digits = (size_t)(end - text->end);
    line->whole_seconds = !take_last_text(text, ".");
    if (!line->whole_seconds &&
        (digits > 9 || !take_last_number(text, &seconds, false) || seconds > UINT32_MAX))
        return false;
    line->time_ns = line->whole_seconds
                        ? 0
                        : (uint64_t)seconds * NS_PER_S + (uint64_t)fraction * scales[digits];
    return text->end > text->at && (is_blank(text->end[-1]) || text->end[-1] == ']');
}

/* The latency layout has microseconds since the trace began, and a mark for a long delay. */
static bool take_last_latency_time(struct span *text, struct line *line)
{
    struct span rest = *text;
    int64_t time_us;
    if (rest.end > rest.at && rest.end[-1] && strchr(" +!#*@$", rest.end[-1]))
        rest.end--;
    if (!take_last_text(&rest, "us") || !take_last_number(&rest, &time_us, false) ||
        (uint64_t)time_us > UINT32_MAX * (NS_PER_S / NS_PER_US))
        return false;
    line->whole_seconds = false;
    line->time_ns = (uint64_t)time_us * NS_PER_US;
    *text = rest;
    return true;
}

static bool take_last_cpu(struct span *text, struct line *line)
{
    struct span rest = *text;
    int64_t cpu;
    if (!take_last_text(&rest, "]") || !take_last_number(&rest, &cpu, true) ||
        !take_last_text(&rest, "[") || cpu >= CPU_LIMIT)
        return false;
    line->cpu = cpu < 0 ? CPU_NONE : (int)cpu;
    *text = span_trimmed(rest);
    return true;
}

static bool are_flags(struct span flags)
{
    return span_size(flags) >= 3 && span_size(flags) <= 8;
}

/* The third flag says if it was in an interrupt. */
static bool is_in_irq(struct span flags)
{
    return flags.at[2] != '.' && strchr("hHszZ", flags.at[2]);
}

/* ftrace's flags stand between the CPU and the time: "[001] d..3", or "1d..3" in the latency
 * layout. */
static void take_last_cpu_and_flags(struct span *text, struct line *line)
{
    struct span rest = *text;
    struct span flags;
    int64_t cpu;
    if (take_last_cpu(text, line) || !take_after_last(&rest, " ", &flags))
        return;
    rest = span_trimmed(rest);
    if (!are_flags(flags) || !take_last_cpu(&rest, line)) {
        if (!take_number(&flags, &cpu) || cpu < 0 || cpu >= CPU_LIMIT || !are_flags(flags) ||
            !strchr(".dDbX", *flags.at))
            return;
        line->cpu = (int)cpu;
    }
    line->in_irq = is_in_irq(flags);
    *text = rest;
}

static void take_last_process(struct span *text, struct line *line)
{
    struct span rest = *text;
    struct span inside;
    int64_t pid;
    if (!take_last_text(&rest, ")") || !take_after_last(&rest, "(", &inside))
        return;
    inside = span_trimmed(inside);
    if (take_number(&inside, &pid))
        line->pid = (int32_t)pid;
    *text = span_trimmed(rest);
}

static bool take_thread(struct span text, struct line *line)
{
    int64_t tid;
    int64_t pid;
    if (take_last_text(&text, " -1") || take_last_text(&text, "/-1")) { /* perf: already reaped */
        line->tid = TID_UNKNOWN;
        line->of_perf = true;
        line->name = (struct span){text.at, text.at};
        return true;
    }
    if (!take_last_number(&text, &tid, false) || tid > INT32_MAX)
        return false;
    line->tid = (int32_t)tid;
    line->of_perf = !take_last_text(&text, "-");
    if (line->of_perf && take_last_text(&text, "/") && take_last_number(&text, &pid, false))
        line->pid = (int32_t)pid;
    line->name = line->of_perf ? span_trimmed(text) : text;
    return !line->of_perf || line->name.end < text.end;
}

static bool take_columns(struct span text, struct line *line)
{
    line->pid = 0;
    line->cpu = CPU_NONE;
    line->in_irq = false;
    text = span_trimmed(text);
    take_last_cpu_and_flags(&text, line);
    take_last_process(&text, line);
    return take_thread(text, line);
}

/* "[   77.100000] ", which the console puts before each line of a dumped trace. */
static void take_console_stamp(struct span *text)
{
    struct span rest = *text;
    struct span stamp;
    int64_t number;
    if (!take_text(&rest, "[") || !take_until(&rest, "] ", &stamp))
        return;
    stamp = span_trimmed(stamp);
    if (take_number(&stamp, &number) && take_text(&stamp, "."))
        *text = span_trimmed(rest);
}

/* "(+50)", which `trace-cmd report --ts-diff` puts after the time. */
static void take_time_difference(struct span *text)
{
    struct span rest = *text;
    int64_t difference;
    if (take_text(&rest, "(+") && take_number(&rest, &difference) && take_text(&rest, ")"))
        *text = span_trimmed(rest);
}

bool line_parse(struct span text, struct line *line)
{
    take_console_stamp(&text);
    /* A name can hold anything, so try each colon as the end of the time. */
    for (const char *colon = text.at; (colon = memchr(colon, ':', (size_t)(text.end - colon)));
         colon++) {
        struct span before = {text.at, colon};
        bool is_latency = take_last_latency_time(&before, line);
        if ((is_latency || take_last_time(&before, line)) && take_columns(before, line) &&
            (line->cpu != CPU_NONE || !(line->whole_seconds || is_latency))) {
            line->timed = true;
            line->rest = span_trimmed((struct span){colon + 1, text.end});
            take_time_difference(&line->rest);
            return true;
        }
    }
    return false;
}

bool line_parse_untimed(struct span text, struct line *line)
{
    line->timed = line->whole_seconds = false;
    return text.end > text.at && text.end[-1] == ':' && take_after_last(&text, " ", &line->rest) &&
           take_columns(text, line) && line->of_perf;
}
