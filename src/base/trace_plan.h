/* Which functions to trace: what the recorder tells the preload library, and the rules that the
 * library and the host share.
 *
 * The plan is a run of items, each ended by a NUL, and an empty one at its end. An item is a letter
 * and then hexadecimal numbers, each ended by a space. In this order:
 *
 *     p DEADLINE_NS MODULE    a pattern of --trace, whose name is the next item. The library makes
 *                             the letter a capital once a function has matched
 *     o                       the program's own functions are traced too
 *     i PATTERN               a pattern, counted from 0, whose function is inlined everywhere
 *
 * The library reads a module's own symbols, unless the host has chosen its functions:
 *
 *     m CODE_BYTES CRC ID     the module with that build-id, or if ID is empty with that code
 *     n PATTERN               a pattern that matches in it
 *     f ADDRESS SIZE FAMILY REFUSAL DEADLINE_NS NAME    the name is there only with a deadline
 *     w ...                   the same, but only if the module is one of the program's own */
#ifndef STINT_BASE_TRACE_PLAN_H
#define STINT_BASE_TRACE_PLAN_H

#include "format/kinds.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum plan_letter {
    PLAN_PATTERN = 'p',
    PLAN_MATCHED_PATTERN = 'P',
    PLAN_OWN = 'o',
    PLAN_INLINED = 'i',
    PLAN_MODULE = 'm',
    PLAN_MATCH = 'n',
    PLAN_FUNCTION = 'f',
    PLAN_OWN_FUNCTION = 'w',
};

struct trace_pattern {
    char *letter;
    const char *module; /* empty for any */
    const char *name;
    uint64_t deadline_ns;
};

char *plan_next_item(const char *item);
/* Reads the number at `*at`, and moves past it and its space. */
uint64_t plan_take_number(char **at);
/* False, with `*item` unchanged, if it is no pattern. Else `*item` moves to the next. */
bool plan_take_pattern(char **item, struct trace_pattern *pattern);

/* Whether any pattern names that function of the module at `path`, by either name. It marks those
 * that do, and sets `*deadline_ns` if one has a deadline. */
bool plan_matches(char *plan, const char *path, const char *linked_name, const char *plain_name,
                  uint64_t *deadline_ns);

/* The next PLAN_MODULE after `item`, or NULL. */
char *plan_next_module(char *item);
/* A module with a build-id is known by that alone. */
bool plan_module_is(char *item, const uint8_t *build_id, size_t build_id_size, uint32_t code_crc);

struct planned_function {
    uint64_t address, deadline_ns;
    uint32_t size, family;
    uint8_t refusal;
    bool is_named; /* by a pattern */
    char *name;
};

/* Moves `*item`, which begins as a module's, to its next function. False at the module's end. It
 * marks the patterns that match there. */
bool plan_take_function(char *plan, char **item, struct planned_function *function);

bool text_starts_with(const char *text, const char *start);

/* Whether a library is part of the user's program, and not of the system or a language. */
bool plan_library_is_own(const char *path);

/* Whether a symbol names a function's start, and not a part that its function jumps to. */
bool plan_is_entry(const char *linked_name);

/* Why a function of this name must not be patched, or PATCH_POSSIBLE. */
enum patch_refusal plan_refusal(const char *linked_name);

/* GCC moves the bulk of f() to "f.part.0", which either f() or its inlined start then calls. Both
 * have the same family but for this bit, so that one call is not counted twice. */
#define FAMILY_PART 1U
uint32_t plan_family(const char *linked_name);

#endif
