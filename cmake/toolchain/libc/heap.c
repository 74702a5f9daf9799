/* musl's allocator takes 10 KB, for threads and hardening. In the agent one thread allocates, and
 * seldom, so this is enough: the first free block that fits, from a list in order of address whose
 * neighbours are joined. Large blocks are mappings of their own, and go back to the kernel. */
#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    LARGE_BYTES = 16 * 1024,
    ARENA_BYTES = 64 * 1024,
};

struct block {
    size_t size;        /* with this header; a multiple of its size */
    struct block *next; /* if it is free; itself if it is a mapping */
} __attribute__((aligned(16)));

static struct block *free_blocks;

static struct block *map_block(size_t size)
{
    struct block *block =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED)
        return NULL;
    block->size = size;
    return block->next = block;
}

static void join_with_next(struct block *block)
{
    if ((char *)block + block->size == (char *)block->next) {
        block->size += block->next->size;
        block->next = block->next->next;
    }
}

static void give_back(struct block *block)
{
    struct block *before = NULL;
    struct block **link = &free_blocks;
    for (; *link && (uintptr_t)*link < (uintptr_t)block; link = &before->next)
        before = *link;
    block->next = *link;
    *link = block;
    join_with_next(block);
    if (before)
        join_with_next(before);
}

static struct block *take_small(size_t size)
{
    struct block **link = &free_blocks;
    while (*link && (*link)->size < size)
        link = &(*link)->next;
    struct block *block = *link;
    if (!block)
        return NULL;
    *link = block->next;
    if (block->size > size + sizeof *block) {
        struct block *rest = (struct block *)((char *)block + size);
        rest->size = block->size - size;
        rest->next = block->next;
        *link = rest;
        block->size = size;
    }
    block->next = NULL;
    return block;
}

void *malloc(size_t wanted)
{
    if (wanted > PTRDIFF_MAX) {
        errno = ENOMEM;
        return NULL;
    }
    size_t size = (wanted + 2 * sizeof(struct block) - 1) & ~(sizeof(struct block) - 1);
    struct block *block = size >= LARGE_BYTES ? map_block(size) : take_small(size);
    if (!block && size < LARGE_BYTES && (block = map_block(ARENA_BYTES))) {
        give_back(block);
        block = take_small(size);
    }
    return block ? block + 1 : NULL;
}

void free(void *memory)
{
    if (!memory)
        return;
    struct block *block = (struct block *)memory - 1;
    if (block->next == block)
        munmap(block, block->size);
    else
        give_back(block);
}

void *calloc(size_t count, size_t size)
{
    /* NOLINTNEXTLINE(clang-analyzer-optin.portability.UnixAPI): ours takes a size of 0 */
    struct block *memory = malloc(size && count > SIZE_MAX / size ? SIZE_MAX : count * size);
    /* A new mapping is clear already, and stays out of memory until it is used. */
    if (memory && !memory[-1].next)
        memset(memory, 0, count * size);
    return memory;
}

void *realloc(void *memory, size_t wanted)
{
    size_t held = memory ? ((struct block *)memory)[-1].size - sizeof(struct block) : 0;
    if (memory && wanted <= held)
        return memory;
    void *larger = malloc(wanted);
    if (larger && memory) {
        memcpy(larger, memory, held);
        free(memory);
    }
    return larger;
}
