/* Unwind rules on ARM: from .ARM.exidx, or from the prologue, since C is usually compiled without
 * tables. Either way a frame is described from its stack or frame pointer upwards. */
#include "preload/unwind.h"

#ifdef __arm__

#include "base/arm_unwind.h"

enum {
    REGISTER_THUMB_FP = 7,
    REGISTER_FP = 11,
    REGISTER_LR = 14,
    PROLOGUE_SEARCH_BYTES = 32768,
    PROLOGUE_MOST_BYTES = 160,
};

/* The tables. */

static bool read_word(const void *unused, uint32_t address, uint32_t *word)
{
    (void)unused;
    *word = *(const uint32_t *)address;
    return true;
}

/* Only a slot that counts from the same register as the frame's top has a place in a rule. */
static bool take_slot(const struct exidx_frame *frame, unsigned number, struct saved_at *place)
{
    if (!(frame->saved >> number & 1))
        return true;
    *place = saved_at(BASE_CFA, frame->slots[number].offset - frame->top.offset);
    return frame->slots[number].base == frame->top.base;
}

static bool read_tables(const struct module *module, uintptr_t address, struct unwind_rule *rule)
{
    struct exidx_reader reader = {read_word, NULL, false, 0, 0};
    struct exidx_frame frame;
    if (!exidx_describe(&reader, (uintptr_t)module->exidx, module->exidx_size, address, &frame))
        return false;
    unsigned base = frame.top.base;
    rule->cfa_base = base == EXIDX_SP ? BASE_SP : BASE_FP + (base != REGISTER_FP);
    rule->cfa_offset = frame.top.offset;
    return (base == EXIDX_SP || base == REGISTER_FP || base == REGISTER_THUMB_FP) &&
           frame.saved >> REGISTER_LR & 1 &&
           take_slot(&frame, REGISTER_LR, &rule->return_address) &&
           take_slot(&frame, REGISTER_FP, &rule->frame_pointer[0]) &&
           take_slot(&frame, REGISTER_THUMB_FP, &rule->frame_pointer[1]);
}

/* Prologues. */

/* While a rule is being made, its offsets count from `cfa_base`. */
static void pop(struct unwind_rule *rule, unsigned registers)
{
    for (unsigned number = 0; number < 16; number++) {
        if (!(registers >> number & 1))
            continue;
        if (number == REGISTER_LR)
            rule->return_address = saved_at(BASE_CFA, rule->cfa_offset);
        else if (number == REGISTER_FP || number == REGISTER_THUMB_FP)
            rule->frame_pointer[number != REGISTER_FP] = saved_at(BASE_CFA, rule->cfa_offset);
        rule->cfa_offset += 4;
    }
}

/* `cfa_offset` has counted from the first saved register, which is `below_bytes` above the base. */
static bool finish(struct unwind_rule *rule, int32_t below_bytes)
{
    rule->return_address.offset -= rule->cfa_offset;
    rule->frame_pointer[0].offset -= rule->cfa_offset;
    rule->frame_pointer[1].offset -= rule->cfa_offset;
    rule->cfa_offset += below_bytes;
    return rule->return_address.base != BASE_NONE;
}

/* What one instruction does to the frame. */
struct prologue_step {
    unsigned size;
    unsigned pushed;        /* a bit for each register */
    int32_t reserved_bytes; /* otherwise taken from the stack */
    uint8_t sets_base;      /* it sets this frame pointer to the stack pointer plus `base_offset` */
    int32_t base_offset;
    bool is_call;
};

static uint32_t rotate_right(uint32_t value, unsigned bits)
{
    return bits ? value >> bits | value << (32 - bits) : value;
}

static struct prologue_step decode_arm(uintptr_t address)
{
    uint32_t word = *(const uint32_t *)address;
    int32_t immediate = (int32_t)rotate_right(word & 0xff, (word >> 8 & 15) * 2);
    struct prologue_step step = {4, 0, 0, BASE_NONE, 0, false};
    if (word >> 16 == 0xe92d)
        step.pushed = word & 0xffff;
    else if ((word & 0xffff0fff) == 0xe52d0004)
        step.pushed = 1U << (word >> 12 & 15);
    else if (word >> 12 == 0xe24dd)
        step.reserved_bytes = immediate;
    else if ((word & 0xffbf0e00) == 0xed2d0a00)
        step.reserved_bytes = (int32_t)(word & 0xff) * 4;
    else if (word >> 12 == 0xe28db || word == 0xe1a0b00d)
        step.sets_base = BASE_FP, step.base_offset = word == 0xe1a0b00d ? 0 : immediate;
    step.is_call = (word & 0x0f000000) == 0x0b000000 || word >> 25 == 0x7d ||
                   (word & 0x0ffffff0) == 0x012fff30;
    return step;
}

