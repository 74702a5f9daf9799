#include "symbols/arm_starts.h"

#include "symbols/cpu.h"
#include "symbols/module_private.h"
#include "symbols/paths.h"

enum {
    /* Further than this from any call's target, code is not looked at. */
    FUNCTION_BYTES_MOST = 65536,
    BYTES_BEFORE_PUSH = 32, /* compilers move a few instructions ahead of it */
    PUSHES_TRIED = 8,
    THUMB_BIT = 1,
};

static uint32_t read_at(const struct code *code, uint64_t address, size_t size)
{
    uint64_t at = address - code->address;
    if (at > code->size)
        return 0;
    struct cursor cursor = cursor_over(code->bytes + at, code->size - at, code->big_endian);
    return (uint32_t)cursor_uint(&cursor, size);
}

/* Each returns where a BL or BLX at `address` leads, with THUMB_BIT for Thumb code; or 0. */

static uint32_t arm_call_target(const struct code *code, uint32_t address)
{
    uint32_t word = read_at(code, address, 4);
    uint32_t target = address + 8 + (uint32_t)sign_extend(word, 24) * 4;
    if (bits(word, 31, 25) == 0x7d)
        return target + 2 * bit(word, 24) + THUMB_BIT;
    return bits(word, 27, 24) == 0xb && bits(word, 31, 28) != 0xf ? target : 0;
}

/* Only a BL within 4 MB, since the other forms are too easily met by chance in ARM code. */
static uint32_t thumb_call_target(const struct code *code, uint32_t address)
{
    uint32_t high = read_at(code, address, 2);
    uint32_t low = read_at(code, address + 2, 2);
    if (bits(high, 15, 11) != 0x1e || bits(low, 15, 11) != 0x1f)
        return 0;
    return address + 4 +
           (uint32_t)sign_extend(bits(high, 10, 0) << 12 | bits(low, 10, 0) << 1, 23) + THUMB_BIT;
}

static int by_value(const void *one, const void *other)
{
    uint32_t a = *(const uint32_t *)one, b = *(const uint32_t *)other;
    return (a > b) - (a < b);
}

static void add_call_targets(GArray *targets, const struct code *code)
{
    for (uint64_t at = code->address; at + 4 <= code->address + code->size; at += 2) {
        uint32_t target = at % 4 ? 0 : arm_call_target(code, (uint32_t)at);
        if (target - code->address >= code->size)
            target = thumb_call_target(code, (uint32_t)at);
        if (target && target - code->address < code->size)
            g_array_append_val(targets, target);
    }
}

static const GArray *call_targets(struct module *module, const struct elf_file *file)
{
    if (module->call_targets)
        return module->call_targets;
    module->call_targets = g_array_new(false, false, sizeof(uint32_t));
    for (guint i = 0; i < file->segments->len; i++) {
        const GElf_Phdr *segment = &g_array_index(file->segments, GElf_Phdr, i);
        struct code code;
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X &&
            code_around(file, segment->p_vaddr, &code))
            add_call_targets(module->call_targets, &code);
    }
    g_array_sort(module->call_targets, by_value);
    return module->call_targets;
}

/* The last target that is not beyond `address`; or 0. */
static uint32_t target_before(const GArray *targets, uint64_t address)
{
    guint low = 0;
    for (guint high = targets->len; low < high;) {
        guint middle = low + (high - low) / 2;
        if (g_array_index(targets, uint32_t, middle) <= (address | THUMB_BIT))
            low = middle + 1;
        else
            high = middle;
    }
    return low ? g_array_index(targets, uint32_t, low - 1) : 0;
}

/* `address`, with THUMB_BIT for Thumb code, if the link register is pushed there; else 0. */
static uint64_t push_at(const struct code *code, uint64_t address)
{
    uint32_t word = address % 4 ? 0 : read_at(code, address, 4);
    uint32_t half = read_at(code, address, 2);
    if ((word & 0xffffc000) == 0xe92d4000 || word == 0xe52de004)
        return address;
    bool is_wide_push = half == 0xe92d && bits(read_at(code, address + 2, 2), 15, 13) == 2;
    return is_wide_push || bits(half, 15, 8) == 0xb5 ? address | THUMB_BIT : 0;
}

enum reach {
    REACH_NO,
    REACH_PERHAPS, /* the function has a jump table, or calls through a pointer as its last act */
    REACH_YES,
};

/* `start` has THUMB_BIT for Thumb code. `address` may be any byte of an instruction. */
static enum reach reach_from(struct code code, uint64_t start, uint64_t address)
{
    struct paths paths;
    enum reach reach = REACH_NO;
    code.cpu = start & THUMB_BIT ? &cpu_thumb : &cpu_arm;
    start &= ~(uint64_t)THUMB_BIT;
    paths_start(&paths, &code, start);
    while (reach != REACH_YES && paths_next(&paths)) {
        uint64_t here = paths.machine.address;
        /* A push after a call is the next function's: the call does not return. */
        if (here - start >= FUNCTION_BYTES_MOST || (paths.machine.calls && push_at(&code, here)))
            continue;
        enum flow flow = paths_step(&paths);
        if (here <= address && address < MAX(paths.machine.address, here + 1))
            reach = REACH_YES;
        else if (flow == FLOW_INDIRECT)
            reach = REACH_PERHAPS;
    }
    paths_end(&paths);
    return reach;
}

bool arm_function_start(struct module *module, uint64_t address, uint64_t *start)
{
    const struct elf_file *file = module_code_file(module);
    struct code code;
    if (!file || file->abi.machine != EM_ARM || !code_around(file, address, &code))
        return false;
    uint64_t called = target_before(call_targets(module, file), address);
    uint64_t lowest = address - MIN(address - code.address, FUNCTION_BYTES_MOST);
    enum reach best = called > lowest ? reach_from(code, called, address) : REACH_NO;
    lowest = MAX(lowest, called + (best == REACH_NO ? 0 : BYTES_BEFORE_PUSH));
    *start = called;
    /* Nothing calls a function that is reached only through pointers, such as a thread's first. */
    unsigned tried = 0;
    bool is_nearest = true;
    for (uint64_t at = address & ~(uint64_t)1;
         best != REACH_YES && at > lowest && tried < PUSHES_TRIED; at -= 2) {
        uint64_t push = push_at(&code, at);
        if (!push)
            continue;
        tried++;
        enum reach reach = reach_from(code, push, address);
        if (reach == REACH_YES || (reach == REACH_PERHAPS && is_nearest)) {
            best = reach;
            *start = push;
            is_nearest = false;
        }
    }
    *start &= ~(uint64_t)THUMB_BIT;
    return best != REACH_NO;
}
