/* Reads ARM's unwind tables, .ARM.exidx and .ARM.extab, as the "Exception Handling ABI for the Arm
 * Architecture" defines them. The host reads a file and the preload library its own process, so
 * words come through a callback, and this needs no C library. */
#ifndef STINT_BASE_ARM_UNWIND_H
#define STINT_BASE_ARM_UNWIND_H

#include <stdbool.h>
#include <stdint.h>

enum {
    EXIDX_SP = 13,
    EXIDX_LR = 14,
    EXIDX_PC = 15,
    EXIDX_ENTRY_BYTES = 8,
    EXIDX_CANNOT_UNWIND = 1,
    EXIDX_FINISH = 0xb0,
};

/* A register's value plus an offset. */
struct exidx_place {
    unsigned base;
    int32_t offset;
};

/* A function's frame, as it is at its calls. */
struct exidx_frame {
    struct exidx_place top; /* the caller's stack pointer, unless that is among `saved` */
    unsigned saved;         /* a bit for each core register that has a slot */
    struct exidx_place slots[16];
};

/* Set the first two, and zero the rest. */
struct exidx_reader {
    bool (*read_word)(const void *context, uint32_t address, uint32_t *word);
    const void *context;
    bool failed;
    uint32_t address;    /* of the word that has the next opcode */
    unsigned bytes_left; /* of opcodes, up to the end of their last word */
};

static inline uint32_t exidx_word(struct exidx_reader *reader, uint32_t address)
{
    uint32_t word = 0;
    reader->failed |= !reader->read_word(reader->context, address, &word);
    return word;
}

/* Where the 31-bit relative pointer at `address` leads. */
static inline uint32_t exidx_pointer(struct exidx_reader *reader, uint32_t address)
{
    return address + (uint32_t)((int32_t)(exidx_word(reader, address) << 1) >> 1);
}

static inline bool exidx_find_opcodes(struct exidx_reader *reader, uint32_t table,
                                      uint32_t table_bytes, uint32_t code)
{
    uint32_t low = 0;
    for (uint32_t high = table_bytes / EXIDX_ENTRY_BYTES; low < high;) {
        uint32_t middle = (low + high) / 2;
        if (exidx_pointer(reader, table + middle * EXIDX_ENTRY_BYTES) <= code)
            low = middle + 1;
        else
            high = middle;
    }
    reader->address = table + low * EXIDX_ENTRY_BYTES - 4;
    uint32_t word = low ? exidx_word(reader, reader->address) : EXIDX_CANNOT_UNWIND;
    if (word == EXIDX_CANNOT_UNWIND)
        return false;
    if (!(word >> 31)) {
        reader->address = exidx_pointer(reader, reader->address);
        word = exidx_word(reader, reader->address);
    }
    if (word >> 31) {
        reader->bytes_left = word >> 24 == 0x80 ? 3 : 2 + 4 * (word >> 16 & 0xff);
    } else { /* a personality routine, whose data GCC and Clang lay out alike */
        reader->address += 4;
        reader->bytes_left = 3 + 4 * (exidx_word(reader, reader->address) >> 24);
    }
    return true;
}

static inline unsigned exidx_next_byte(struct exidx_reader *reader)
{
    reader->failed |= !reader->bytes_left;
    if (reader->failed)
        return 0;
    unsigned place = --reader->bytes_left % 4;
    unsigned byte = exidx_word(reader, reader->address) >> 8 * place & 0xff;
    reader->address += place ? 0 : 4;
    return byte;
}

static inline bool exidx_pop(struct exidx_frame *frame, unsigned registers)
{
    for (unsigned number = 0; number <= EXIDX_PC; number++) {
        if (registers >> number & 1) {
            frame->slots[number] = frame->top;
            frame->top.offset += 4;
        }
    }
    frame->saved |= registers;
    return registers != 0;
}

/* How far an opcode that pops no core register moves the stack pointer; 0 if it is not known. */
static inline uint32_t exidx_movement(struct exidx_reader *reader, unsigned opcode)
{
    uint32_t count = 0;
    if (opcode < 0x80)
        return opcode & 0x40 ? 0 - ((opcode & 0x3f) * 4 + 4) : opcode * 4 + 4;
    if (opcode == 0xb2) {
        for (unsigned shift = 0, byte = 0x80; byte & 0x80 && shift < 21; shift += 7)
            count |= ((byte = exidx_next_byte(reader)) & 0x7f) << shift;
        return 0x204 + count * 4;
    }
    /* Floating-point and iWMMXt registers. FSTMFDX, in 0xb3 and from 0xb8, pads them by a word. */
    if (opcode == 0xb3 || opcode == 0xc6 || opcode == 0xc8 || opcode == 0xc9)
        return (exidx_next_byte(reader) & 15) * 8 + 8 + (opcode == 0xb3 ? 4 : 0);
    if (opcode == 0xc7)
        for (unsigned mask = exidx_next_byte(reader) & 15; mask; mask >>= 1)
            count += mask & 1;
    else if ((opcode >= 0xb8 && opcode <= 0xc5) || (opcode & 0xf8) == 0xd0)
        count = (opcode & 7) * 2 + 2 + (opcode < 0xc0);
    return count * 4;
}

static inline bool exidx_run_opcode(struct exidx_reader *reader, unsigned opcode,
                                    struct exidx_frame *frame)
{
    if (opcode >> 4 == 8)
        return exidx_pop(frame, (opcode & 15) << 12 | exidx_next_byte(reader) << 4);
    if (opcode >> 4 == 9) {
        frame->top = (struct exidx_place){opcode & 15, 0};
        return frame->top.base != EXIDX_SP && frame->top.base != EXIDX_PC;
    }
    if (opcode >> 4 == 0xa)
        return exidx_pop(frame, ((2U << (opcode & 7)) - 1) << 4 | (opcode >> 3 & 1) << EXIDX_LR);
    if (opcode == 0xb1)
        return exidx_pop(frame, exidx_next_byte(reader) & 15);
    uint32_t movement = exidx_movement(reader, opcode);
    frame->top.offset += (int32_t)movement;
    /* No stack is that large, and the limit keeps a damaged table from overflowing the sum. */
    return movement && frame->top.offset < 1 << 28;
}

/* Describes the frame of the function around `code`, from the index at `table`. */
static inline bool exidx_describe(struct exidx_reader *reader, uint32_t table, uint32_t table_bytes,
                                  uint32_t code, struct exidx_frame *frame)
{
    frame->top = (struct exidx_place){EXIDX_SP, 0};
    frame->saved = 0;
    if (!exidx_find_opcodes(reader, table, table_bytes, code))
        return false;
    for (unsigned opcode; reader->bytes_left && (opcode = exidx_next_byte(reader)) != EXIDX_FINISH;)
        if (reader->failed || !exidx_run_opcode(reader, opcode, frame))
            return false;
    return !reader->failed;
}

#endif
