#include "symbols/cpu.h"

#include "base/error.h"

#include <glib.h>

const struct cpu *cpu_for(struct abi abi)
{
    static const struct cpu *const cpus[] = {&cpu_x86_64,  &cpu_x86,  &cpu_arm,     &cpu_aarch64,
                                             &cpu_powerpc, &cpu_mips, &cpu_riscv32, &cpu_riscv64};
    for (size_t i = 0; i < COUNT_OF(cpus); i++)
        if (cpus[i]->machine == abi.machine && cpus[i]->word_bytes == abi.word_bytes)
            return cpus[i];
    return NULL;
}

bool abi_can_unwind(struct abi abi)
{
    return cpu_for(abi) != NULL;
}

int abi_stack_pointer(struct abi abi)
{
    const struct cpu *cpu = cpu_for(abi);
    return cpu ? cpu->stack_pointer : -1;
}

int abi_register_named(struct abi abi, const char *name)
{
    const struct cpu *cpu = cpu_for(abi);
    if (!cpu)
        return -1;
    for (const struct register_name *known = cpu->register_names; known->name; known++)
        if (g_ascii_strcasecmp(known->name, name) == 0)
            return known->number;
    guint64 number;
    if (name[0] && g_ascii_tolower(name[0]) == cpu->register_letter &&
        g_ascii_string_to_unsigned(name + 1, 10, 0, 31, &number, NULL))
        return (int)number;
    return -1;
}
