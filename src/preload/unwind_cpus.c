/* Unwind rules on every CPU but ARM, which has a file of its own. */
#include "preload/unwind.h"

#if defined(__powerpc__)

/* The ABI has every frame point to its caller's, where the return address is saved. */
void unwind_rule_for(const struct module *module, uintptr_t address, struct unwind_rule *rule)
{
    (void)address;
    rule->cfa_base = BASE_SP;
    rule->flags = module ? RULE_LOADS_CFA : RULE_NOT_A_CALL;
    rule->return_address = saved_at(BASE_CFA, 4);
}

#elif defined(__mips__)

#define PROLOGUE_SEARCH_WORDS 8192
#define CONSTANT_SEARCH_WORDS 24

static bool is_call(uint32_t word)
{
    return word >> 26 == 3 || (word & 0xfc00003f) == 9 || (word & 0xfc1e0000) == 0x04100000;
}

/* The constant that was last put in a register before `at`, for a frame too large for addiu; or 0.
 */
static int32_t constant_in(const struct module *module, const uint32_t *at, unsigned number)
{
    uint32_t low = 0;
    for (int left = CONSTANT_SEARCH_WORDS; left > 0 && (uintptr_t)at > module->start; left--) {
        uint32_t word = *--at;
        if (word >> 16 == (0x3400 | number)) /* ori from zero */
            return (int32_t)(word & 0xffff);
        if (word >> 16 == (0x3c00 | number)) /* lui */
            return (int32_t)(word << 16 | low);
        if (word >> 16 == (0x3400 | number << 5 | number))
            low = word & 0xffff;
    }
    return 0;
}

/* Reads back to the "addiu sp, sp, -N" that comes before the saving of ra. */
static bool read_prologue(const struct module *module, const uint32_t *at, struct unwind_rule *rule)
{
    int32_t return_at = -1;
    int32_t fp_at = -1;
    bool is_size_known = true;
    rule->cfa_base = BASE_SP;
    for (int left = PROLOGUE_SEARCH_WORDS; left > 0 && (uintptr_t)at > module->start; left--) {
        uint32_t word = *--at;
        int32_t immediate = (int16_t)word;
        if (word >> 16 == 0xafbf) {
            return_at = immediate;
        } else if (word >> 16 == 0xafbe) {
            fp_at = immediate;
        } else if ((word | 4) == 0x03a0f025) { /* move s8, sp */
            rule->cfa_base = BASE_FP;
            rule->cfa_offset = 0;
            is_size_known = true;
        } else if ((word & 0xffe0ffff) == 0x03a0e823) { /* subu sp, sp, REGISTER */
            int32_t size = constant_in(module, at, word >> 16 & 31);
            rule->cfa_offset += size;
            is_size_known &= size > 0;
        } else if (word >> 16 == 0x27bd && immediate < 0) {
            rule->cfa_offset -= immediate;
            if (return_at < 0)
                continue;
            rule->return_address = saved_at(BASE_CFA, return_at + immediate);
            rule->frame_pointer[0] = saved_at(fp_at < 0 ? BASE_NONE : BASE_CFA, fp_at + immediate);
            return is_size_known;
        }
    }
    return false;
}

void unwind_rule_for(const struct module *module, uintptr_t address, struct unwind_rule *rule)
{
    const uint32_t *code = (const uint32_t *)address;
    if (!module || address % 4 || address < module->start + 8 || !is_call(code[-2]))
        rule->flags = RULE_NOT_A_CALL;
    else if (!unwind_from_cfi(module, address, rule) && !read_prologue(module, code, rule))
        rule->flags = RULE_UNKNOWN;
}

#elif !defined(__arm__)

/* Compilers for i386 kept frame pointers for as long as they made no tables. Elsewhere, following
 * one that may not be there could skip a caller. */
void unwind_rule_for(const struct module *module, uintptr_t address, struct unwind_rule *rule)
{
    if (unwind_from_cfi(module, address, rule))
        return;
#ifdef __i386__
    const int word = sizeof(uintptr_t);
    rule->cfa_base = BASE_FP;
    rule->cfa_offset = 2 * word;
    rule->return_address = saved_at(BASE_CFA, -word);
    rule->frame_pointer[0] = saved_at(BASE_CFA, -2 * word);
    rule->flags = module ? 0 : RULE_NOT_A_CALL;
#else
    rule->flags = module ? RULE_UNKNOWN : RULE_NOT_A_CALL;
#endif
}

#endif