static struct prologue_step decode_thumb(uintptr_t address)
{
    const uint16_t *at = (const uint16_t *)address;
    unsigned first = at[0];
    unsigned second = first >= 0xe800 ? at[1] : 0;
    unsigned twelve = (first & 0x400) << 1 | (second >> 4 & 0x700) | (second & 0xff);
    struct prologue_step step = {first >= 0xe800 ? 4 : 2, 0, 0, BASE_NONE, 0, false};
    if ((first & 0xfe00) == 0xb400)
        step.pushed = (first & 0xff) | (first & 0x100 ? 1U << REGISTER_LR : 0);
    else if (first == 0xe92d)
        step.pushed = second;
    else if (first == 0xf84d && (second & 0xfff) == 0xd04)
        step.pushed = 1U << (second >> 12);
    else if ((first & 0xff80) == 0xb080)
        step.reserved_bytes = (int32_t)(first & 0x7f) * 4;
    else if ((first & 0xfbff) == 0xf2ad && (second & 0x8f00) == 0x0d00)
        step.reserved_bytes = (int32_t)twelve;
    else if ((first & 0xfbff) == 0xf1ad && (second & 0x8f00) == 0x0d00)
        step.reserved_bytes =
            (int32_t)(twelve < 256 ? twelve : rotate_right(0x80 | (twelve & 0x7f), twelve >> 7));
    else if ((first & 0xffbf) == 0xed2d && (second & 0x0e00) == 0x0a00)
        step.reserved_bytes = (int32_t)(second & 0xff) * 4;
    step.is_call = (first >> 11 == 0x1e && second >> 14 == 3) || (first & 0xff87) == 0x4780;
    return step;
}

static struct prologue_step decode(uintptr_t address, bool is_thumb)
{
    return is_thumb ? decode_thumb(address) : decode_arm(address);
}

/* The nearest push of the link register before `end`, or 0. */
static uintptr_t find_push(const struct module *module, uintptr_t end, bool is_thumb)
{
    unsigned size = is_thumb ? 2 : 4;
    for (uintptr_t at = end - size; at >= module->start + 4 && end - at < PROLOGUE_SEARCH_BYTES;
         at -= size) {
        bool is_half_of_call =
            is_thumb && decode_thumb(at - 2).size == 4 && decode_thumb(at - 2).is_call;
        if (decode(at, is_thumb).pushed >> REGISTER_LR & 1 && !is_half_of_call)
            return at;
    }
    return 0;
}

static bool read_prologue(const struct module *module, uintptr_t end, bool is_thumb,
                          struct unwind_rule *rule)
{
    uintptr_t push = find_push(module, end, is_thumb);
    if (!push)
        return false;
    struct prologue_step first = decode(push, is_thumb);
    int32_t below_bytes = 0;
    rule->cfa_base = BASE_SP;
    for (uintptr_t at = push + first.size; at < end && at - push < PROLOGUE_MOST_BYTES;) {
        struct prologue_step step = decode(at, is_thumb);
        /* Optimised code may use r11 for anything, so only the form that points at the saved
         * registers counts as a frame pointer. */
        if (step.sets_base && !below_bytes && first.pushed >> REGISTER_FP & 1) {
            rule->cfa_base = step.sets_base;
            below_bytes = -step.base_offset;
            break;
        }
        if (step.is_call)
            break;
        below_bytes += step.reserved_bytes;
        for (unsigned left = step.pushed; left; left &= left - 1)
            below_bytes += 4;
        at += step.size;
    }
    pop(rule, first.pushed);
    /* A function with variable arguments makes room for them first. */
    struct prologue_step before = decode(push - (is_thumb ? 2 : 4), is_thumb);
    pop(rule, before.pushed < 16 ? before.pushed : 0);
    rule->cfa_offset += before.reserved_bytes <= 16 ? before.reserved_bytes : 0;
    return finish(rule, below_bytes);
}

static bool follows_call(uintptr_t end, bool is_thumb)
{
    const uint32_t mov_lr_pc = 0xe1a0e00f;
    if (is_thumb)
        return decode_thumb(end - 4).is_call || (decode_thumb(end - 2).is_call);
    return end % 4 == 0 &&
           (decode_arm(end - 4).is_call || ((const uint32_t *)end)[-2] == mov_lr_pc);
}

void unwind_rule_for(const struct module *module, uintptr_t address, struct unwind_rule *rule)
{
    const struct unwind_rule empty = {0};
    bool is_thumb = address & 1;
    uintptr_t end = address - is_thumb;
    if (!module || end < module->start + 8 || (!module->is_ours && !follows_call(end, is_thumb))) {
        rule->flags = RULE_NOT_A_CALL;
        return;
    }
    if (read_tables(module, end - 1, rule))
        return;
    *rule = empty;
    if (!read_prologue(module, end, is_thumb, rule))
        rule->flags = RULE_UNKNOWN;
}

#endif
