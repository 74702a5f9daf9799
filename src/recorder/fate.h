/* Whether the named program died of a signal. */
#ifndef STINT_RECORDER_FATE_H
#define STINT_RECORDER_FATE_H

#include "recorder/recorder.h"

/* Once the recording is over: if it did, tells the user and the trace. `expected` is a signal by
 * which the user ended the recording, and which may have reached the program too; or 0. */
void fate_note(struct recorder *recorder, int expected);

#endif
