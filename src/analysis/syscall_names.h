/* The names of system calls. */
#ifndef STINT_ANALYSIS_SYSCALL_NAMES_H
#define STINT_ANALYSIS_SYSCALL_NAMES_H

#include <stdint.h>

/* "read", or "syscall_999" for one that the table lacks. The text lasts as long as the program, and
 * equal names have equal addresses. `abi` is an enum syscall_abi. */
const char *syscall_name(uint64_t abi, uint64_t number);

/* "ENOENT" for the result of a call that failed on this kind of machine; NULL if it is not known.
 */
const char *syscall_error_name(const char *machine, int64_t result);

#endif
