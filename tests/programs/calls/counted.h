/* Each function counts its own calls, and main() prints them: the truth for a trace. */
#include <stdio.h>

#ifdef __clang__
#define KEPT __attribute__((noinline))
#else
#define KEPT __attribute__((noinline, noclone, no_icf))
#endif

#define COUNT_OF_CALLS(name) static volatile int calls_of_##name;
#define PRINT_CALLS(name) printf("called %s %d\n", #name, calls_of_##name);
#define COUNT(name) calls_of_##name++
