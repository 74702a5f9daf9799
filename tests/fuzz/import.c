/* Text for `stint import`. */
#include "import/import.h"
#include "reading.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct error error;
    struct import_summary summary;
    int fd = memfd_create("trace", 0);
    FILE *input = fmemopen((void *)bytes, size, "r");
    import_text(input, fd, "trace", NULL, &summary, &error);
    fclose(input);
    read_every_way(fd, size);
    return 0;
}
