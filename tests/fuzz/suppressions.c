/* Any bytes as a file for --suppress; and as a function's name, whose own line must accept it. */
#include "analysis/suppressions.h"
#include "base/file.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define KIND "lock-order"

enum {
    NAME_MOST_BYTES = 64 /* GLib's matching of many stars is slow */
};

static bool accepts(const void *file, size_t size, const struct catalog *catalog, uint32_t stack)
{
    struct error error;
    struct suppressions *suppressions = suppressions_new();
    int fd = memfd_create("accepted", 0);
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
    bool is_read = file_write_all(fd, file, size) && suppressions_read(suppressions, path, &error);
    bool is_accepted = is_read && suppressions_accept(suppressions, catalog, KIND, &stack, 1);
    if (is_read) {
        suppressions_accept_race(suppressions, catalog, (const uint32_t[]){stack, 0}, "count");
        suppressions_accept_unseen(suppressions, "program");
    }
    close(fd);
    suppressions_free(suppressions);
    return is_accepted;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct catalog *catalog = catalog_new();
    g_autofree char *name = g_strndup(size ? (const char *)bytes : "", MIN(size, NAME_MOST_BYTES));
    struct frame frame = {catalog_add_string(catalog, name)};
    uint32_t stack = catalog_add_stack(catalog, 0, catalog_add_frame(catalog, &frame));
    g_autofree char *line = suppression_for(catalog, KIND, &stack, 1);
    accepts(bytes, size, catalog, stack);
    g_assert(accepts(line, strlen(line), catalog, stack));
    catalog_free(catalog);
    return 0;
}
