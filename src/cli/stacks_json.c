#include "cli/stacks_json.h"

#include "text/escape.h"

json_t *thread_json(const struct thread *thread)
{
    return thread ? json_pack("{si so}", "tid", thread->tid, "name", json_text(thread->name))
                  : json_null();
}

json_t *site_json(const struct catalog *catalog, uint32_t stack)
{
    g_autofree char *text = site_text(catalog, stack);
    return *text ? json_text(text) : json_null();
}

json_t *stack_json_sharing(const struct catalog *catalog, uint32_t stack, struct idmap *texts)
{
    json_t *frames = json_array();
    for (stack = site_of_stack(catalog, stack); stack;
         stack = catalog_stack(catalog, stack)->caller) {
        uint32_t frame = catalog_stack(catalog, stack)->frame;
        json_t *shared = json_incref(idmap_get(texts, frame));
        if (!shared) {
            g_autofree char *text = frame_text(catalog, catalog_frame(catalog, frame));
            idmap_put(texts, frame, shared = json_text(text));
        }
        json_array_append_new(frames, shared);
    }
    return frames;
}

json_t *stack_json(const struct catalog *catalog, uint32_t stack)
{
    struct idmap texts = {0};
    json_t *frames = stack_json_sharing(catalog, stack, &texts);
    idmap_free(&texts, NULL);
    return frames;
}

void stack_json_print(const json_t *stack, size_t most)
{
    size_t count = json_array_size(stack);
    for (size_t i = 0; i < count && (!most || i < most); i++) {
        g_autofree char *line = escape_line(json_string_value(json_array_get(stack, i)));
        printf("      %s\n", line);
    }
    if (most && count > most)
        printf("      and %zu more\n", count - most);
}
