/* Builds catalog stacks from addresses: functions, files, lines and inlined frames.
 *
 * A stack is built from its root inwards: each function takes the caller's stack, or 0, and returns
 * it with more frames inside. */
#ifndef STINT_RESOLVE_NAMER_H
#define STINT_RESOLVE_NAMER_H

#include "resolve/spaces.h"

/* The module of code that no file holds: without a name, and with one from its JIT. */
#define FILELESS_MODULE "[unknown]"
#define JIT_MODULE "[jit]"

struct namer;

struct namer *namer_new(struct resolver *resolver);
void namer_free(struct namer *namer);

/* The root of a stack whose outer frames are missing. */
uint32_t namer_cut(struct namer *namer);

/* The function at `place` in process `pid`, and those inlined into it there. */
uint32_t namer_add(struct namer *namer, uint32_t caller, int32_t pid, struct module_address place);

/* Whether a place is in the library that stint loads into a program. */
bool namer_is_own_code(struct module_address place);

/* One frame that stands for all of that library's. */
uint32_t namer_add_own_code(struct namer *namer, uint32_t caller);

/* Names the code that its JIT had not named yet when it was added: Java does that as it exits. */
void namer_finish(struct namer *namer);

/* A function of the kernel, named by the user's file or else by the target's KERNEL_SYMBOLs. */
uint32_t namer_add_kernel(struct namer *namer, uint32_t caller, uint64_t address);

#endif
