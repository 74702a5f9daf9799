/* Rules from DWARF call frame information, in .eh_frame or .debug_frame. */
#ifndef STINT_SYMBOLS_CFI_H
#define STINT_SYMBOLS_CFI_H

#include "symbols/cpu.h"

/* A module's tables, each opened when first needed. */
struct cfi;

/* Fills a zeroed rule for the instruction at `address`, or returns false. */
bool cfi_rule(struct module *module, const struct cpu *cpu, uint64_t address, struct rule *rule);

/* Where the function around `address` begins according to .eh_frame. */
bool cfi_function_start(struct module *module, uint64_t address, uint64_t *start);

void cfi_free(struct cfi *cfi);

#endif
