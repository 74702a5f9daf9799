#include "linux/cpus.h"

#include "base/file.h"
#include "format/kinds.h"
#include "linux/proc.h"

#include <stdlib.h>
#include <string.h>

#define FOLDER "/sys/devices/system/cpu/"

/* /proc/stat has a line for each CPU that is online, but takes a slow board a millisecond. */
static void list_from_proc(struct cpu_list *list)
{
    struct buffer text = {0};
    uint64_t highest = 0;
    if (file_read_all("/proc/stat", &text))
        for (const char *at = (char *)text.bytes; (at = strstr(at, "\ncpu"));)
            at = proc_number(at + 4, &highest);
    buffer_free(&text);
    snprintf(list->text, sizeof list->text, "0-%d", (int)highest);
}

bool cpus_online(struct cpu_list *list)
{
    bool has_sysfs = file_read_text(FOLDER "online", list->text, sizeof list->text) > 0;
    if (!has_sysfs)
        list_from_proc(list);
    return has_sysfs;
}

/* Reads the range at `at`, and returns where the next begins, or NULL. */
static const char *next_range(const char *at, long *first, long *last)
{
    char *end;
    *first = *last = strtol(at, &end, 10);
    if (*end == '-')
        *last = strtol(end + 1, &end, 10);
    return *end == ',' ? end + 1 : NULL;
}

bool cpu_list_has(const struct cpu_list *list, int cpu)
{
    long first;
    long last;
    for (const char *at = list->text; at;) {
        at = next_range(at, &first, &last);
        if (first <= cpu && cpu <= last)
            return true;
    }
    return false;
}

int cpu_list_end(const struct cpu_list *list)
{
    long first;
    long last = 0;
    for (const char *at = list->text; at;)
        at = next_range(at, &first, &last);
    return last >= 0 && last < CPU_LIMIT ? (int)last + 1 : CPU_LIMIT;
}

int cpus_present_end(void)
{
    struct cpu_list list;
    if (file_read_text(FOLDER "present", list.text, sizeof list.text) <= 0)
        cpus_online(&list);
    return cpu_list_end(&list);
}
