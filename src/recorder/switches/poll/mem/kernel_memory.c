#include "recorder/switches/poll/mem/kernel_memory.h"

#include "base/file.h"
#include "base/memory.h"
#include "linux/cpus.h"
#include "linux/proc.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>
#include <unistd.h>

#define IMAGE_MOST_BYTES (UINT64_C(64) << 20)
#define MAPPING_SHIFT 20
#define MAPPING_BYTES (1U << MAPPING_SHIFT)

/* uname() cannot be asked: it names a 32-bit CPU under qemu-user and `linux32`, whatever the kernel
 * is. But only a 32-bit kernel has less than 4 GB of addresses for vmalloc(). */
static bool is_32_bit_kernel(void)
{
    char text[4096];
    uint64_t vmalloc_kb = 0;
    return sizeof(long) == 4 && (personality(0xffffffff) & PER_MASK) != PER_LINUX32 &&
           file_read_text("/proc/meminfo", text, sizeof text) > 0 &&
           proc_find_number(text, "VmallocTotal:", &vmalloc_kb) && vmalloc_kb &&
           vmalloc_kb < UINT64_C(4) << 20;
}

static void list_ram(struct kernel_memory *memory)
{
    struct buffer text = {0};
    char *rest = NULL;
    for (char *line =
             file_read_all("/proc/iomem", &text) ? strtok_r((char *)text.bytes, "\n", &rest) : NULL;
         line; line = strtok_r(NULL, "\n", &rest)) {
        struct ram_range range;
        range.begin = strtoull(line, &line, 16);
        range.end = *line == '-' ? strtoull(line + 1, &line, 16) + 1 : 0;
        if (strcmp(line, " : Kernel data") == 0)
            memory->image = range;
        else if (strcmp(line, " : System RAM") == 0 && memory->ram_count < RAM_RANGES_MOST)
            memory->ram[memory->ram_count++] = range;
    }
    buffer_free(&text);
#ifdef __powerpc__
    /* Older kernels list no RAM there. It starts at 0, and read() refuses to go past its end. The
     * eighth that is added stands for what the kernel has kept for itself. */
    struct sysinfo system;
    if (!memory->ram_count && sysinfo(&system) == 0) {
        memory->ram[0].end = (uint64_t)system.totalram * system.mem_unit / 8 * 9;
        memory->ram_count = 1;
    }
#endif
    if (!memory->image.end) {
        memory->image = memory->ram[0];
        if (memory->image.end - memory->image.begin > IMAGE_MOST_BYTES)
            memory->image.end = memory->image.begin + IMAGE_MOST_BYTES;
    }
}

bool kernel_memory_open(struct kernel_memory *memory, struct error *error)
{
    memset(memory, 0, sizeof *memory);
    memory->fd = -1;
    if (!is_32_bit_kernel())
        return error_set(error, "it needs a 32-bit kernel");
    if (geteuid() != 0)
        return error_set(error, "cannot read /dev/mem without root");
    /* Another CPU would change the counters while they are being read. */
    if (cpus_present_end() > 1)
        return error_set(error, "it works with one CPU only");
    list_ram(memory);
    if (!memory->ram_count)
        return error_set(error, "/proc/iomem does not say where RAM is");
    memory->fd = open("/dev/mem", O_RDONLY | O_CLOEXEC);
    return memory->fd >= 0 || error_set_errno(error, "cannot read /dev/mem");
}

/* An ARMv6 or MIPS can keep a view's line in its cache, and serve it to the page's next owner. An
 * older ARM empties its cache at each change of process, and a newer one has no such aliases. */
static bool is_mapping_harmless(void)
{
    struct utsname system;
    return VIEWS_ARE_CURRENT || (uname(&system) == 0 && strncmp(system.machine, "armv", 4) == 0 &&
                                 system.machine[4] != '6');
}

void kernel_memory_use_mappings(struct kernel_memory *memory)
{
    if (is_mapping_harmless())
        memory->mapped = memory_new(1U << (32 - MAPPING_SHIFT), sizeof *memory->mapped);
}

static bool read_physical(const struct kernel_memory *memory, uint64_t physical, void *bytes,
                          size_t size)
{
    for (size_t i = 0; i < memory->ram_count; i++)
        if (physical >= memory->ram[i].begin && physical + size <= memory->ram[i].end)
            return pread(memory->fd, bytes, size, (off_t)physical) == (ssize_t)size;
    return false;
}

/* mmap() would map anything, so read() is asked first whether both ends are RAM. */
static const uint8_t *map_megabyte(const struct kernel_memory *memory, uint32_t index)
{
    uint64_t physical = (uint64_t)index << MAPPING_SHIFT;
    uint8_t byte;
    if (!read_physical(memory, physical, &byte, 1) ||
        !read_physical(memory, physical + MAPPING_BYTES - 1, &byte, 1))
        return MAP_FAILED;
    return mmap(NULL, MAPPING_BYTES, PROT_READ, MAP_SHARED, memory->fd, (off_t)physical);
}

const void *kernel_memory_view(const struct kernel_memory *memory, uint32_t address, size_t size)
{
    uint32_t physical = address - memory->virtual_offset;
    uint32_t index = physical >> MAPPING_SHIFT;
    uint32_t offset = physical % MAPPING_BYTES;
    /* The first megabyte of a PC has devices in the middle. */
    if (!memory->mapped || !index || offset + size > MAPPING_BYTES || address % 4)
        return NULL;
    if (!memory->mapped[index])
        memory->mapped[index] = map_megabyte(memory, index);
    return memory->mapped[index] == MAP_FAILED ? NULL : memory->mapped[index] + offset;
}

bool kernel_memory_read(const struct kernel_memory *memory, uint32_t address, void *bytes,
                        size_t size)
{
    return read_physical(memory, address - memory->virtual_offset, bytes, size);
}

uint32_t kernel_memory_word(const struct kernel_memory *memory, uint32_t address)
{
    uint32_t word;
    return kernel_memory_read(memory, address, &word, sizeof word) ? word : 0;
}
