/* Asks the kernel for the function at one address, through bpf_snprintf(): Linux 5.13 and later.
 *
 * Reading /proc/kallsyms has the kernel print all of its names, which takes a slow CPU seconds. The
 * program here is attached to nothing, and runs only when it is asked. */
#ifndef STINT_LINUX_KERNEL_LOOKUP_H
#define STINT_LINUX_KERNEL_LOOKUP_H

#include <stdbool.h>
#include <stdint.h>

/* Zeroed, it is closed. */
struct kernel_lookup {
    bool is_open;
    int program, exchange; /* the second is a map that has the question and the answer */
};

struct kernel_function_name {
    uint64_t start, length;
    char name[248];
};

bool kernel_lookup_open(struct kernel_lookup *lookup);
/* False if no function is there. */
bool kernel_lookup_find(const struct kernel_lookup *lookup, uint64_t address,
                        struct kernel_function_name *found);
void kernel_lookup_close(struct kernel_lookup *lookup);

#endif
