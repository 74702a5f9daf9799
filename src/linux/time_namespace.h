/* In a time namespace (Linux 5.6), CLOCK_MONOTONIC is set off from the kernel's own, by which trace
 * events, perf and BPF stamp their records. A trace keeps to the recorder's, as its program's logs
 * do. */
#ifndef STINT_LINUX_TIME_NAMESPACE_H
#define STINT_LINUX_TIME_NAMESPACE_H

#include <stdint.h>

/* How far a process's clock is ahead of the kernel's, modulo 2^64; 0 if the process is gone. */
uint64_t time_namespace_offset_ns(int32_t pid);

#endif
