/* Kinds 96 to 111: what the firmware probe sends. */
#ifndef STINT_FORMAT_KINDS_PROBE_H
#define STINT_FORMAT_KINDS_PROBE_H

#define KINDS_PROBE(K)

#endif
