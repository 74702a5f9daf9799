/* What the firmware probe sends, and what only firmware has. The times of the raw kinds are 0, and
 * their fields have 32 bits; ticks count on the probe's clock from its start. */
#ifndef STINT_FORMAT_KINDS_PROBE_H
#define STINT_FORMAT_KINDS_PROBE_H

/* clang-format off */
#define KINDS_PROBE(K) \
    /* Data: packed notes (format/probe_notes.h), of which `first` were made before these. They \
     * start at `ticks`, while `task` runs. The PROBE_CHECK_SIZE bytes of code at `code` have the \
     * CRC `code_crc`. The last two count what has been shed so far. */ \
    K(PROBE_BATCH, probe_batch, 96, SHARED, RAW, \
      U(first) U(ticks) U(ticks_high) U(task) U(code) U(code_crc) U(shed_irqs) U(shed_samples)) \
    /* The settings, each second. `state` is the address of the variable stint_probe. */ \
    K(PROBE_HELLO, probe_hello, 97, SHARED, RAW, \
      U(clock_hz) U(sample_hz) U(classes) U(policy) U(idle_task) U(state)) \
    /* The stack of `tid` has `size` bytes, of which it has so far used at most `used`. */ \
    K(STACK_USE, stack_use, 98, SHARED, NONE, U(used) U(size))
/* clang-format on */

#endif
