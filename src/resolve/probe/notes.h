/* Turns the probe's notes into ordinary raw records. It keeps what the probe leaves to the host:
 * which thread an address is, who runs, and which waits, spans, calls and interrupts are open. */
#ifndef STINT_RESOLVE_PROBE_NOTES_H
#define STINT_RESOLVE_PROBE_NOTES_H

#include "format/probe_notes.h"
#include "resolve/raw_stacks.h"
#include "resolve/stage.h"
#include "symbols/space.h"

struct unpacked_note {
    enum note_type type;
    uint8_t small;
    uint32_t a, b;
};

struct expansion *expansion_new(struct stage *stage, const struct probe_settings *settings);
void expansion_free(struct expansion *expansion);

void expansion_take(struct expansion *expansion, uint64_t time_ns,
                    const struct unpacked_note *note);

/* `task` is running at the start, or after a gap in which anything may have ended. */
void expansion_resume(struct expansion *expansion, uint64_t time_ns, uint32_t task);

/* The target was reset, or the stream is over: every task is forgotten, and those that were never
 * named are called by their address. */
void expansion_end_tasks(struct expansion *expansion, uint64_t time_ns);

#endif
