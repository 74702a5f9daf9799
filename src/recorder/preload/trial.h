/* Proof that a loader takes the preload library, before the user's program is given it. */
#ifndef STINT_RECORDER_PRELOAD_TRIAL_H
#define STINT_RECORDER_PRELOAD_TRIAL_H

#include "recorder/preload/library.h"
#include "recorder/recorder.h"

/* Runs a harmless program of the system's that has the same loader, and sees that the library
 * records it and that it ends well. If there is none, the loader only links the user's program with
 * the library, as ldd does. The error says what went wrong. */
bool preload_trial(struct recorder *recorder, const struct preload_library *library,
                   struct error *error);

#endif
