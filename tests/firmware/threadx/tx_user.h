#ifndef TX_USER_H
#define TX_USER_H

#define TX_TIMER_TICKS_PER_SECOND 1000
#define TX_ENABLE_STACK_CHECKING

#include "stint_probe_port.h"

#endif
