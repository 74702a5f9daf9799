/* For a forked helper, which must not hold open what its parent has. */
#ifndef STINT_BASE_DESCRIPTORS_H
#define STINT_BASE_DESCRIPTORS_H

#include <stdbool.h>

void descriptors_close_all_but(bool (*is_kept)(int fd, void *context), void *context);

#endif
