/* Where functions begin in stripped ARM code.
 *
 * Other CPUs have .eh_frame, which stripping leaves. Old ARM code has no table at all, and in later
 * code the linker merges the entries of neighbours. So the code itself is read: a function begins
 * where a call leads, or where the link register is pushed, and it holds what can be reached from
 * there. */
#ifndef STINT_SYMBOLS_ARM_STARTS_H
#define STINT_SYMBOLS_ARM_STARTS_H

#include "symbols/module.h"

bool arm_function_start(struct module *module, uint64_t address, uint64_t *start);

#endif
