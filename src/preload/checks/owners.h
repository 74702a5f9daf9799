/* Where the heap block at an address was allocated. */
#ifndef STINT_PRELOAD_CHECKS_OWNERS_H
#define STINT_PRELOAD_CHECKS_OWNERS_H

#include "preload/checks/checker.h"

#pragma GCC visibility push(hidden)

/* For a block whose stack is not known. */
#define OWNER_UNKNOWN 0xffff

bool owners_start(void);

void owners_set(uintptr_t start, size_t size, uint32_t stack);
void owners_clear(uintptr_t start, size_t size);

/* A stack's id, OWNER_UNKNOWN, or 0 for no block. */
unsigned owners_at(uintptr_t address);

static inline uint32_t owner_stack(unsigned owner)
{
    return owner == OWNER_UNKNOWN ? 0 : owner;
}

#pragma GCC visibility pop

#endif
