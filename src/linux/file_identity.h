/* What tells one build of an ELF file from another, so that the host never takes names from the
 * wrong one. */
#ifndef STINT_LINUX_FILE_IDENTITY_H
#define STINT_LINUX_FILE_IDENTITY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define BUILD_ID_MOST 64

struct file_identity {
    uint32_t abi;      /* as in kinds/stacks.h */
    uint32_t code_crc; /* only where there is no build-id */
    size_t build_id_size;
    uint8_t build_id[BUILD_ID_MOST];
};

/* False, with all zeros, if the file is not ELF. */
bool file_identify(int fd, struct file_identity *identity);

#endif
