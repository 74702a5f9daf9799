/* Unwinding without tables: rules inferred by running code on the machine of machine.h. */
#ifndef STINT_SYMBOLS_INFERENCE_H
#define STINT_SYMBOLS_INFERENCE_H

#include "symbols/cpu.h"
#include "symbols/ranges.h"

/* The place that a rule is wanted for. */
struct position {
    struct code code;
    uint64_t pc;
    bool interrupted;      /* else `pc` is a return address */
    struct range function; /* from its entry point on; empty if not known */
    bool is_in_stubs;      /* the linker's, which make no frames */
    uint16_t flags;        /* ARM: see struct machine */
    uint8_t if_then;
};

/* Each of these fills a zeroed rule, or returns false. */

/* Runs on to a return without passing a call. This needs no symbol and is all but certain. */
bool infer_from_near_return(const struct position *position, struct rule *rule);

/* The same past calls, any of which may in truth never return. */
bool infer_from_far_return(const struct position *position, struct rule *rule);

/* Runs on to an indirect jump and takes it for a tail call, as in a PLT stub. */
bool infer_from_tail_call(const struct position *position, struct rule *rule);

/* Runs from the function's entry to the position: prologue analysis. */
bool infer_from_entry(const struct position *position, struct rule *rule);

/* The same from the stack pointer alone, for when the frame pointer was not recorded. */
bool infer_without_frame_pointer(const struct position *position, struct rule *rule);

/* For code that only a jump table or an exception leads to: the frame of the function's body. */
bool infer_from_body(const struct position *position, struct rule *rule);

/* For stripped code that never returns: looks back for a prologue that leads to the position. */
bool infer_from_nearest_prologue(const struct position *position, struct rule *rule);

/* Recognises the code through which a signal handler returns. */
bool infer_signal_return(const struct position *position, struct rule *rule);

/* Recognises the code in clone() that ends a thread once its function has returned. */
bool infer_thread_exit(const struct position *position, struct rule *rule);

/* Whether the function around the position enters the kernel itself. */
bool function_makes_system_call(const struct position *position);

/* Whether the instruction before `address` is a call. */
bool code_calls_before(const struct code *code, uint64_t address);

/* The branch in whose delay slot `address` lies, else `address`. Only debug stubs stop there. */
uint64_t code_instruction_start(const struct code *code, uint64_t address);

/* Whether running from `start`, with no branch taken, soon comes to `address`. */
bool code_runs_straight_to(const struct code *code, uint64_t start, uint64_t address);

#endif
