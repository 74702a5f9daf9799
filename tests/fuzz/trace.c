/* A stored trace. A fuzzer cannot guess checksums or zstd, so the input is the records: the
 * catalog's and the events, which are packed here. Its last bytes also go into the file as they
 * are. */
#include "base/file.h"
#include "reading.h"
#include "trace/pack.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    static const uint8_t preamble[] = PREAMBLE(FORM_RESOLVED);
    static ZSTD_CCtx *zstd;
    static struct packer catalog, events;
    static struct buffer frame;
    struct coded coded = {bytes, bytes + size, NULL, NULL};
    struct coder coder;
    struct event event;
    int fd = memfd_create("trace", 0);
    zstd = zstd ? zstd : ZSTD_createCCtx();
    coder_reset(&coder);
    while (coder_get(&coder, &coded, &event, 1))
        packer_put(kind_shapes[event.kind].keep == KEEP_RAW ? &catalog : &events, &event);

    file_write_all(fd, preamble, sizeof preamble);
    packer_seal(&catalog, zstd, CHUNK_CATALOG, 0, &frame);
    file_write_all(fd, frame.bytes, frame.size);
    packer_seal(&events, zstd, CHUNK_EVENTS, 1, &frame);
    file_write_all(fd, frame.bytes, frame.size);
    file_write_all(fd, coded.records, (size_t)(coded.records_end - coded.records));
    read_every_way(fd, size);
    return 0;
}
