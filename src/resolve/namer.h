/* Builds catalog stacks from addresses: functions, files, lines and inlined frames.
 *
 * A stack is built from its root inwards: each function takes the caller's stack, or 0, and returns
 * it with more frames inside. */
#ifndef STINT_RESOLVE_NAMER_H
#define STINT_RESOLVE_NAMER_H

#include "resolve/spaces.h"

struct namer;

struct namer *namer_new(struct resolver *resolver);
void namer_free(struct namer *namer);

/* The root of a stack whose outer frames are missing. */
uint32_t namer_cut(struct namer *namer);

/* The function at `place`, and those inlined into it there. */
uint32_t namer_add(struct namer *namer, uint32_t caller, struct module_address place);

/* A function of the kernel, named by the user's file or else by the target's KERNEL_SYMBOLs. */
uint32_t namer_add_kernel(struct namer *namer, uint32_t caller, uint64_t address);

#endif
