#include "cli/stacks_json.h"

#include "base/duration.h"
#include "text/escape.h"
#include "text/table.h"

#include <inttypes.h>

#define FRAMES_SHOWN 8

json_t *thread_json(const struct thread *thread)
{
    return thread ? json_pack("{si so}", "tid", thread->tid, "name", json_text(thread->name))
                  : json_null();
}

json_t *address_json(uint64_t address)
{
    return json_sprintf("0x%" PRIx64, address);
}

json_t *site_json(const struct catalog *catalog, uint32_t stack)
{
    g_autofree char *text = site_text(catalog, stack);
    return *text ? json_text(text) : json_null();
}

json_t *stack_json(const struct catalog *catalog, uint32_t stack)
{
    json_t *frames = json_array();
    for (stack = site_of_stack(catalog, stack); stack;
         stack = catalog_stack(catalog, stack)->caller) {
        g_autofree char *text = frame_text(catalog, catalog_leaf(catalog, stack));
        json_array_append_new(frames, json_text(text));
    }
    return frames;
}

static void stack_json_print(const json_t *stack, size_t most)
{
    size_t count = json_array_size(stack);
    for (size_t i = 0; i < count && (!most || i < most); i++) {
        g_autofree char *line = escape_line(json_string_value(json_array_get(stack, i)));
        printf("      %s\n", line);
    }
    if (most && count > most)
        printf("      and %zu more\n", count - most);
}

void finding_parts_print(const struct catalog *catalog, const struct finding_text *text, int indent,
                         size_t most_frames)
{
    for (guint i = 0; i < text->parts->len; i++) {
        const struct finding_part *part = &g_array_index(text->parts, struct finding_part, i);
        g_autofree char *line = escape_line(part->text);
        json_auto_t *stack = stack_json(catalog, part->stack);
        printf("%*s%s\n", indent, "", line);
        stack_json_print(stack, most_frames);
    }
}

void finding_print(const struct trace *trace, struct finding_text text, bool has_all_frames)
{
    g_autofree char *detail = escape_line(text.detail);
    printf("\n%s%s%s", terminal_style(stdout, STYLE_RED), text.title,
           terminal_style(stdout, STYLE_PLAIN));
    if (text.count > 1)
        printf(", %" PRIu64 " times", text.count);
    printf(": %s at %s\n", detail, duration_label(text.time_ns - trace->begin_ns).text);
    finding_parts_print(trace->catalog, &text, 4, has_all_frames ? 0 : FRAMES_SHOWN);
    finding_text_clear(&text);
}
