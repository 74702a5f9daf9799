/* What the two routes to firmware share: --elf, and the checks on it. */
#ifndef STINT_CLI_FIRMWARE_H
#define STINT_CLI_FIRMWARE_H

#include "cli/recording.h"
#include "symbols/store.h"

/* The value of --elf, or NULL. route_probe.c declares the option. */
extern const char *firmware_elf;

struct firmware {
    struct symbol_store *store;
    struct module *elf; /* NULL without --elf */
};

/* The `prepare` of both routes. */
void firmware_prepare(struct resolve_options *options);

/* Refuses what makes no sense with `option`, such as a command, and opens --elf. After a failure,
 * recording->status is set and there is nothing to close. */
bool firmware_open(struct firmware *firmware, const char *option, struct recording *recording,
                   struct error *error);
void firmware_close(struct firmware *firmware);

/* Fails if -e names a class that is not among `classes`. `advice` ends the message. */
bool firmware_offers(const struct recording *recording, unsigned classes, const char *advice,
                     struct error *error);

#endif
