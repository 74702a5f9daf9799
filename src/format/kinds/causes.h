/* Kinds 23 to 31: what else it takes to explain a stall. */
#ifndef STINT_FORMAT_KINDS_CAUSES_H
#define STINT_FORMAT_KINDS_CAUSES_H

#define KINDS_CAUSES(K)

#endif
