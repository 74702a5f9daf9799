/* A raw stream, from an agent or a probe, through every stage of the resolver. The input is one
 * chunk's records. */
#include "format/chunk.h"
#include "reading.h"
#include "resolve/open.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct error error;
    int fd = memfd_create("trace", 0);
    g_autofree uint8_t *frame = g_malloc(size + CHUNK_OVERHEAD);
    struct catalog *catalog = catalog_new();
    struct trace_writer *writer = trace_writer_new(fd, "trace", catalog);
    struct resolver *resolver = resolver_new(
        catalog, &(struct resolve_options){.sysroot = "/nonexistent"}, sink_to_writer(writer));
    memcpy(frame + CHUNK_HEADER_SIZE, bytes, size);
    resolver_feed(resolver, frame, chunk_seal(frame, CHUNK_RAW, 0, size));
    resolver_feed(resolver, bytes, size);
    resolver_finish(resolver);
    trace_writer_close(writer, true, &error);
    resolver_free(resolver);
    catalog_free(catalog);
    read_every_way(fd, size);
    return 0;
}
