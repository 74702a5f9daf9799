/* One ELF file on the host, mapped into memory. */
#ifndef STINT_SYMBOLS_ELF_FILE_H
#define STINT_SYMBOLS_ELF_FILE_H

#include "base/error.h"
#include "symbols/registers.h"

#include <gelf.h>
#include <glib.h>

struct elf_file {
    char *path;
    int fd; /* -1 where descriptors are scarce, and `path` still leads to the file */
    uint64_t device, inode;
    Elf *elf;
    const uint8_t *bytes;
    size_t size;
    int64_t modified_s;
    struct abi abi;
    GElf_Ehdr header;
    GArray *segments; /* of GElf_Phdr */
    const uint8_t *build_id;
    size_t build_id_size;
    bool has_code; /* false for a separate debug file */
};

/* Opens a regular file and nothing else, since paths come from traces. Otherwise -1 and errno. */
int elf_open_regular(const char *path);

/* Whether there are descriptors to spare, given a new one. A whole system maps more files than a
 * process may keep open. */
bool elf_can_hold_open(int fd);

/* Takes over `fd`. NULL, with a phrase such as "is truncated", if the file cannot be used. */
struct elf_file *elf_file_from_fd(int fd, const char *path, struct error *error);
struct elf_file *elf_file_from_bytes(const void *bytes, size_t size, const char *name,
                                     struct error *error);
void elf_file_free(struct elf_file *file);

/* Another libelf handle on the file, whose changes stay private to it. If the file had to be opened
 * again, `*opened_fd` is the caller's to close once libdw has begun; else it is -1. */
Elf *elf_file_begin(const struct elf_file *file, int *opened_fd);

/* The section with this name if it has content, else NULL. */
Elf_Scn *elf_file_section(const struct elf_file *file, const char *name);
const char *elf_section_name(Elf *elf, const GElf_Shdr *header);

/* The first segment of `type` that has all of `flags`, or NULL. */
const GElf_Phdr *elf_file_segment(const struct elf_file *file, uint32_t type, uint32_t flags);

/* The bytes that are loaded at `address` and how many follow, or NULL. */
const uint8_t *elf_file_bytes(const struct elf_file *file, uint64_t address, size_t *size);

/* See module_identity.code_crc. Zero if the file holds no code. */
uint32_t elf_file_code_crc(const struct elf_file *file);

/* The symbols-only file packed into .gnu_debugdata (MiniDebugInfo), or NULL. */
struct elf_file *elf_file_mini_debug(const struct elf_file *file);

#endif
