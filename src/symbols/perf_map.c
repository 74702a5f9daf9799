#include "symbols/perf_map.h"

#include "symbols/ranges.h"

#include <errno.h>
#include <stdbool.h>
#include <string.h>

struct named_code {
    struct range range;
    char name[];
};

struct perf_map {
    GTree *code; /* struct named_code, which never overlap */
    GString *line;
};

/* Ranges that overlap are equal, so that a look-up finds one that does. */
static gint compare_ranges(gconstpointer one, gconstpointer other, gpointer unused)
{
    const struct range *a = one;
    const struct range *b = other;
    (void)unused;
    return (a->start >= b->end) - (a->end <= b->start);
}

struct perf_map *perf_map_new(void)
{
    struct perf_map *map = g_new(struct perf_map, 1);
    *map = (struct perf_map){g_tree_new_full(compare_ranges, NULL, g_free, NULL), g_string_new("")};
    return map;
}

void perf_map_free(struct perf_map *map)
{
    if (!map)
        return;
    g_tree_unref(map->code);
    g_string_free(map->line, true);
    g_free(map);
}

/* Takes a number and the blanks after it. Java writes 0x before it, and the others do not. */
static bool take_number(char **at, uint64_t *number)
{
    if (!g_ascii_isxdigit(**at))
        return false;
    errno = 0;
    *number = g_ascii_strtoull(*at, at, 16);
    size_t blanks = strspn(*at, " \t");
    *at += blanks;
    return blanks && !errno;
}

static void take_line(struct perf_map *map, char *line)
{
    uint64_t start, size;
    g_strstrip(line);
    if (!take_number(&line, &start) || !take_number(&line, &size) || start + size <= start)
        return;
    size_t name_bytes = strlen(line) + 1;
    struct named_code *code = g_malloc(sizeof *code + name_bytes);
    code->range = (struct range){start, start + size};
    memcpy(code->name, line, name_bytes);
    while (g_tree_remove(map->code, code))
        continue;
    g_tree_insert(map->code, code, code);
}

void perf_map_feed(struct perf_map *map, const char *bytes, size_t size)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    for (const char *end = bytes + size; bytes < end; bytes++) {
        if (*bytes == '\n' || *bytes == '\r') {
            bool is_marked = g_str_has_prefix(map->line->str, byte_order_mark);
            take_line(map, map->line->str + (is_marked ? strlen(byte_order_mark) : 0));
            g_string_truncate(map->line, 0);
        } else if (map->line->len < PERF_MAP_LINE_MOST) {
            g_string_append_c(map->line, *bytes);
        }
    }
}

const char *perf_map_name(const struct perf_map *map, uint64_t address)
{
    const struct named_code *code =
        address < UINT64_MAX ? g_tree_lookup(map->code, &(struct range){address, address + 1})
                             : NULL;
    return code ? code->name : NULL;
}
