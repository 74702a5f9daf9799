/* Tells the user at once of the functions that were to be traced, and were left alone. */
#include "resolve/stage.h"
#include "text/labels.h"

enum {
    NAMED_MOST = 5 /* of a module's; more are only counted */
};

struct patches {
    struct stage stage;
    struct event refused[NAMED_MOST];
    uint64_t refused_count;
};

static void tell(struct patches *patches, const struct event *summary)
{
    struct resolver *resolver = patches->stage.resolver;
    const struct catalog *catalog = resolver_catalog(resolver);
    const uint64_t count = patches->refused_count;
    const struct frame *any = catalog_leaf(catalog, (uint32_t)summary->as.patched.function);
    if (count > NAMED_MOST)
        resolver_notice(resolver,
                        "%" G_GUINT64_FORMAT " of %" G_GUINT64_FORMAT " functions in %s cannot be "
                        "traced; `stint report --by call` lists them",
                        count, count + summary->as.patched.count,
                        basename(catalog_string(catalog, any->module)));
    for (uint64_t i = 0; count <= NAMED_MOST && i < count; i++) {
        const struct event *refused = &patches->refused[i];
        const struct frame *frame =
            catalog_outermost(catalog, (uint32_t)refused->as.unpatched.function);
        resolver_notice(resolver, "%s cannot be traced: %s",
                        catalog_string(catalog, frame->function),
                        patch_refusal_text(refused->as.unpatched.refusal));
    }
    patches->refused_count = 0;
}

static void push(struct stage *stage, struct event *event)
{
    struct patches *patches = (struct patches *)stage;
    if (event->kind == KIND_PATCHED)
        tell(patches, event);
    else if (patches->refused_count++ < NAMED_MOST)
        patches->refused[patches->refused_count - 1] = *event;
    stage_pass(stage, event);
}

const struct stage_type stage_patches = {
    .size = sizeof(struct patches),
    .kinds = (const uint8_t[]){KIND_UNPATCHED, KIND_PATCHED, 0},
    .push = push,
};
