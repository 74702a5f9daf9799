#include "recorder/preload/plan.h"

#include "base/duration.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* The first `wanted` that is not inside brackets or half of a "::"; or the text's end. */
static char *find_outside(char *text, char wanted)
{
    for (int depth = 0; *text; text++) {
        if (*text == ':' && text[1] == ':')
            text++;
        else if (*text == wanted && depth <= 0)
            break;
        else
            depth += !!strchr("(<[", *text) - !!strchr(")>]", *text);
    }
    return text;
}

static bool add_pattern(struct buffer *plan, char *text, struct error *error)
{
    uint64_t deadline_ns = 0;
    char head[24];
    char *deadline = strchr(text, '@');
    if (deadline)
        *deadline++ = '\0';
    char *name = find_outside(text, ':');
    name = *name ? name + 1 : text;
    if (!*name || (deadline && !(duration_parse(deadline, &deadline_ns, error) && deadline_ns)))
        return error_set(error, "a pattern is [MODULE:]FUNCTION[@TIME], such as encode_*@20ms");
    buffer_append(plan, head,
                  (size_t)snprintf(head, sizeof head, "%c%" PRIx64 " ", PLAN_PATTERN, deadline_ns));
    buffer_append(plan, text, name > text ? (size_t)(name - text) - 1 : 0);
    buffer_append(plan, "", 1);
    buffer_append(plan, name, strlen(name) + 1);
    return true;
}

bool plan_add_patterns(const struct option_list *patterns, struct buffer *plan, struct error *error)
{
    struct buffer list = {0};
    bool is_sound = true;
    for (size_t i = 0; i < patterns->count; i++) {
        list.size = 0;
        buffer_append(&list, patterns->items[i], strlen(patterns->items[i]) + 1);
        for (char *at = (char *)list.bytes; is_sound && at < (char *)list.bytes + list.size;) {
            char *end = find_outside(at, ',');
            *end = '\0';
            is_sound = add_pattern(plan, at + strspn(at, " "), error);
            at = end + 1;
        }
    }
    buffer_free(&list);
    return is_sound;
}

bool plan_make(const struct record_settings *settings, struct buffer *plan, struct error *error)
{
    bool is_sound = plan_add_patterns(&settings->trace, plan, error);
    if (settings->traces_own)
        buffer_append(plan, (char[]){PLAN_OWN, '\0'}, 2);
    /* An argument cannot hold a NUL, so there each item is a line. */
    for (size_t i = 0; i < settings->trace_found.count; i++)
        for (const char *at = settings->trace_found.items[i]; *at; at++)
            buffer_append(plan, *at == '\n' ? "" : at, 1);
    if (plan->size)
        buffer_append(plan, "\0", 2);
    return is_sound;
}
