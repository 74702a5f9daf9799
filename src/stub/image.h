/* Whether an ELF file is the one that a target runs. */
#ifndef STINT_STUB_IMAGE_H
#define STINT_STUB_IMAGE_H

#include "base/error.h"
#include "symbols/module.h"

/* Finds the executable section around `address`. */
bool image_section_at(struct module *elf, uint64_t address, uint64_t *start, uint64_t *size);

/* False if the `size` bytes at `address` are code in the file, and their CRC-32 is not `crc`. */
bool image_agrees(struct module *elf, uint64_t address, size_t size, uint32_t crc,
                  struct error *error);

struct target;

/* Compares the section around the file's `address` with the target's memory, where it lies `shift`
 * higher: all of it, or as much as a tenth of a second allows, spread evenly. */
bool image_compare(struct module *elf, uint64_t address, uint64_t shift, struct target *target,
                   struct error *error);

/* Says that the file is not the target's, for this reason, and returns false. */
bool image_mismatch(struct module *elf, struct error *error, const char *reason, ...)
    PRINTF_LIKE(3);

#endif
