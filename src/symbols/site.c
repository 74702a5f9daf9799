#include "symbols/site.h"

#include "symbols/cfi.h"
#include "symbols/cpu_arm.h"
#include "symbols/exidx.h"
#include "symbols/module_private.h"

#include <string.h>

static uint64_t address_inside(const struct position *position)
{
    return position->pc - !position->interrupted;
}

/* Functions that call a thread's first function, and that nothing called. */
static bool is_thread_root(const char *name)
{
    static const char *const roots[] = {"clone",
                                        "__clone",
                                        "clone3",
                                        "__clone3",
                                        "thread_start",
                                        "__thread_start",
                                        "__thread_start_clone3",
                                        "_ZN18Cyg_HardwareThread12thread_entryEP10Cyg_Thread",
                                        NULL};
    return g_strv_contains(roots, name);
}

/* Old linkers give every library an entry point, at whichever function comes first. */
static bool has_true_entry(struct module *module, const struct elf_file *file)
{
    return file->header.e_type == ET_EXEC || elf_file_segment(file, PT_INTERP, 0) ||
           g_str_has_prefix(module_name(module), "ld-") ||
           g_str_has_prefix(module_name(module), "ld.");
}

static bool by_root_symbol(struct site *site, struct rule *rule)
{
    static const char *const starts[] = {"_start", "__start", "_dl_start_user", NULL};
    const struct symbol *symbol =
        module_function_symbol(site->module, address_inside(&site->position));
    const struct elf_file *file = module_layout(site->module);
    if (!symbol || !file)
        return false;
    /* musl jumps here from its entry, and RISC-V enters a program with rubbish for a link. */
    bool has_stale_link =
        file->abi.machine == EM_RISCV && g_str_equal(symbol->name, "libc_start_main_stage2");
    /* A program's own function may be called "clone" too; the real one makes a system call. */
    rule->is_outermost = g_strv_contains(starts, symbol->name) || has_stale_link ||
                         (symbol->range.start + symbol->is_thumb == file->header.e_entry &&
                          has_true_entry(site->module, file)) ||
                         (!site->position.interrupted && is_thread_root(symbol->name) &&
                          (symbol->name[0] == '_' || function_makes_system_call(&site->position)));
    return rule->is_outermost;
}

/* A function that never returns may leave no way to its caller: Clang for ARM saves no return
 * address. In main(), or in what musl calls a thread's first function from, that loses nothing. */
static bool by_lost_root(struct site *site, struct rule *rule)
{
    static const char *const roots[] = {"main", "libc_start_main_stage2", "start", "start_c11",
                                        NULL};
    const struct symbol *symbol =
        module_function_symbol(site->module, address_inside(&site->position));
    rule->is_outermost =
        site->has_code && site->rule_count == 0 && symbol && g_strv_contains(roots, symbol->name);
    return rule->is_outermost;
}

static bool by_entry_point(struct site *site, struct rule *rule)
{
    const struct elf_file *file = module_code_file(site->module);
    const struct position *position = &site->position;
    if (!site->has_code || position->function.end || !has_true_entry(site->module, file))
        return false;
    uint64_t entry = file->header.e_entry & ~(uint64_t)1;
    rule->is_outermost = address_inside(position) >= entry &&
                         code_runs_straight_to(&position->code, entry, position->pc);
    return rule->is_outermost;
}

static bool by_cfi(struct site *site, struct rule *rule)
{
    return cfi_rule(site->module, site->position.code.cpu, address_inside(&site->position), rule);
}

static bool by_cfi_if_outermost(struct site *site, struct rule *rule)
{
    return by_cfi(site, rule) && rule->is_outermost;
}

/* Clang's tables describe a prologue only from its end, and until then deny that there is a frame.
 * Where no symbol says where the function starts, they still do. */
