/* The text of files in /proc, parts of which any process can choose. */
#include "linux/proc.h"
#include "linux/interrupts.h"
#include "linux/thread_counters.h"

#include <glib.h>
#include <string.h>

static void read_name(void *context, const struct interrupt_line *line)
{
    (void)context;
    g_free(g_memdup2(line->name, line->name_size));
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    static struct sched_lines lines;
    struct thread_counters counters;
    struct proc_stat stat;
    uint64_t number;
    g_autofree char *text = g_malloc0(size + 1);
    memcpy(text, bytes, size);
    proc_parse_stat(text, &stat);
    proc_find_number(text, "Tgid:", &number);
    sched_parse(text, size, &lines, &counters);
    status_parse(text, size, &counters);
    interrupts_parse(text, size % 2, read_name, NULL);
    return 0;
}
