/* Splits an x86 or x86-64 instruction into its fields, which is also the only way to its length. */
#ifndef STINT_BASE_X86_ENCODING_H
#define STINT_BASE_X86_ENCODING_H

#include "base/cursor.h"

/* Added to an opcode that follows 0x0f, and to any that has a longer escape or a vector prefix. */
enum {
    X86_TWO_BYTE = 0x100,
    X86_OTHER = 0x200
};

/* Registers are numbered as the encoding does. */
struct x86_instruction {
    unsigned opcode;
    bool is_whole_word;    /* its operands are as wide as an address */
    unsigned in_opcode;    /* the register in the opcode's low bits */
    unsigned reg, variant; /* the middle field of ModRM, as a register and as part of the opcode */
    unsigned base;
    const uint8_t *modrm; /* where that byte is, or NULL */
    enum {
        X86_REGISTER,
        X86_BASE_AND_OFFSET,
        X86_OTHER_MEMORY
    } operand;
    int64_t displacement, constant;
};

/* Fails the cursor if the bytes are no instruction. */
struct x86_instruction x86_decode(struct cursor *code, bool is_64_bit);

#endif
