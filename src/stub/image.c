#include "stub/image.h"

#include "base/clock.h"
#include "format/chunk.h"
#include "stub/target.h"

#include <glib.h>
#include <inttypes.h>

enum {
    BLOCK_SIZE = 512
};

#define COMPARING_NS (100 * NS_PER_MS)

bool image_section_at(struct module *elf, uint64_t address, uint64_t *start, uint64_t *size)
{
    for (size_t i = 0; module_code_range(elf, i, start, size); i++)
        if (address - *start < *size)
            return true;
    return false;
}

bool image_agrees(struct module *elf, uint64_t address, size_t size, uint32_t crc,
                  struct error *error)
{
    uint64_t start;
    uint64_t section_size;
    size_t available;
    /* What a linker or a flash programmer puts between sections is not in the file. */
    if (!image_section_at(elf, address, &start, &section_size) ||
        address + size > start + section_size)
        return true;
    const uint8_t *bytes = module_bytes(elf, address, &available);
    if (!bytes || available < size || format_crc32(bytes, size) == crc)
        return true;
    return image_mismatch(elf, error, "the code near 0x%" PRIx64 " differs", address);
}

bool image_compare(struct module *elf, uint64_t address, uint64_t shift, struct target *target,
                   struct error *error)
{
    uint64_t start;
    uint64_t size;
    /* Linux rewrites its own code as it boots. */
    if (module_find_symbol(elf, "linux_banner", &start, NULL) ||
        !image_section_at(elf, address, &start, &size))
        return true;
    uint64_t until_ns = clock_now_ns() + COMPARING_NS;
    uint64_t blocks = (size + BLOCK_SIZE - 1) / BLOCK_SIZE;
    /* A prime stride visits every block. The last comes first, as any change before it moves it. */
    for (uint64_t i = 0; i < blocks && clock_now_ns() < until_ns; i++) {
        uint8_t bytes[BLOCK_SIZE];
        uint64_t offset = (blocks - 1 - i * 2654435761U % blocks) * BLOCK_SIZE;
        size_t length = MIN(size - offset, BLOCK_SIZE);
        if (target_read(target, start + shift + offset, bytes, length) &&
            !image_agrees(elf, start + offset, length, format_crc32(bytes, length), error))
            return false;
    }
    return true;
}

bool image_mismatch(struct module *elf, struct error *error, const char *reason, ...)
{
    va_list arguments;
    va_start(arguments, reason);
    g_autofree char *text = g_strdup_vprintf(reason, arguments);
    va_end(arguments);
    return error_set(error, "%s does not match the target: %s; give --elf the file that it runs",
                     module_path(elf), text);
}