static bool by_entry_in_cfi(struct site *site, struct rule *rule)
{
    enum {
        PROLOGUE_BYTES_MOST = 256
    };
    struct position position = site->position;
    if (position.function.end || !site->has_code || !by_cfi(site, rule) ||
        rule->anchor.kind != OPERAND_VALUE || rule->anchor.offset ||
        rule->anchor.base != position.code.cpu->stack_pointer ||
        !cfi_function_start(site->module, position.pc, &position.function.start))
        return false;
    position.function.end = position.pc + PROLOGUE_BYTES_MOST;
    return infer_from_entry(&position, rule);
}

static bool by_doubtful_cfi(struct site *site, struct rule *rule)
{
    return rule->is_guess = by_cfi(site, rule);
}

/* On i386, musl pushes arguments around its call into the kernel in assembly that tables miss. */
static bool by_pops_after_system_call(struct site *site, struct rule *rule)
{
    static const uint8_t through_vdso[] = {0x65, 0xff, 0x15, 0x10, 0, 0, 0}; /* call *%gs:16 */
    static const uint8_t direct[] = {0xcd, 0x80};                            /* int $0x80 */
    const struct position *position = &site->position;
    if (position->code.cpu != &cpu_x86 || !site->has_code)
        return false;
    const uint8_t *call = position->interrupted ? direct : through_vdso;
    size_t size = position->interrupted ? sizeof direct : sizeof through_vdso;
    uint64_t at = position->pc - position->code.address;
    return at >= size && at < position->code.size &&
           memcmp(position->code.bytes + at - size, call, size) == 0 &&
           position->code.bytes[at] >> 3 == 0x58 >> 3 && infer_from_far_return(position, rule);
}

static bool by_exidx(struct site *site, struct rule *rule)
{
    return exidx_rule(module_code_file(site->module), address_inside(&site->position), rule);
}

bool rule_by_convention(const struct cpu *cpu, bool interrupted, struct rule *rule)
{
    int word = cpu->word_bytes;
    *rule = (struct rule){.is_inferred = true, .loses_others = true};
    if (cpu->has_back_chain) {
        rule->anchor = operand_saved(cpu->stack_pointer, 0);
        rule_set(rule, REGISTER_PC, operand_saved(BASE_ANCHOR, word));
    } else {
        rule->anchor = operand_value(cpu->frame_pointer, 0);
        rule_set(rule, cpu->frame_pointer, operand_saved(BASE_ANCHOR, 0));
        rule_set(rule, REGISTER_PC, operand_saved(BASE_ANCHOR, word));
        rule_set(rule, cpu->stack_pointer, operand_value(BASE_ANCHOR, 2 * (int64_t)word));
    }
    /* An interrupted function may not have made its link in the chain, and keep it in a register.
     */
    return cpu->has_back_chain ? !interrupted : cpu->links_frames;
}

static bool by_back_chain(struct site *site, struct rule *rule)
{
    const struct cpu *cpu = site->position.code.cpu;
    return cpu->has_back_chain && rule_by_convention(cpu, site->position.interrupted, rule);
}

/* A way to get a rule: from the module's tables, or from its code. The list ends with neither. */
struct method {
    bool (*look_up)(struct site *site, struct rule *rule);
    bool (*infer)(const struct position *position, struct rule *rule);
};

/* At a call, and nearly anywhere on x86, tables are right. */
static const struct method tables_first[] = {
    {.look_up = by_root_symbol},
    {.look_up = by_pops_after_system_call},
    {.look_up = by_cfi},
    {.infer = infer_thread_exit},
    {.look_up = by_entry_point},
    {.look_up = by_back_chain},
    {.infer = infer_from_near_return},
    {.infer = infer_from_entry},
    {.look_up = by_exidx},
    {.infer = infer_without_frame_pointer},
    {.infer = infer_from_far_return},
    {.infer = infer_from_body},
    {.infer = infer_from_nearest_prologue},
    {.infer = infer_from_tail_call},
    {.look_up = by_lost_root},
    {0},
};

