#include "analysis/suppressions.h"

#include "analysis/heap.h"
#include "analysis/locks.h"
#include "analysis/races.h"
#include "trace/sites.h"

#include <stdio.h>
#include <string.h>

#define BETWEEN_PLACES " ; "
#define BETWEEN_CALLERS " < "
#define FILE_MOST_BYTES (16 << 20)
/* More would tell findings apart better, and go out of date sooner. */
#define CALLERS_WRITTEN 3

struct rule {
    const char *kind;
    GPtrArray *places; /* each a vector of patterns */
};

struct suppressions {
    GPtrArray *rules;
};

static void free_rule(void *rule)
{
    g_ptr_array_unref(((struct rule *)rule)->places);
    g_free(rule);
}

struct suppressions *suppressions_new(void)
{
    struct suppressions *suppressions = g_new(struct suppressions, 1);
    suppressions->rules = g_ptr_array_new_with_free_func(free_rule);
    return suppressions;
}

void suppressions_free(struct suppressions *suppressions)
{
    g_ptr_array_unref(suppressions->rules);
    g_free(suppressions);
}

/* Reading. */

/* Every command's kinds, so that one file can serve all. NULL after the last. */
static const char *kind_at(unsigned index)
{
    static const char *const others[] = {RACE_KIND_NAME, SUPPRESSION_UNSEEN, NULL};
    if (index < FINDING_KINDS)
        return finding_kind_name(index);
    if (index < FINDING_KINDS + HEAP_FAULTS)
        return heap_fault_name(index - FINDING_KINDS);
    return others[index - FINDING_KINDS - HEAP_FAULTS];
}

/* Returns what is wrong with the line, or NULL. */
static const char *add_rule(struct suppressions *suppressions, char *line)
{
    char *colon = strchr(line, ':');
    unsigned kind = 0;
    if (!colon)
        return "it is not of the form `KIND: FUNCTION`";
    *colon = '\0';
    g_strchomp(line);
    while (kind_at(kind) && g_ascii_strcasecmp(kind_at(kind), line) != 0)
        kind++;
    if (!kind_at(kind))
        return "it does not start with a kind of finding, such as lock-order or double-free";
    struct rule *rule = g_new(struct rule, 1);
    *rule =
        (struct rule){kind_at(kind), g_ptr_array_new_with_free_func((GDestroyNotify)g_strfreev)};
    g_ptr_array_add(suppressions->rules, rule);
    g_auto(GStrv) places = g_strsplit(colon + 1, ";", -1);
    for (char **place = places; *place; place++) {
        char **patterns = g_strsplit(g_strdelimit(*place, "\t", ' '), BETWEEN_CALLERS, -1);
        bool has_empty = !*patterns;
        g_ptr_array_add(rule->places, patterns);
        for (; *patterns; patterns++)
            has_empty |= !*g_strstrip(*patterns);
        if (has_empty)
            return "a function is missing; * stands for any";
    }
    return *places ? NULL : "a function is missing; * stands for any";
}

/* As UTF-8 without a byte-order mark; for g_free(). */
static char *read_text(const char *path, struct error *error)
{
    FILE *file = fopen(path, "rb");
    g_autofree char *bytes = NULL;
    size_t size = 0;
    for (size_t room = BUFSIZ; file && size <= FILE_MOST_BYTES; room *= 2) {
        bytes = g_realloc(bytes, room);
        size += fread(bytes + size, 1, room - 1 - size, file);
        if (size < room - 1)
            break;
    }
    bool is_read = (file && !ferror(file)) || error_set_errno(error, "cannot read %s", path);
    if (file)
        fclose(file);
    if (!bytes || !is_read ||
        (size > FILE_MOST_BYTES &&
         !error_set(error, "%s is larger than 16 MB: is it a list of findings?", path)))
        return NULL;
    bytes[size] = '\0';
    char *text = NULL;
    if (g_str_has_prefix(bytes, "\xff\xfe") || g_str_has_prefix(bytes, "\xfe\xff"))
        text = g_convert(bytes, (gssize)size, "UTF-8", "UTF-16", NULL, NULL, NULL);
    else if (strlen(bytes) == size)
        text = g_strdup(bytes + (g_str_has_prefix(bytes, "\xef\xbb\xbf") ? 3 : 0));
    if (!text)
        error_set(error, "%s is not text in UTF-8, or in UTF-16 with a byte-order mark", path);
    return text;
}

bool suppressions_read(struct suppressions *suppressions, const char *path, struct error *error)
{
    g_autofree char *text = read_text(path, error);
    unsigned number = 1;
    for (char *line = text, *next; line && *line; line = next, number++) {
        char *end = line + strcspn(line, "\r\n");
        next = end + (g_str_has_prefix(end, "\r\n") ? 2 : *end != '\0');
        *end = '\0';
        g_strstrip(line);
        const char *fault = *line && *line != '#' ? add_rule(suppressions, line) : NULL;
        if (fault)
            return error_set(error, "%s, line %u: %s", path, number, fault);
    }
    return text != NULL;
}

/* Matching. */

/* GLib steps through both by characters, and so past the end of one that is not UTF-8. */
static bool matches(const char *pattern, const char *name)
{
    g_autofree char *valid_pattern = g_utf8_make_valid(pattern, -1);
    g_autofree char *valid_name = g_utf8_make_valid(name, -1);
    return g_pattern_match_simple(valid_pattern, valid_name);
}

