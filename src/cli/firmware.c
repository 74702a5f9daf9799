#include "cli/firmware.h"

#include "cli/reading.h"
#include "format/classes.h"

#include <string.h>

const char *firmware_elf;

void firmware_prepare(struct resolve_options *options)
{
    options->elf = firmware_elf;
}

bool firmware_open(struct firmware *firmware, const char *option, struct recording *recording,
                   struct error *error)
{
    if (recording->settings->command || recording->settings->process ||
        strcmp(recording->settings->source, "auto") != 0) {
        recording->status = EXIT_USAGE;
        return error_set(error,
                         "%s records what is at its address; it takes no command, -p or "
                         "--source",
                         option);
    }
    struct resolve_options naming = naming_options();
    struct store_options options = {naming.sysroot, naming.debug_dirs};
    firmware->store = store_new(&options);
    firmware->elf = firmware_elf ? store_open(firmware->store, firmware_elf, error) : NULL;
    if (firmware->elf || !firmware_elf)
        return true;
    firmware_close(firmware);
    return false;
}

void firmware_close(struct firmware *firmware)
{
    store_free(firmware->store);
}

bool firmware_offers(const struct recording *recording, unsigned classes, const char *advice,
                     struct error *error)
{
    unsigned lacking = recording->settings->named_classes & ~classes;
    return !lacking || error_set(error, "-e %s: %s", classes_text(lacking).text, advice);
}
