/* Unwinds a stopped thread, asking the stub only for the stack that the unwinder looks at. */
#ifndef STINT_STUB_WALK_H
#define STINT_STUB_WALK_H

#include "stub/target.h"
#include "symbols/unwind.h"

#define WALK_FRAMES_MOST 256

struct stub_stack {
    struct unwind_result result;
    struct unwound_frame frames[WALK_FRAMES_MOST];
};

/* False if the stub gives no registers. */
bool stub_unwind(struct stub_stack *walk, struct target *target, struct stub_thread thread,
                 struct address_space *space);

#endif
