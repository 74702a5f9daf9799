/* Writes a selection in another tool's format.
 * A file export_NAME.c defines `const struct exporter export_NAME`, and the build lists it. */
#ifndef STINT_EXPORT_EXPORT_H
#define STINT_EXPORT_EXPORT_H

#include "analysis/weights.h"
#include "export/folder.h"
#include "text/printer.h"

struct export_job {
    struct pass *pass; /* for a timeline, not yet run */
    const struct catalog *catalog;
    struct weights weights; /* for a profile */
    struct printer *out;    /* for a file */
    struct folder *folder;  /* for a folder */
    const char *device;
};

/* A failed write shows in the stream or the folder, which the caller checks. */
struct exporter {
    const char *name;
    bool is_profile;
    bool is_binary;
    /* If the result is a folder: patterns of the names in it, ended by NULL. */
    const char *const *files;
    void (*write)(struct export_job *job);
};

/* Ended by NULL. */
extern const struct exporter *const exporters[];

/* Ids for viewers, which take a number to mean one track for ever and 0 to mean none. They are the
 * tid and pid, except for a reused tid and for idle and unknown time. */
int32_t track_id(const struct thread *thread);
int32_t track_process_id(const struct catalog *catalog, const struct thread *thread);
/* Above every id of a thread. */
#define FIRST_FREE_TRACK_ID (1 << 26)

/* A copy of an event's data with a NUL, which lasts until the next call. */
const char *event_text(const struct event *event);

#endif
