/* The one copy of each of clock.h's functions, for callers that are compiled for size. */
#include "base/clock.h"

extern inline bool clock_read(clockid_t clock, uint64_t *time_ns);
extern inline uint64_t clock_now_ns(void);
extern inline struct timespec clock_timespec(uint64_t time_ns);
