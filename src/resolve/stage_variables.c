/* Names the variables in what the checkers report. */
#include "base/cursor.h"
#include "resolve/spaces.h"

#include <inttypes.h>

struct variables {
    struct stage stage;
    struct spaces *spaces;
};

static void pass_misses(struct stage *stage, struct event *data, const char *variable)
{
    data->as.cache_data.place = DATA_STATIC;
    event_set_text(data, variable ? variable : "");
    if (data->as.cache_data.misses)
        stage_pass(stage, data);
    data->as.cache_data.misses = data->as.cache_data.last_misses = 0;
}

/* Each run of addresses in one variable becomes a CACHE_DATA. */
static void sum_statics(struct stage *stage, struct address_space *space, const struct event *event)
{
    struct event data = event_make(KIND_CACHE_DATA, event->time_ns, event->cpu, event->tid);
    struct cursor items = cursor_over(event->data, event->size, false);
    const char *variable = NULL;
    uint64_t offset;
    for (uint64_t address = event->as.cache_statics.address;
         cursor_left(&items) && !items.failed;) {
        address += cursor_uleb(&items);
        const char *next = space_variable(space, address, &offset);
        if (g_strcmp0(next, variable) != 0)
            pass_misses(stage, &data, variable);
        variable = next;
        data.as.cache_data.misses += cursor_uleb(&items);
        data.as.cache_data.last_misses += cursor_uleb(&items);
    }
    pass_misses(stage, &data, variable);
}

static void push(struct stage *stage, struct event *event)
{
    struct address_space *space =
        spaces_process(((struct variables *)stage)->spaces, event->tid)->space;
    if (event->kind == KIND_CACHE_STATICS) {
        sum_statics(stage, space, event);
        return;
    }
    uint64_t offset = 0;
    const char *variable = space_variable(space, event->as.field[0], &offset);
    g_autofree char *name = variable && offset ? g_strdup_printf("%s+0x%" PRIx64, variable, offset)
                                               : g_strdup(variable ? variable : "");
    event_set_text(event, name);
    stage_pass(stage, event);
}

static void init(struct stage *stage)
{
    ((struct variables *)stage)->spaces = spaces_of(stage->resolver);
}

const struct stage_type stage_variables = {
    .size = sizeof(struct variables),
    .kinds = (const uint8_t[]){KIND_RACE, KIND_RACE_LOCK, KIND_CACHE_STATICS, 0},
    .push = push,
    .init = init,
};
