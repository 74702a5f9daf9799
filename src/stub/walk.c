#include "stub/walk.h"

#include <string.h>

enum {
    BLOCK_MOST = 1024,
    /* On a machine a stray read can reach a device, and disturb it. */
    MACHINE_STACK_MOST = 1 << 20,
};

struct stack_reader {
    struct target *target;
    const struct registers *registers;
    size_t block_size;
    uint64_t block_address;
    bool has_block;
    uint8_t block[BLOCK_MOST];
};

static bool is_above(const struct stack_reader *reader, unsigned pointer, uint64_t address)
{
    return registers_has(reader->registers, pointer) &&
           address - reader->registers->value[pointer] < MACHINE_STACK_MOST;
}

/* The unwinder moves up the stack, so one block is all the cache that it needs. */
static bool read_stack(void *context, uint64_t address, void *bytes, size_t size)
{
    struct stack_reader *reader = context;
    struct target *target = reader->target;
    uint64_t start = address - address % reader->block_size;
    if (!target->is_process && !is_above(reader, REGISTER_ARM_PROCESS_SP, address) &&
        !is_above(reader, (unsigned)abi_stack_pointer(target->abi), address))
        return false;
    if (address - start + size > reader->block_size)
        return target_read(target, address, bytes, size);
    if (!reader->has_block || reader->block_address != start) {
        reader->block_address = start;
        reader->has_block = target_read(target, start, reader->block, reader->block_size);
    }
    if (reader->has_block)
        memcpy(bytes, reader->block + (address - start), size);
    return reader->has_block;
}

bool stub_unwind(struct stub_stack *walk, struct target *target, struct stub_thread thread,
                 struct address_space *space)
{
    struct registers registers;
    if (!target_registers(target, thread, &registers))
        return false;
    struct stack_reader reader = {target, &registers,
                                  target->is_process ? BLOCK_MOST : BLOCK_MOST / 4};
    struct target_memory memory = {.read = read_stack, .context = &reader};
    walk->result = unwind(target->abi, space, &registers, &memory, walk->frames, WALK_FRAMES_MOST);
    return walk->result.count && !target->packets.failed;
}
