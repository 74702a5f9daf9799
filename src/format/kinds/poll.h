/* Kinds 80 to 95: what polling observes. The solver turns these into switches. */
#ifndef STINT_FORMAT_KINDS_POLL_H
#define STINT_FORMAT_KINDS_POLL_H

#define KINDS_POLL(K)

#endif
