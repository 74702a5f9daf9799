/* The kernel's instrumentation does not say who called it, so the linker's --wrap leads the
 * application's calls here. */
#include <cyg/kernel/kapi.h>

#include "stint_probe.h"

cyg_bool_t __real_cyg_mutex_lock(cyg_mutex_t *mutex);

cyg_bool_t __wrap_cyg_mutex_lock(cyg_mutex_t *mutex)
{
    cyg_bool_t is_taken = __real_cyg_mutex_lock(mutex);
    if (is_taken)
        stint_probe_taken_at(mutex, __builtin_return_address(0));
    return is_taken;
}
