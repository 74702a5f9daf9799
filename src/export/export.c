#include "export/export.h"

#define EXPORTER(name) extern const struct exporter export_##name;
#include "exporter_table.h"
#undef EXPORTER

#define EXPORTER(name) &export_##name,
const struct exporter *const exporters[] = {
#include "exporter_table.h"
    NULL,
};
#undef EXPORTER

#define PID_LIMIT (1 << 22) /* Linux's */

int32_t track_id(const struct thread *thread)
{
    bool usable = thread->tid > 0 && thread->tid < PID_LIMIT && !thread->earlier;
    return usable ? thread->tid : PID_LIMIT + (int32_t)thread->index;
}

int32_t track_process_id(const struct catalog *catalog, const struct thread *thread)
{
    const struct thread *leader = catalog_process_of(catalog, thread);
    bool is_absent = leader->tid != thread->pid && thread->pid > 0 && thread->pid < PID_LIMIT;
    return is_absent ? thread->pid : track_id(leader);
}

const char *event_text(const struct event *event)
{
    static char text[1024];
    size_t size = MIN(event->size, sizeof text - 1);
    if (size)
        memcpy(text, event->data, size);
    text[size] = '\0';
    return text;
}
