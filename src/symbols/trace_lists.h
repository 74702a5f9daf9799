/* The host's part in tracing functions: finding those that the patterns name, in files and debug
 * files that the target may lack, and under their C++ names. */
#ifndef STINT_SYMBOLS_TRACE_LISTS_H
#define STINT_SYMBOLS_TRACE_LISTS_H

#include "symbols/program_files.h"

#include "recorder/settings.h"

/* Sets `settings->trace_found`, which lasts as long as the program. False if a pattern certainly
 * matches nothing; if it only may, `warn` is told. */
bool trace_lists_find(struct record_settings *settings, const struct program_places *places,
                      void (*warn)(const char *text), struct error *error);

#endif
