/* What glue.S and the C around it agree on.
 *
 * A patched function jumps to its slot, which calls glue_enter. That saves every register, and has
 * returns_enter() replace the return address with that of a stub. Each place that is returned to
 * has a stub of its own for good, and a `struct return_site` that says where it leads. So a return
 * needs no stack of ours, whatever threads, signals, jumps and coroutines do, and unwinders get
 * through a stub by the library's own unwind tables.
 *
 *     function:  jump slot          slot:  struct patched       stub:  call glue_return
 *                ...   <-----.             call glue_enter
 *                return      |             the first instructions
 *                            '------------ jump back */
#ifndef STINT_PRELOAD_CALLS_GLUE_H
#define STINT_PRELOAD_CALLS_GLUE_H

#if defined(__x86_64__) || defined(__i386__) || defined(__mips__)
#define STUB_BYTES 8
#else
#define STUB_BYTES 4
#endif

#if __SIZEOF_POINTER__ == 8
#define STUB_COUNT 65536
#else
#define STUB_COUNT 16384
#endif

/* In place of its first stub, each group has the distance from there to the group's sites. */
#define STUB_GROUP_BYTES 256
#define SITE_BYTES (2 * __SIZEOF_POINTER__)

/* From the end of a `struct patched` to where its call of glue_enter returns. */
#if defined(__x86_64__) || defined(__i386__)
#define LEAD_BYTES 6
#elif defined(__arm__)
#define LEAD_BYTES 16
#elif defined(__aarch64__) || defined(__riscv)
#define LEAD_BYTES 12
#elif defined(__powerpc__)
#define LEAD_BYTES 20
#elif defined(__mips__)
#define LEAD_BYTES 24
#endif

/* The functions that the library stands in for without a frame of its own, and what it does before
 * the real one runs. Each also calls glue_enter. */
#define DETOUR_BYTES 16
/* clang-format off */
#define DETOURS(D) \
    D(setjmp, LANDS) D(_setjmp, LANDS) D(sigsetjmp, LANDS) D(__sigsetjmp, LANDS) \
    D(getcontext, LANDS) D(vfork, LANDS) D(swapcontext, SWITCHES) \
    D(__cxa_begin_catch, CATCHES) \
    D(dlopen, LOADS) D(dlmopen, LOADS) D(dlsym, LOADS) D(dlvsym, LOADS) \
    D(__gmon_start__, HAS_LOADED)
/* clang-format on */

#ifndef __ASSEMBLER__

#include <stdbool.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

struct return_site {
    uintptr_t address;
    /* GCC's unwinder tells frames apart by their stack pointers, and a stub has its caller's. So
     * the stub's tables claim a frame of this size, and restore the stack pointer themselves. */
    uint8_t frame_bytes;
    uint8_t state;
    bool is_landing;
};

extern const char glue_enter[], glue_stubs[], glue_detours[], glue_detours_end[];
extern struct return_site return_sites[STUB_COUNT];

/* Both return where to go on. `link` is where the call of the glue would return, and `sp` the stack
 * pointer of the function's caller. */
uintptr_t returns_enter(uintptr_t link, uintptr_t *return_address, uintptr_t sp);
uintptr_t returns_leave(uintptr_t stub, uintptr_t sp);

#pragma GCC visibility pop

#endif

#endif
