/* The hooks that code built with -finstrument-functions calls. Build the probe itself without. */
#include "stint_probe.h"

#if STINT_PROBE_ON

#include "probe_state.h"

#define UNTRACED __attribute__((no_instrument_function))

UNTRACED void __cyg_profile_func_enter(void *function, void *site);
UNTRACED void __cyg_profile_func_exit(void *function, void *site);

/* The application's clock may well be instrumented too. */
static UNTRACED void note_call(enum note_type type, const void *function)
{
    static uint8_t is_noting;
    uint32_t lock = stint_port_lock();
    if (!is_noting && (uintptr_t)function != (uintptr_t)stint_probe.clock) {
        is_noting = 1;
        stint_probe_note(probe_address(function), 0, 0, NOTE_OF(STINT_PROBE_CALLS, type));
        is_noting = 0;
    }
    stint_port_unlock(lock);
}

void __cyg_profile_func_enter(void *function, void *site)
{
    (void)site;
    note_call(NOTE_CALL_ENTER, function);
}

void __cyg_profile_func_exit(void *function, void *site)
{
    (void)site;
    note_call(NOTE_CALL_EXIT, function);
}

#endif
