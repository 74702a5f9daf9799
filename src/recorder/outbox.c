#include "recorder/outbox.h"

#include "base/file.h"

#include <string.h>
#include <unistd.h>

static bool write_out(void *self, const uint8_t *bytes, size_t size, struct error *error)
{
    struct outbox *outbox = self;
    if (outbox->fd < 0)
        outbox->fd = file_create_trace(outbox->path, error);
    return outbox->fd >= 0 && (file_write_all(outbox->fd, bytes, size) ||
                               error_set_errno(error, "cannot write %s", outbox->path));
}

struct output outbox_open(struct outbox *outbox, const char *path)
{
    struct output output = {outbox, write_out};
    outbox->path = path;
    outbox->fd = strcmp(path, "-") == 0 ? file_take_stdout() : -1;
    return output;
}

bool outbox_close(struct outbox *outbox, struct error *error)
{
    return outbox->fd < 0 || close(outbox->fd) == 0 ||
           error_set_errno(error, "cannot write %s", outbox->path);
}