/* Elsewhere they are often wrong in a prologue or epilogue, where the code itself is plain. */
static const struct method code_first[] = {
    {.look_up = by_root_symbol},
    {.look_up = by_cfi_if_outermost},
    {.infer = infer_from_near_return},
    {.infer = infer_from_entry},
    {.infer = infer_without_frame_pointer},
    {.look_up = by_entry_point},
    {.infer = infer_from_far_return},
    {.look_up = by_entry_in_cfi},
    {.look_up = by_doubtful_cfi},
    {.infer = infer_from_body},
    {.infer = infer_from_nearest_prologue},
    {.infer = infer_from_tail_call},
    {.look_up = by_exidx},
    {.look_up = by_lost_root},
    {0},
};

static bool try_method(struct site *site, const struct method *method, struct rule *rule)
{
    memset(rule, 0, sizeof(*rule));
    if (method->infer)
        return site->has_code && method->infer(&site->position, rule);
    if (!method->look_up(site, rule))
        return false;
    /* For such a function, tables claim that the link register survives the call. */
    const struct operand *pc = rule_operand(rule, REGISTER_PC);
    return site->position.interrupted || !pc || pc->kind != OPERAND_VALUE ||
           pc->base != site->position.code.cpu->link;
}

const struct rule *site_rule(struct site *site, unsigned index)
{
    const struct position *position = &site->position;
    const struct method *methods =
        position->interrupted && !position->code.cpu->has_exact_tables ? code_first : tables_first;
    while (index >= site->rule_count && index < MAX_SITE_RULES && !site->is_trampoline) {
        const struct method *method = &methods[site->methods_tried];
        struct rule rule;
        if (!method->look_up && !method->infer)
            break;
        site->methods_tried++;
        if (try_method(site, method, &rule))
            site->rules[site->rule_count++] = rule_copy(&rule);
    }
    return index < site->rule_count ? site->rules[index] : NULL;
}

/* A part that was split off is entered by a jump, with its function's frame already made. */
static bool is_cold_part(const struct symbol *symbol)
{
    return strstr(symbol->name, ".cold") != NULL;
}

static struct site *site_new(struct module *module, const struct site_key *key)
{
    struct site *site = g_new0(struct site, 1);
    struct position *position = &site->position;
    site->module = module;
    *position = (struct position){
        .code.cpu = key->cpu, .pc = key->pc, .interrupted = key->interrupted, .flags = ANY_FLAGS};
    if (key->has_status)
        arm_read_status(key->status, &position->flags, &position->if_then);
    const struct elf_file *file = module_code_file(module);
    site->has_code = code_around(file, address_inside(position), &position->code) ||
                     code_around(file, position->pc, &position->code);
    if (!site->has_code)
        return site;

    if (position->interrupted)
        position->pc = code_instruction_start(&position->code, position->pc);
    struct rule rule = {0};
    site->is_trampoline = infer_signal_return(position, &rule);
    if (site->is_trampoline)
        site->rules[site->rule_count++] = rule_copy(&rule);
    const struct symbol *symbol = module_function_symbol(module, address_inside(position));
    position->is_in_stubs = symbol && symbol->name[0] == '[';
    if (symbol && !position->is_in_stubs && !is_cold_part(symbol))
        position->function = symbol->range;
    if (!position->interrupted && !site->is_trampoline) {
        site->follows_call = code_calls_before(&position->code, position->pc);
        symbol = site->follows_call ? NULL : module_function_symbol(module, position->pc);
        site->is_planted = symbol && !symbol->is_label && symbol->range.start == position->pc;
    }
    return site;
}

struct site *site_find(struct module *module, const struct site_key *key)
{
    /* Only ARM has a status, and its addresses leave the upper half free. */
    uint64_t id = key->pc << 2 | (key->cpu == &cpu_thumb) << 1 | key->interrupted;
    if (key->has_status)
        id ^= ((uint64_t)(key->status & ARM_CONDITION_BITS) << 32) | UINT64_C(1) << 40;
    struct site *site = idmap_get(&module->sites, id);
    if (!site) {
        site = site_new(module, key);
        idmap_put(&module->sites, id, site);
    }
    return site;
}

void site_free(void *pointer)
{
    struct site *site = pointer;
    for (unsigned i = 0; i < site->rule_count; i++)
        g_free(site->rules[i]);
    g_free(site);
}
