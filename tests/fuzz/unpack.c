/* Any bytes as a file for `stint import`: telling its format, and undoing gzip and atrace. */
#include "import/unpack.h"

#include <glib.h>
#include <stdint.h>

enum {
    TEXT_MOST_BYTES = 1 << 17
};

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    static char text[TEXT_MOST_BYTES];
    struct error error;
    /* The other formats go to their owners' programs, which are not ours to test. */
    g_setenv("PATH", "/nonexistent", true);
    FILE *input = fmemopen((void *)bytes, size, "r");
    struct unpacking *unpacking = input ? unpacking_begin(input, &error) : NULL;
    if (unpacking)
        unpacking_end(unpacking, fread(text, 1, sizeof text, unpacking_text(unpacking)) % 2,
                      &error);
    if (input)
        fclose(input);
    return 0;
}
