/* Rules from ARM's exception tables, .ARM.exidx and .ARM.extab. They hold only at calls. */
#ifndef STINT_SYMBOLS_EXIDX_H
#define STINT_SYMBOLS_EXIDX_H

#include "symbols/elf_file.h"
#include "symbols/rule.h"

/* Fills a zeroed rule for the function around `address`, or returns false. */
bool exidx_rule(const struct elf_file *file, uint64_t address, struct rule *rule);

#endif
