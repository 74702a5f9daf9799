/* The text of /proc/PID/maps, and the headers of a file that is mapped. */
#include "linux/maps.h"
#include "base/file.h"
#include "linux/file_identity.h"

#include <glib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void take_line(void *length, const struct maps_line *line)
{
    *(size_t *)length += strlen(line->path);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    g_autofree char *text = g_strndup((const char *)bytes, size);
    struct file_identity identity;
    size_t length = 0;
    int fd = memfd_create("mapped", 0);
    if (text)
        maps_parse(text, take_line, &length);
    if (file_write_all(fd, bytes, size))
        file_identify(fd, &identity);
    close(fd);
    return 0;
}
