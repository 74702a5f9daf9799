#include "format/cache_shape.h"

#include <stddef.h>

#define BYTES_MOST (1U << 30)
#define WAYS_MOST 1024
#define LINE_BYTES_LEAST 16
#define LINE_BYTES_MOST 4096

/* Where a chip's maker chooses a size, these have a common one. */
const struct cache_cpu cache_cpus[] = {
    {"arm920", "16k,64,32", ": 0x920\n"},
    {"arm926", "16k,4,32", ": 0x926\n"},
    {"arm1136", "16k,4,32", ": 0xb36\n"},
    {"arm1176", "16k,4,32", ": 0xb76\n"},
    {"cortex-a5", "32k,4,32/0/32k,2,32", ": 0xc05\n"},
    {"cortex-a7", "32k,4,64/512k,8,64/32k,2,32", ": 0xc07\n"},
    {"cortex-a8", "32k,4,64/256k,8,64", ": 0xc08\n"},
    {"cortex-a9", "32k,4,32/512k,8,32", ": 0xc09\n"},
    {"cortex-a53", "32k,4,64/512k,16,64/32k,2,64", ": 0xd03\n"},
    {"ppc405", "16k,2,32", ": 405"},
    {"ppc440", "32k,64,32", ": 440"},
    {"ppc603", "16k,4,32", ": 603"},
    {"ppc750", "32k,8,32/256k,2,64", "/750"},
    {"e300", "32k,8,32", ": e300"},
    {"e500", "32k,8,32/256k,8,32", ": e500"},
    {"mips24k", "32k,4,32", "MIPS 24K"},
    {NULL, NULL, NULL},
};

uint32_t cache_number_take(const char **text)
{
    uint64_t number = 0;
    for (; **text >= '0' && **text <= '9' && number <= BYTES_MOST; ++*text)
        number = number * 10 + (uint64_t)(**text - '0');
    const char unit = (char)(**text | 0x20);
    if (unit == 'k' || unit == 'm') {
        number <<= unit == 'k' ? 10 : 20;
        ++*text;
    }
    return number > BYTES_MOST ? BYTES_MOST + 1 : (uint32_t)number;
}

static bool is_power_of_two(uint32_t number)
{
    return number && !(number & (number - 1));
}

uint32_t cache_shape_sets(struct cache_shape shape)
{
    uint32_t sets = 1;
    for (uint64_t bytes = (uint64_t)shape.ways * shape.line_bytes;
         bytes && bytes <= shape.bytes / 2; bytes *= 2)
        sets *= 2;
    return sets;
}

bool cache_shape_is_sound(struct cache_shape shape)
{
    if (shape.bytes > BYTES_MOST || !shape.ways || shape.ways > WAYS_MOST ||
        shape.line_bytes < LINE_BYTES_LEAST || shape.line_bytes > LINE_BYTES_MOST ||
        !is_power_of_two(shape.line_bytes))
        return false;
    return cache_shape_sets(shape) * shape.ways * shape.line_bytes == shape.bytes;
}

static bool take_shape(const char **text, struct cache_shape *shape)
{
    shape->bytes = cache_number_take(text);
    if (*(*text)++ != ',')
        return false;
    shape->ways = cache_number_take(text);
    if (*(*text)++ != ',')
        return false;
    shape->line_bytes = cache_number_take(text);
    return cache_shape_is_sound(*shape);
}

static bool is_same_text(const char *one, const char *other)
{
    for (; *one && *one == *other; one++)
        other++;
    return *one == *other;
}

bool cache_shapes_parse(const char *text, struct cache_shape shapes[CACHE_LEVELS])
{
    static const struct cache_shape none = {0, 0, 0};
    for (const struct cache_cpu *cpu = cache_cpus; cpu->name; cpu++)
        if (is_same_text(cpu->name, text))
            text = cpu->shapes;
    if (!take_shape(&text, &shapes[CACHE_FIRST_DATA]))
        return false;
    shapes[CACHE_INSTRUCTIONS] = shapes[CACHE_FIRST_DATA];
    shapes[CACHE_LAST] = none;
    if (*text != '/')
        return !*text;
    if (*++text == '0')
        text++;
    else if (!take_shape(&text, &shapes[CACHE_LAST]))
        return false;
    if (*text != '/')
        return !*text;
    text++;
    return take_shape(&text, &shapes[CACHE_INSTRUCTIONS]) && !*text;
}
