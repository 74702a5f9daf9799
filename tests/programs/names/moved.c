/* Moves a page of its code to anonymous memory at the same address, as helpers for huge pages do,
 * prints a line, and runs there until it is ended. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

enum {
    PAGE_BYTES = 4096
};

static __attribute__((noinline, aligned(PAGE_BYTES), section(".text.hot"))) void hot_loop(void)
{
    for (volatile uint64_t round = 0; round < UINT64_C(1) << 36; round++)
        continue;
    __asm__(".balign 4096");
}

int main(void)
{
    char *page = (char *)(uintptr_t)hot_loop; /* NOLINT(*-int-to-ptr) */
    char copy[PAGE_BYTES];
    memcpy(copy, page, sizeof copy);
    if (mmap(page, sizeof copy, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1,
             0) != page)
        return 1;
    memcpy(page, copy, sizeof copy);
    mprotect(page, sizeof copy, PROT_READ | PROT_EXEC);
    puts("moved");
    fflush(stdout);
    hot_loop();
    return 0;
}
