/* A loaded object's own symbols, for when no host has read them. */
#ifndef STINT_PRELOAD_CALLS_SYMBOLS_H
#define STINT_PRELOAD_CALLS_SYMBOLS_H

#include "preload/internal.h"

#pragma GCC visibility push(hidden)

typedef void (*symbol_taker)(void *context, const ElfW(Sym) * symbol, const char *name);

/* Gives the full table of the file at `path`, if that is the object's and has one; else the dynamic
 * symbols. A name lasts only for the call. */
void symbols_each(const struct object *object, const char *path, symbol_taker take, void *context);

bool symbols_imports(const struct object *object, const char *name);

/* The name without a compiler's ending. That of a plain C++ function or method becomes as in its
 * source, without the parameters; templates and operators need the host's demangler. */
void symbols_plain_name(const char *linked_name, char *name, size_t size);

#pragma GCC visibility pop

#endif
