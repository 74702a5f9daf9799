/* Any bytes as the code of each CPU, for every way of inferring a rule. */
#include "base/error.h"
#include "symbols/inference.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct cpu *const cpus[] = {&cpu_x86,   &cpu_x86_64,  &cpu_arm,
                                             &cpu_thumb, &cpu_aarch64, &cpu_powerpc,
                                             &cpu_mips,  &cpu_riscv32, &cpu_riscv64};
    static bool (*const methods[])(const struct position *, struct rule *) = {
        infer_from_near_return, infer_from_far_return,       infer_from_tail_call, infer_from_entry,
        infer_from_body,        infer_from_nearest_prologue, infer_signal_return};
    if (size < 4)
        return 0;
    struct position position = {
        .code = {cpus[data[0] % COUNT_OF(cpus)], data + 4, 0x1000, size - 4, data[1] & 1},
        .pc = 0x1000 + data[2],
        .interrupted = data[1] & 2,
        .function = {0x1000, data[1] & 4 ? 0x1000 + size : 0},
        .flags = ANY_FLAGS,
        .if_then = data[3],
    };
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        struct rule rule = {0};
        methods[i](&position, &rule);
    }
    code_calls_before(&position.code, position.pc);
    return 0;
}
