/* Where a stub keeps the registers that unwinding needs. */
#ifndef STINT_STUB_LAYOUT_H
#define STINT_STUB_LAYOUT_H

#include "base/error.h"
#include "symbols/registers.h"

struct register_place {
    unsigned number;       /* the stub's */
    unsigned offset, size; /* bytes, in the reply to `g`; a size of 0 means that it has none */
};

struct layout {
    struct register_place places[REGISTER_COUNT];
};

/* Returns the text of a file of the target description, for g_free(), or NULL. */
typedef char *layout_reader(void *context, const char *name);

/* From the target description, or else as GDB assumes for a stub without one. Fails if the PC or
 * the stack pointer of `abi` is not there. */
bool layout_find(struct layout *layout, struct abi abi, layout_reader *read, void *context,
                 struct error *error);

/* The value that GLib's parser has found for an element's attribute, or NULL. */
const char *xml_attribute(const char **names, const char **values, const char *name);

#endif
