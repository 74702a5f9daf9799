/* Reading the kernel's RAM through /dev/mem, which is opened read-only. */
#ifndef STINT_RECORDER_SWITCHES_POLL_MEM_KERNEL_MEMORY_H
#define STINT_RECORDER_SWITCHES_POLL_MEM_KERNEL_MEMORY_H

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

#define RAM_RANGES_MOST 16

struct ram_range {
    uint64_t begin, end; /* physical */
};

/* The kernel is one of 32 bits, so its addresses are too. */
struct kernel_memory {
    int fd;
    struct ram_range ram[RAM_RANGES_MOST];
    size_t ram_count;
    struct ram_range image;  /* where the kernel's own data lies */
    uint32_t virtual_offset; /* of the kernel's linear mapping; 0 to read physical addresses */
    const uint8_t **mapped;  /* each megabyte of RAM that has been mapped; NULL if none may be */
};

/* Opens /dev/mem only once it is known that this is root, on a 32-bit kernel with one CPU, and
 * where RAM ends. `fd` is -1 after a failure. */
bool kernel_memory_open(struct kernel_memory *memory, struct error *error);

/* Where caches are indexed by virtual address, as on an ARM926, a second mapping can show stale
 * data. There a view is only a hint of what is worth a read(), which goes through the kernel's own
 * mapping. */
#if defined(__powerpc__) || defined(__i386__)
#define VIEWS_ARE_CURRENT true
#else
#define VIEWS_ARE_CURRENT false
#endif

/* Allows kernel_memory_view(), on the CPUs where that is safe. It cannot be undone. */
void kernel_memory_use_mappings(struct kernel_memory *memory);

/* The RAM itself, which is twenty times quicker to look at than to read; or NULL. */
const void *kernel_memory_view(const struct kernel_memory *memory, uint32_t address, size_t size);

/* False unless all of it is RAM. Reading a device's registers could change its state. */
bool kernel_memory_read(const struct kernel_memory *memory, uint32_t address, void *bytes,
                        size_t size);
/* 0 if it cannot be read. */
uint32_t kernel_memory_word(const struct kernel_memory *memory, uint32_t address);

#endif
