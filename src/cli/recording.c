#include "cli/recording.h"

#include "cli/reading.h"

#define ROUTE(name) extern const struct route route_##name;
#include "route_table.h"
#undef ROUTE

#define ROUTE(name) &route_##name,
static const struct route *const routes[] = {
#include "route_table.h"
};
#undef ROUTE

void recording_options_add(struct option_tables *options, struct record_settings *settings)
{
    *settings = record_defaults;
    record_options_add(options, settings);
    for (size_t i = 0; i < COUNT_OF(routes); i++)
        options_add(options, routes[i]->options);
    naming_options_add(options);
}

const struct route *recording_choose(struct record_settings *settings, char **command,
                                     struct resolve_options *options, struct error *error)
{
    const struct route *route = &route_local;
    for (size_t i = 0; i < COUNT_OF(routes); i++) {
        if (!routes[i]->chosen || !routes[i]->chosen())
            continue;
        if (route != &route_local) {
            error_set(error, "those options name more than one target");
            return NULL;
        }
        route = routes[i];
    }
    if (!record_settings_finish(settings, command, error))
        return NULL;
    *options = naming_options();
    if (route->prepare)
        route->prepare(options);
    return route;
}
