/* Which CPUs the machine has. Phones and many boards turn theirs off and on as the load changes. */
#ifndef STINT_LINUX_CPUS_H
#define STINT_LINUX_CPUS_H

#include <stdbool.h>

/* In the kernel's form, such as "0-3,6". */
struct cpu_list {
    char text[1024];
};

/* Those that are online now. False without sysfs; the list then has all up to the highest. */
bool cpus_online(struct cpu_list *list);

bool cpu_list_has(const struct cpu_list *list, int cpu);
/* One more than the number of its highest. */
int cpu_list_end(const struct cpu_list *list);

/* Likewise, of the CPUs that are there, whether or not they are online. */
int cpus_present_end(void);

#endif
