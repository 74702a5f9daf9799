/* Finds the target's own caches: from sysfs, which few 32-bit kernels fill in, or by the CPU's
 * name.
 */
#include "preload/checks/cache.h"

#include <string.h>

#define INDICES_MOST 8

#if defined(__arm__)
#define USUAL_SHAPES "arm926"
#elif defined(__powerpc__)
#define USUAL_SHAPES "ppc750"
#elif defined(__mips__)
#define USUAL_SHAPES "mips24k"
#else
#define USUAL_SHAPES "32k,8,64/1m,16,64"
#endif

static void read_text(const char *path, char *text, size_t size)
{
    const long length = system_read_start(path, text, size - 1);
    text[length > 0 ? length : 0] = '\0';
}

static void read_of_index(unsigned index, const char *name, char text[16])
{
    char path[96];
    char *end = text_put_number(text_put(path, "/sys/devices/system/cpu/cpu0/cache/index"), index);
    *text_put(text_put(end, "/"), name) = '\0';
    read_text(path, text, 16);
}

static uint32_t number_of_index(unsigned index, const char *name)
{
    char text[16];
    const char *at = text;
    read_of_index(index, name, text);
    return cache_number_take(&at);
}

/* As in Cachegrind, one whose sets are no power of two is given fewer of them, and more ways. */
static struct cache_shape shape_of_index(unsigned index)
{
    struct cache_shape shape = {number_of_index(index, "size"),
                                number_of_index(index, "ways_of_associativity"),
                                number_of_index(index, "coherency_line_size")};
    const uint32_t way_bytes = cache_shape_sets(shape) * shape.line_bytes;
    if (shape.ways && way_bytes) {
        shape.ways = (shape.bytes + way_bytes / 2) >> __builtin_ctz(way_bytes);
        shape.bytes = shape.ways * way_bytes;
    }
    return shape;
}

static bool ask_sysfs(struct cache_shape shapes[CACHE_LEVELS])
{
    for (unsigned index = 0; index < INDICES_MOST; index++) {
        char type[16];
        read_of_index(index, "type", type);
        if (!*type)
            break;
        const struct cache_shape shape = shape_of_index(index);
        const enum cache_level level = number_of_index(index, "level") > 1 ? CACHE_LAST
                                       : *type == 'I'                      ? CACHE_INSTRUCTIONS
                                                                           : CACHE_FIRST_DATA;
        if (cache_shape_is_sound(shape) && shape.bytes > shapes[level].bytes)
            shapes[level] = shape;
    }
    if (!shapes[CACHE_INSTRUCTIONS].bytes)
        shapes[CACHE_INSTRUCTIONS] = shapes[CACHE_FIRST_DATA];
    return shapes[CACHE_FIRST_DATA].bytes;
}

/* The line that names the CPU, with its end; or "". */
static const char *model_line(char *text)
{
    static const char *const keys[] = {"CPU part\t", "cpu\t", "cpu model\t"};
    for (char *line = text, *end; (end = strchr(line, '\n')); line = end + 1) {
        for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
            if (strncmp(line, keys[i], strlen(keys[i])) == 0) {
                end[1] = '\0';
                return line;
            }
        }
    }
    return "";
}

enum cache_origin cache_find_own(struct cache_shape shapes[CACHE_LEVELS])
{
    char text[1024];
    if (ask_sysfs(shapes))
        return CACHE_FOUND;
    read_text("/proc/cpuinfo", text, sizeof text);
    for (const char *at = model_line(text); *at; at++)
        for (const struct cache_cpu *cpu = cache_cpus; cpu->name; cpu++)
            if (strncmp(at, cpu->sign, strlen(cpu->sign)) == 0 &&
                cache_shapes_parse(cpu->shapes, shapes))
                return CACHE_FOUND;
    cache_shapes_parse(USUAL_SHAPES, shapes);
    return CACHE_GUESSED;
}
