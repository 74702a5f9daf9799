/* A page of the kernel's trace ring, in the layouts of 32-bit and 64-bit kernels. */
#include "format/chunk.h"
#include "recorder/switches/ftrace/page.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    for (unsigned word = 4; word <= 8; word += 4) {
        const struct ftrace_layout layout = {{0, 8}, {8, word}, {8 + word, 4088 - word}, true};
        struct ftrace_page page = ftrace_page_open(&layout, data, size);
        while (ftrace_page_next(&page))
            format_crc32(page.record, page.size);
    }
    return 0;
}
