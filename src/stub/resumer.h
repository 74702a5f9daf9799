/* Leaves the target running even if the recorder is killed while it has it stopped. */
#ifndef STINT_STUB_RESUMER_H
#define STINT_STUB_RESUMER_H

#include "base/helper.h"
#include "link/link.h"
#include "symbols/module.h"

struct stub_resumer {
    struct helper process;
    struct link *link;
    struct module *elf;
};

/* Call it before any thread is started or any packet sent, and dismiss `process` before the link
 * is closed. */
bool stub_resumer_start(struct stub_resumer *resumer, struct link *link, struct module *elf,
                        struct error *error);

#endif
