#include "base/x86_encoding.h"

#include "base/bits.h"

enum {
    MAX_PREFIXES = 14,
    REX_B = 1,
    REX_X = 2,
    REX_R = 4,
    REX_W = 8
};

/*
 * What follows each opcode:
 *   .  nothing    m  ModRM               p  it is a prefix      x  it is invalid
 *   b  a byte     B  ModRM and a byte    w  two bytes           e  three bytes
 *   z  two or four bytes, by operand size; Z with ModRM; v also eight; f and a segment
 *   a  an address    t, T  ModRM, and a constant only in the variant "test"
 */
static const char one_byte[] = "mmmmbz..mmmmbz..mmmmbz..mmmmbz.."
                               "mmmmbzp.mmmmbzp.mmmmbzp.mmmmbzp."
                               "................................"
                               "..mmppppzZbB....bbbbbbbbbbbbbbbb"
                               "BZBBmmmmmmmmmmmm..........f....."
                               "aaaa....bz......bbbbbbbbvvvvvvvv"
                               "BBw.mmBZe.w..b..mmmmbbx.mmmmmmmm"
                               "bbbbbbbbzzfb....p.pp..tT......mm";
static const char two_byte[] = "mmmmx.....x.xm.Bmmmmmmmmmmmmmmmm"
                               "mmmmxxxxmmmmmmmm......x.mxBxxxxx"
                               "mmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmm"
                               "mmmmmmmmmmmmmmmmBBBBmmm.mmxxmmmm"
                               "zzzzzzzzzzzzzzzzmmmmmmmmmmmmmmmm"
                               "...mBmxx...mBmmmmmmmmmmmmmBmmmmm"
                               "mmBmBBBm........mmmmmmmmmmmmmmmm"
                               "mmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmm";

struct prefixes {
    unsigned rex;
    bool narrows_operand, narrows_address;
};

static uint32_t next_byte(struct cursor *code)
{
    return (uint32_t)cursor_uint(code, 1);
}

static int64_t next_signed(struct cursor *code, unsigned bytes)
{
    return bytes ? sign_extend(cursor_uint(code, bytes), 8 * bytes) : 0;
}

/* Returns the first byte that is no prefix. */
static uint32_t read_prefixes(struct cursor *code, bool is_64_bit, struct prefixes *prefixes)
{
    for (int i = 0; i < MAX_PREFIXES; i++) {
        uint32_t byte = next_byte(code);
        bool is_rex = is_64_bit && byte >> 4 == 4;
        if (!is_rex && one_byte[byte] != 'p')
            return byte;
        prefixes->rex = is_rex ? byte : 0;
        prefixes->narrows_operand |= byte == 0x66;
        prefixes->narrows_address |= byte == 0x67;
    }
    return (uint32_t)cursor_fail(code);
}

/* Reads the rest of the opcode that begins with `first`, and returns its letter in the tables. */
static char read_opcode(struct cursor *code, uint32_t first, bool is_64_bit, unsigned *opcode)
{
    enum {
        EVEX = 0x62,
        VEX3 = 0xc4,
        VEX2 = 0xc5
    };
    /* In 32-bit code these are prefixes only where the old instruction would be invalid. */
    if ((first == EVEX || first == VEX3 || first == VEX2) &&
        (is_64_bit || (cursor_left(code) && *code->at >= 0xc0))) {
        uint32_t payload = next_byte(code), map = first == VEX2 ? 1 : payload % 8;
        cursor_bytes(code, first == VEX2 ? 0 : first == VEX3 ? 1 : 2);
        uint32_t byte = next_byte(code);
        *opcode = X86_OTHER + byte;
        if (map == 3 || (map == 1 && two_byte[byte] == 'B'))
            return 'B';
        return map == 1 && byte == 0x77 ? '.' : 'm';
    }
    *opcode = first;
    if (first != 0x0f)
        return one_byte[first];
    uint32_t second = next_byte(code);
    *opcode =
        second == 0x38 || second == 0x3a ? X86_OTHER + next_byte(code) : X86_TWO_BYTE + second;
    return two_byte[second];
}

static void read_modrm(struct cursor *code, unsigned rex, struct x86_instruction *instruction)
{
    enum {
        HAS_INDEX_BYTE = 4,
        NO_INDEX = 4,
        NO_BASE = 5
    };
    instruction->modrm = code->at;
    uint32_t modrm = next_byte(code), mode = bits(modrm, 7, 6), base = bits(modrm, 2, 0);
    instruction->variant = bits(modrm, 5, 3);
    instruction->reg = instruction->variant + (rex & REX_R ? 8 : 0);
    instruction->operand = mode == 3 ? X86_REGISTER : X86_BASE_AND_OFFSET;
    if (mode != 3 && base == HAS_INDEX_BYTE) {
        uint32_t index = next_byte(code);
        base = bits(index, 2, 0);
        if (bits(index, 5, 3) != NO_INDEX || rex & REX_X)
            instruction->operand = X86_OTHER_MEMORY;
    }
    bool is_absolute = mode == 0 && base == NO_BASE;
    if (is_absolute)
        instruction->operand = X86_OTHER_MEMORY;
    instruction->base = base + (rex & REX_B ? 8 : 0);
    instruction->displacement = next_signed(code, mode == 2 || is_absolute ? 4 : mode == 1);
}

static unsigned constant_bytes(char form, const struct prefixes *prefixes, bool is_64_bit,
                               unsigned variant)
{
    unsigned operand = prefixes->narrows_operand && !(prefixes->rex & REX_W) ? 2 : 4;
    switch (form) {
    case 'b':
    case 'B':
        return 1;
    case 'w':
        return 2;
    case 'e':
        return 3;
    case 'z':
    case 'Z':
        return operand;
    case 'v':
        return prefixes->rex & REX_W ? 8 : operand;
    case 'f':
        return operand + 2;
    case 'a':
        return (is_64_bit ? 8U : 4U) >> prefixes->narrows_address;
    case 't':
    case 'T':
        return variant > 1 ? 0 : form == 't' ? 1 : operand;
    default:
        return 0;
    }
}

struct x86_instruction x86_decode(struct cursor *code, bool is_64_bit)
{
    struct x86_instruction instruction = {0};
    struct prefixes prefixes = {0};
    uint32_t first = read_prefixes(code, is_64_bit, &prefixes);
    char form = read_opcode(code, first, is_64_bit, &instruction.opcode);
    if (form == 'x')
        cursor_fail(code);
    if (form == 'm' || form == 'B' || form == 'Z' || form == 't' || form == 'T')
        read_modrm(code, prefixes.rex, &instruction);
    instruction.constant =
        next_signed(code, constant_bytes(form, &prefixes, is_64_bit, instruction.variant));
    instruction.in_opcode = instruction.opcode % 8 + (prefixes.rex & REX_B ? 8 : 0);
    instruction.is_whole_word = is_64_bit ? prefixes.rex & REX_W : !prefixes.narrows_operand;
    return instruction;
}
