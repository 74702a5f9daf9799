/* The definitions in a resolved trace's catalog chunks. Strings, frames and
 * stacks count up from 1; 0 means none. */
#ifndef STINT_FORMAT_KINDS_CATALOG_H
#define STINT_FORMAT_KINDS_CATALOG_H

/* clang-format off */
#define KINDS_CATALOG(K) \
    /* Data: the text. */ \
    K(DEF_STRING, def_string, 112, SHARED, RAW, A(id)) \
    /* `function`, `module`, `file` and `scope` are strings. A frame that has no name may be \
     * defined once more, with one. */ \
    K(DEF_FRAME, def_frame, 113, SHARED, RAW, \
      A(id) U(function) U(module) U(file) U(line) U(offset) U(flags) U(scope)) \
    /* The stack `id - caller_distance` with one more frame inside it. */ \
    K(DEF_STACK, def_stack, 114, SHARED, RAW, A(id) U(caller_distance) U(frame)) \
    /* The thread that has `tid` from first_ns on, as last described, at the record's time. \
     * Data: its name. */ \
    K(DEF_THREAD, def_thread, 115, SHARED, RAW, \
      U(first_ns) U(start_ns) I(pid) I(parent_tid) U(policy) I(prio) U(flags))
/* clang-format on */

#endif
