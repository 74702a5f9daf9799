/* The same port as ../bare, for builds that name this folder. */
#include "../bare/stint_probe_port.h"
