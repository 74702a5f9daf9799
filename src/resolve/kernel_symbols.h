/* The names that the target gave for its kernel's functions. */
#ifndef STINT_RESOLVE_KERNEL_SYMBOLS_H
#define STINT_RESOLVE_KERNEL_SYMBOLS_H

#include "resolve/stage.h"

/* A catalog string, or 0. */
uint32_t kernel_symbol_at(const struct resolver *resolver, uint64_t address);

#endif
