/* The host's copy of the probe's table of stack words, and unwinding from it. */
#ifndef STINT_RESOLVE_PROBE_STACKS_H
#define STINT_RESOLVE_PROBE_STACKS_H

#include "resolve/probe/notes.h"

#define PROBE_FRAMES_MOST 256

struct probe_stacks {
    struct module *firmware; /* or NULL */
    struct abi abi;
    struct address_space *space;
    uint32_t size; /* of the table; 0 while what it holds is not known */
    uint32_t table[NOTE_STACK_TABLE_MOST];
    /* The current stack. */
    uint32_t sp, words, frame_pointer, turn;
    enum note_stack_end end;

    bool has_read_null; /* while unwinding it */
    struct unwound_frame frames[PROBE_FRAMES_MOST];
};

/* Frames, innermost first, that last until the next are asked for. */
struct probe_stack {
    const struct unwound_frame *frames;
    struct unwind_result result;
};

void probe_stacks_init(struct probe_stacks *stacks, struct module *firmware);
void probe_stacks_free(struct probe_stacks *stacks);

/* Takes a NOTE_STACK, NOTE_STACK_TABLE, NOTE_STACK_CODE or NOTE_STACK_DATA. */
void probe_stacks_take(struct probe_stacks *stacks, const struct unpacked_note *note);

/* Notes were missed, so the table is of no use until the probe begins a new one. */
void probe_stacks_forget(struct probe_stacks *stacks);

/* There is always the frame of `pc`. `link` may be 0. */
struct probe_stack probe_stacks_of_sample(struct probe_stacks *stacks, uint32_t pc, uint32_t link);

/* The frames that called the probe, from a NOTE_HERE. There may be none. */
struct probe_stack probe_stacks_of_call(struct probe_stacks *stacks, uint32_t pc);

/* The return address by which the application called its kernel, or 0. */
uint64_t probe_stack_call_site(struct probe_stack stack);

/* `site`, a return address, if it lies in the application and not in its kernel; else 0. */
uint64_t probe_stacks_own_site(const struct probe_stacks *stacks, uint32_t site);

#endif
