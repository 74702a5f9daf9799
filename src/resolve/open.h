/* Opening any trace file: a raw one is resolved on the way. */
#ifndef STINT_RESOLVE_OPEN_H
#define STINT_RESOLVE_OPEN_H

#include "resolve/resolver.h"
#include "trace/trace.h"
#include "trace/writer.h"

/* "-" is standard input. Returns NULL with an error that names the file. */
struct trace *trace_open(const char *path, const struct resolve_options *options,
                         struct error *error);

/* A file without a name, which is gone once closed; or -1. */
int scratch_file_open(struct error *error);

/* A sink that stores what it is given. */
struct event_sink sink_to_writer(struct trace_writer *writer);

#endif
