/* One ARM file runs on every ARM, so it chooses at its first use how to share words.
 *
 * ARMv5 has no atomic instruction and no barrier, and the kernel's helper page stands in for both.
 * Later CPUs have the instructions, and their kernels can be built without the page. */
#include "base/atomic.h"

#ifdef __arm__

#include <elf.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#define HELPER_FENCE ((void (*)(void))0xffff0fa0)
#define HELPER_REPLACE ((int (*)(uint32_t, uint32_t, uint32_t *))0xffff0fc0)

/* glibc has had it since 2.16. */
extern unsigned long getauxval(unsigned long type) __attribute__((weak));

/* The instructions are given as numbers, since the assembler is held to ARMv5. */
static void fence_v6(void)
{
    __asm__ volatile("mcr p15, 0, %0, c7, c10, 5" : : "r"(0) : "memory");
}

static __attribute__((target("arm"))) void fence_v7(void)
{
    __asm__ volatile(".inst 0xf57ff05b" ::: "memory"); /* dmb ish */
}

static __attribute__((target("arm"))) int replace_exclusively(uint32_t expected, uint32_t value,
                                                              uint32_t *word)
{
    arm_fence();
    register uint32_t r0 __asm__("r0") = expected;
    register uint32_t r1 __asm__("r1") = value;
    register uint32_t *r2 __asm__("r2") = word;
    register int r3 __asm__("r3");
    __asm__ volatile(".inst 0xe1923f9f\n" /* ldrex r3, [r2] */
                     "subs r3, r3, r0\n"
                     ".inst 0x01823f91" /* strexeq r3, r1, [r2] */
                     : "=&r"(r3)
                     : "r"(r0), "r"(r1), "r"(r2)
                     : "cc", "memory");
    int failure = r3;
    arm_fence();
    return failure;
}

/* The C library is asked first, because a seccomp filter may forbid uname(). */
__attribute__((target("arm"))) char arm_architecture(void)
{
    /* Read from memory, so that the preload library needs no PLT for the call. */
    static unsigned long (*volatile const ask)(unsigned long) = getauxval;
    const char *platform = ask ? (const char *)ask(AT_PLATFORM) : 0;
    if (platform)
        return platform[1];
    struct utsname system;
    system.machine[1] = system.machine[4] = '5';
    register void *r0 __asm__("r0") = &system;
    __asm__ volatile("mov ip, r7; mov r7, %1; svc 0; mov r7, ip"
                     : "+r"(r0)
                     : "I"(SYS_uname)
                     : "ip", "memory");
    return system.machine[1] == 'a' ? '8' : system.machine[4];
}

/* Threads that come here together all choose the same. */
static void choose(void)
{
    char version = arm_architecture();
    arm_fence = version < '6' ? HELPER_FENCE : version == '6' ? fence_v6 : fence_v7;
    arm_replace = version < '6' ? HELPER_REPLACE : replace_exclusively;
}

static void choose_and_fence(void)
{
    choose();
    arm_fence();
}

static int choose_and_replace(uint32_t expected, uint32_t value, uint32_t *word)
{
    choose();
    return arm_replace(expected, value, word);
}

void (*arm_fence)(void) = choose_and_fence;
int (*arm_replace)(uint32_t expected, uint32_t value, uint32_t *word) = choose_and_replace;

#endif
