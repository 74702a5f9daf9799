/* Any text as the short forms of --cache, --trace and the kernel's lists of CPUs. */
#include "format/cache_shape.h"
#include "linux/cpus.h"
#include "recorder/preload/plan.h"

#include <glib.h>

static void read_as_pattern(const char *text)
{
    struct record_settings settings = {0};
    struct buffer plan = {0};
    struct trace_pattern pattern;
    struct error error;
    settings.trace.items = &text;
    settings.trace.count = 1;
    if (plan_make(&settings, &plan, &error)) {
        char *item = (char *)plan.bytes;
        while (plan_take_pattern(&item, &pattern))
            g_assert(*pattern.name);
        g_assert(!*item);
    }
    buffer_free(&plan);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    g_autofree char *text = g_strndup(size ? (const char *)bytes : "", size);
    struct cache_shape shapes[CACHE_LEVELS];
    struct cpu_list cpus;
    if (cache_shapes_parse(text, shapes))
        cache_shape_is_sound(shapes[0]);
    g_strlcpy(cpus.text, text, sizeof cpus.text);
    cpu_list_has(&cpus, cpu_list_end(&cpus));
    read_as_pattern(text);
    plan_library_is_own(text);
    plan_is_entry(text);
    plan_refusal(text);
    plan_family(text);
    return 0;
}
