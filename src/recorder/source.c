#include "recorder/source.h"

#include <stdlib.h>

#define SOURCE(name) extern const struct source source_##name;
#include "source_table.h"
#undef SOURCE

static int by_rank(const void *one, const void *other)
{
    return (*(const struct source *const *)one)->rank -
           (*(const struct source *const *)other)->rank;
}

const struct source *const *sources_by_rank(void)
{
#define SOURCE(name) &source_##name,
    static const struct source *sources[] = {
#include "source_table.h"
        NULL,
    };
#undef SOURCE
    qsort(sources, COUNT_OF(sources) - 1, sizeof(void *), by_rank);
    return sources;
}
