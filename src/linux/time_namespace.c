#include "linux/time_namespace.h"

#include "base/clock.h"
#include "base/file.h"
#include "linux/proc.h"

#include <string.h>

/* The file is about the namespace of the process's future children, which `unshare` makes another
 * than its own. So the first namespace is told by its number. */
uint64_t time_namespace_offset_ns(int32_t pid)
{
    const uint32_t first = 0xeffffffa; /* PROC_TIME_INIT_INO */
    struct stat status;
    char path[48];
    char text[128];
    uint64_t seconds;
    uint64_t fraction_ns;
    snprintf(path, sizeof path, "/proc/%d/ns/time", (int)pid);
    if (stat(path, &status) != 0 || status.st_ino == first)
        return 0;
    snprintf(path, sizeof path, "/proc/%d/timens_offsets", (int)pid);
    if (file_read_text(path, text, sizeof text) <= 0)
        return 0;
    const char *at = text + strcspn(text, " "); /* the first line is "monotonic SECONDS NS" */
    at = proc_number(at + strspn(at, " "), &seconds);
    proc_number(at + strspn(at, " "), &fraction_ns);
    return seconds * NS_PER_S + fraction_ns;
}