static const char *module_of(const struct catalog *catalog, const struct frame *frame)
{
    return basename(catalog_string(catalog, frame->module));
}

static bool frame_matches(const struct catalog *catalog, uint32_t stack, const char *pattern)
{
    const struct frame *frame = catalog_leaf(catalog, stack);
    g_autofree char *function = frame_function(catalog, frame);
    return matches(pattern, function) || matches(pattern, module_of(catalog, frame));
}

static bool passes_through(const struct catalog *catalog, uint32_t stack, char *const *patterns)
{
    do {
        char *const *pattern = patterns;
        for (uint32_t at = stack; *pattern && frame_matches(catalog, at, *pattern); pattern++)
            at = catalog_stack(catalog, at)->caller;
        if (!*pattern)
            return true;
    } while ((stack = catalog_stack(catalog, stack)->caller));
    return false;
}

static bool rule_accepts(const struct rule *rule, const struct catalog *catalog,
                         const uint32_t *stacks, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        guint place = 0;
        while (place < rule->places->len &&
               !passes_through(catalog, stacks[i], rule->places->pdata[place]))
            place++;
        if (place == rule->places->len)
            return false;
    }
    return true;
}

bool suppressions_accept(const struct suppressions *suppressions, const struct catalog *catalog,
                         const char *kind, const uint32_t *stacks, size_t count)
{
    for (guint i = 0; i < suppressions->rules->len; i++) {
        const struct rule *rule = suppressions->rules->pdata[i];
        if (strcmp(rule->kind, kind) == 0 && rule_accepts(rule, catalog, stacks, count))
            return true;
    }
    return false;
}

bool suppressions_accept_race(const struct suppressions *suppressions,
                              const struct catalog *catalog, const uint32_t stacks[2],
                              const char *variable)
{
    for (guint i = 0; i < suppressions->rules->len; i++) {
        const struct rule *rule = suppressions->rules->pdata[i];
        char *const *first = rule->places->pdata[0];
        if (rule->places->len == 1 && strcmp(rule->kind, RACE_KIND_NAME) == 0 &&
            (passes_through(catalog, stacks[0], first) ||
             passes_through(catalog, stacks[1], first) ||
             (*variable && !first[1] && matches(*first, variable))))
            return true;
    }
    return suppressions_accept(suppressions, catalog, RACE_KIND_NAME, stacks, 2);
}

bool suppressions_accept_unseen(const struct suppressions *suppressions, const char *program)
{
    for (guint i = 0; i < suppressions->rules->len; i++) {
        const struct rule *rule = suppressions->rules->pdata[i];
        for (guint at = 0; strcmp(rule->kind, SUPPRESSION_UNSEEN) == 0 && at < rule->places->len;
             at++)
            if (matches(*(char **)rule->places->pdata[at], program))
                return true;
    }
    return false;
}

/* Writing. */

/* What would be read as the file's own syntax becomes a wildcard. */
static void append_pattern(GString *line, const char *name)
{
    bool is_text = g_utf8_validate(name, -1, NULL);
    for (const char *at = name; *at; at++) {
        bool is_edge = at == name || !at[1];
        bool would_part = (*at == ' ' && (is_edge || at[1] == '<')) ||
                          (at == name && *at == '<' && (!at[1] || at[1] == ' '));
        if (g_ascii_iscntrl(*at) || *at == ';' || would_part)
            g_string_append_c(line, '?');
        else
            g_string_append_c(line, is_text || !(*at & 0x80) ? *at : '*');
    }
    if (!*name)
        g_string_append_c(line, '*');
}

static char *rule_text(const struct catalog *catalog, const char *kind, const uint32_t *stacks,
                       size_t count, unsigned depth)
{
    GString *line = g_string_append(g_string_new(kind), ": ");
    for (size_t i = 0; i < count; i++) {
        uint32_t at = site_of_stack(catalog, stacks[i]);
        for (unsigned written = 0; !written || (at && written < depth); written++) {
            const struct frame *frame = catalog_leaf(catalog, at);
            g_autofree char *function = frame_function(catalog, frame);
            /* The system's outer frames, and any offset, differ from one machine to the next. */
            if (written && (frame->flags & FRAME_CUT || frame_is_of_system(catalog, frame)))
                break;
            g_string_append(line, written ? BETWEEN_CALLERS : i ? BETWEEN_PLACES : "");
            append_pattern(line,
                           frame->flags & FRAME_UNNAMED ? module_of(catalog, frame) : function);
            at = catalog_stack(catalog, at)->caller;
        }
    }
    return g_string_free(line, false);
}

char *suppression_for(const struct catalog *catalog, const char *kind, const uint32_t *stacks,
                      size_t count)
{
    return rule_text(catalog, kind, stacks, count, CALLERS_WRITTEN);
}

char *suppression_for_race(const struct catalog *catalog, const uint32_t stacks[2])
{
    return rule_text(catalog, RACE_KIND_NAME, stacks, 2, 1);
}

char *suppression_for_unseen(const char *program)
{
    GString *line = g_string_new(SUPPRESSION_UNSEEN ": ");
    append_pattern(line, program);
    return g_string_free(line, false);
}
