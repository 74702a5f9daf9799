/* Any bytes as a block of the preload library's, through the resolver into the lock analysis. */
#include "analysis/locks.h"
#include "resolve/resolver.h"

static void put(void *pass, const struct event *event)
{
    if (kind_shapes[event->kind].keep != KEEP_RAW)
        pass_put(pass, event);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct selection selection = {.catalog = catalog_new(), .end_ns = UINT64_MAX};
    struct resolve_options options = {.sysroot = "/nonexistent"};
    struct pass pass;
    pass_init(&pass, &selection);
    struct locks *locks = locks_new(&pass);
    struct resolver *resolver =
        resolver_new(selection.catalog, &options, (struct event_sink){&pass, put});
    /* As two threads' blocks, which overlap in time. */
    for (int tid = 1; tid <= 2 && size; tid++) {
        struct event block = event_make(KIND_BLOCK, 1000, CPU_NONE, tid);
        block.as.block.span_ticks = 1000;
        event_set_data(&block, data + (tid - 1) * size / 2, MIN(size / 2, EVENT_DATA_MOST));
        resolver_put(resolver, &block);
    }
    resolver_finish(resolver);
    pass.visitors[0].end(pass.visitors[0].self);
    resolver_free(resolver);
    locks_free(locks);
    pass_free(&pass);
    catalog_free(selection.catalog);
    return 0;
}
