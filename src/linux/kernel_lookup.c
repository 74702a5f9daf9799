#include "linux/kernel_lookup.h"

#include "base/error.h"

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

struct exchange {
    uint64_t address;
    char text[sizeof((struct kernel_function_name *)0)->name];
};

static const uint32_t only_key = 0;

/* The kernel insists that all of `attr` which the command does not use is zero. */
static union bpf_attr *cleared(union bpf_attr *attr)
{
    return memset(attr, 0, sizeof *attr);
}

static int bpf(enum bpf_cmd command, union bpf_attr *attr)
{
    return (int)syscall(SYS_bpf, (long)command, attr, sizeof *attr);
}

static int make_map(uint32_t value_bytes, uint32_t flags)
{
    union bpf_attr attr;
    cleared(&attr)->map_type = BPF_MAP_TYPE_ARRAY;
    attr.key_size = sizeof only_key;
    attr.value_size = value_bytes;
    attr.max_entries = 1;
    attr.map_flags = flags;
    return bpf(BPF_MAP_CREATE, &attr);
}

/* `value` is NULL for a command that has none. */
static bool use_map(enum bpf_cmd command, int map, void *value)
{
    union bpf_attr attr;
    cleared(&attr)->map_fd = (uint32_t)map;
    attr.key = value ? (uintptr_t)&only_key : 0;
    attr.value = (uintptr_t)value;
    return bpf(command, &attr) == 0;
}

#define SET(to, number)                               \
    {                                                 \
        BPF_ALU64 | BPF_MOV | BPF_K, to, 0, 0, number \
    }
#define POINT(to, map, offset)                                     \
    {BPF_LD | BPF_DW | BPF_IMM, to, BPF_PSEUDO_MAP_VALUE, 0, map}, \
    {                                                              \
        0, 0, 0, 0, offset                                         \
    }

/* bpf_snprintf(exchange.text, its size, format, &exchange.address, its size) */
static int load_program(int exchange, int format)
{
    const struct bpf_insn code[] = {
        POINT(BPF_REG_1, exchange, offsetof(struct exchange, text)),
        SET(BPF_REG_2, sizeof((struct exchange *)0)->text),
        POINT(BPF_REG_3, format, 0),
        POINT(BPF_REG_4, exchange, offsetof(struct exchange, address)),
        SET(BPF_REG_5, sizeof(uint64_t)),
        {BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_snprintf},
        SET(BPF_REG_0, 0),
        {BPF_JMP | BPF_EXIT, 0, 0, 0, 0},
    };
    union bpf_attr attr;
    cleared(&attr)->prog_type =
        BPF_PROG_TYPE_SOCKET_FILTER; /* the one type that every kernel has */
    attr.insns = (uintptr_t)code;
    attr.insn_cnt = COUNT_OF(code);
    attr.license = (uintptr_t) "Dual MIT/GPL";
    return bpf(BPF_PROG_LOAD, &attr);
}

bool kernel_lookup_open(struct kernel_lookup *lookup)
{
    char text[] = "%pS";
    int format = make_map(sizeof text, BPF_F_RDONLY_PROG); /* a format must be constant */
    lookup->exchange = make_map(sizeof(struct exchange), 0);
    bool has_maps = format >= 0 && lookup->exchange >= 0 &&
                    use_map(BPF_MAP_UPDATE_ELEM, format, text) &&
                    use_map(BPF_MAP_FREEZE, format, NULL);
    lookup->program = has_maps ? load_program(lookup->exchange, format) : -1;
    lookup->is_open = lookup->program >= 0;
    close(format);
    if (!lookup->is_open)
        close(lookup->exchange);
    return lookup->is_open;
}

/* The answer is "name+0x10/0x40", with " [module]" after it in one. */
bool kernel_lookup_find(const struct kernel_lookup *lookup, uint64_t address,
                        struct kernel_function_name *found)
{
    static const uint8_t packet[ETH_HLEN];
    struct exchange exchange = {address, ""};
    union bpf_attr run;
    char *at;
    cleared(&run)->test.prog_fd = (uint32_t)lookup->program;
    run.test.data_in = (uintptr_t)packet;
    run.test.data_size_in = sizeof packet;
    if (!use_map(BPF_MAP_UPDATE_ELEM, lookup->exchange, &exchange) ||
        bpf(BPF_PROG_TEST_RUN, &run) != 0 ||
        !use_map(BPF_MAP_LOOKUP_ELEM, lookup->exchange, &exchange) ||
        !(at = strchr(exchange.text, '+')))
        return false;
    *at = '\0';
    memcpy(found->name, exchange.text, sizeof found->name);
    found->start = address - strtoul(at + 1, &at, 16);
    found->length = *at == '/' ? strtoul(at + 1, NULL, 16) : 0;
    return found->length != 0;
}

void kernel_lookup_close(struct kernel_lookup *lookup)
{
    if (lookup->is_open) {
        close(lookup->program);
        close(lookup->exchange);
    }
    lookup->is_open = false;
}
