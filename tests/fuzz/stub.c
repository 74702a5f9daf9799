/* What a debug stub sends: its packets, and its description of the target. The probe's batches are
 * raw.c's, whose seeds have some. */
#include "base/file.h"
#include "stub/layout.h"
#include "stub/packets.h"

#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

static char *read_description(void *text, const char *name)
{
    (void)name;
    return g_strdup(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct error error;
    struct layout layout;
    g_autofree char *text = g_strndup(size ? (const char *)bytes : "", size);
    layout_find(&layout, (struct abi){EM_ARM, 4, false}, read_description, text, &error);

    int fd = memfd_create("stub", 0);
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
    struct link *link = file_write_all(fd, bytes, size) ? link_open(path, &error) : NULL;
    struct packets packets;
    packets_init(&packets, link);
    packets.acknowledges = packets.owes_ack = false;
    packets.has_notifications = size % 2;
    while (link && packets_receive(&packets, UINT64_MAX / 2, false))
        continue;
    packets_free(&packets);
    link_close(link);
    close(fd);
    return 0;
}
