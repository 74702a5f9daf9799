/* Turns a raw stream, in pieces of any size, into time-ordered events and their catalog. */
#ifndef STINT_RESOLVE_RESOLVER_H
#define STINT_RESOLVE_RESOLVER_H

#include "base/error.h"
#include "format/plain_call.h"
#include "trace/catalog.h"

struct resolve_options {
    const char *sysroot;
    const char *const *debug_dirs; /* ended by NULL, or NULL */
    const char *elf;               /* the firmware's image */
    const char *kernel_symbols;    /* a System.map or vmlinux */
    bool without_lines;            /* names come from symbol tables alone, which is quicker */
    bool with_libc_lines;          /* as `debug_dirs` also asks for; see namer.c */
    /* Copies the board's file `path` to the host and returns the copy's name, for g_free(), or
     * NULL. Not set where there is no link. */
    char *(*fetch)(void *context, const char *path);
    void *fetch_context;
    /* Shows a line to the user; may be NULL. The text is not trusted. */
    void (*notice)(const char *text);
    /* Told, often, what share of a file has been gone through, and 1 at its end; may be NULL. */
    void (*progress)(const char *purpose, double share);
};

/* Where events go. HORIZON records arrive too, to show that time passes. */
struct event_sink {
    void *self;
    void (*put)(void *self, const struct event *event);
    /* The same for one or more calls. If it is NULL, `put` gets each. */
    void (*put_calls)(void *self, const struct plain_call *calls, size_t count);
};

struct resolver_counts {
    uint64_t events, lost;
    uint64_t chunks;        /* intact ones */
    uint64_t skipped_bytes; /* damaged or foreign, before or between chunks */
    bool finished;          /* the recorder's END arrived */
};

struct resolver;

/* The catalog and what the options point to stay the caller's. */
struct resolver *resolver_new(struct catalog *catalog, const struct resolve_options *options,
                              struct event_sink sink);
/* Bytes that are not intact chunks are skipped, and missing chunks become a LOSS. */
void resolver_feed(struct resolver *resolver, const uint8_t *bytes, size_t size);
/* Takes a raw record that needed no link, as from a debug stub or an importer. */
void resolver_put(struct resolver *resolver, struct event *record);
/* No more input: passes on all that is held. */
void resolver_finish(struct resolver *resolver);
const struct resolver_counts *resolver_counts(const struct resolver *resolver);
void resolver_free(struct resolver *resolver);

#endif
