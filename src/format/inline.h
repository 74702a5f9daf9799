/* For a small function in a header whose one out-of-line copy is an `extern inline` in a .c file.
 */
#ifndef STINT_FORMAT_INLINE_H
#define STINT_FORMAT_INLINE_H

/* GCC before 4.3, and -fgnu89-inline, would define a plain `inline` in every file. */
#if defined(__GNUC_STDC_INLINE__) || defined(__cplusplus)
#define SHARED_INLINE inline
#else
#define SHARED_INLINE static inline
#endif

#endif
