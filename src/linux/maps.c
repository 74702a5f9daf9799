#include "linux/maps.h"

#include "base/clock.h"
#include "base/file.h"
#include "linux/proc.h"

#include <elf.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#define MAP_TRUSTED_NS (50 * NS_PER_MS)
#define SEEK_PAUSE_NS (200 * NS_PER_MS)

enum {
    ENTRY_FRAME = 64, /* what the first function may have of its caller's frame */
    /* Nothing else is mapped this near: LinuxThreads puts its first stack 2 MB below. */
    MAIN_STACK_BYTES = 1 << 20,
    PART_BYTES = 256, /* three or four lines, or 100 us at 250 MIPS */
};

static char *after_field(char *at)
{
    at += strcspn(at, " ");
    return at + strspn(at, " ");
}

/* "00400000-00452000 r-xp 00000000 08:02 173521      /usr/bin/program" */
static bool parse_line(char *at, struct maps_line *line)
{
    line->start = strtoull(at, &at, 16);
    if (*at != '-')
        return false;
    line->end = strtoull(at + 1, &at, 16);
    if (strnlen(at, 5) < 5)
        return false;
    line->writable = at[2] == 'w';
    line->executable = at[3] == 'x';
    line->offset = strtoull(at + 5, &at, 16);
    line->inode = strtoull(after_field(after_field(at)), &at, 10);
    line->path = at + strspn(at, " ");
    /* The kernel escapes a newline in a path, and nothing else. */
    while ((at = strstr(at, "\\012"))) {
        *at++ = '\n';
        memmove(at, at + 3, strlen(at + 3) + 1);
    }
    return line->start < line->end;
}

bool maps_may_be_moved_code(const struct maps_line *line)
{
    return !line->path[0] || strncmp(line->path, "[anon", 5) == 0 ||
           strcmp(line->path, "//anon") == 0 || strstr(line->path, " (deleted)");
}

/* A program that moves its code to huge pages leaves a hole in its file's mappings that the copy
 * fills exactly. The neighbours say which part of the file that is. Before ARMv6 all memory is
 * executable, so on 32 bits only what cannot be written passes for code. */
static void restore_moved_code(const struct maps_line *before, struct maps_line *line,
                               const struct maps_line *after)
{
    if (!line->executable || (line->writable && sizeof(long) == 4) || !after->inode ||
        line->inode == after->inode || line->end != after->start || !maps_may_be_moved_code(line))
        return;
    bool is_enclosed = before->inode == after->inode && before->end == line->start;
    bool agree = before->start - before->offset == after->start - after->offset;
    bool starts_file = after->executable && after->start - after->offset == line->start;
    /* lld shifts each segment against the file, so where they disagree only code is believed. */
    const struct maps_line *known = after->executable ? after : before;
    if (!starts_file && !(is_enclosed && (agree || before->executable != after->executable)))
        return;
    line->offset = known->offset + line->start - known->start;
    line->inode = known->inode;
    line->path = known->path;
}

void maps_parse(char *text, void (*take)(void *context, const struct maps_line *line),
                void *context)
{
    struct maps_line before = {0}, line = {0}, after;
    for (char *end; (end = strchr(text, '\n')); text = end + 1) {
        *end = '\0';
        if (!parse_line(text, &after))
            continue;
        restore_moved_code(&before, &line, &after);
        if (line.path)
            take(context, &line);
        before = line;
        line = after;
    }
    if (line.path)
        take(context, &line);
}

struct maps_text {
    int32_t pid;
    struct buffer text;
};

static void read_through_thread(void *context, int32_t tid)
{
    struct maps_text *reading = context;
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task/%d/maps", reading->pid, tid);
    if (!reading->text.size && !file_read_all(path, &reading->text))
        reading->text.size = 0;
}

bool maps_each(int32_t pid, void (*take)(void *context, const struct maps_line *line),
               void *context)
{
    struct maps_text reading = {pid, {0}};
    read_through_thread(&reading, pid);
    if (!reading.text.size) /* the main thread may have ended before the others */
        proc_each(pid, read_through_thread, &reading);
    bool found = reading.text.size;
    if (found)
        maps_parse((char *)reading.text.bytes, take, context);
    buffer_free(&reading.text);
    return found;
}

struct loading {
    struct stack_finder *finder;
    uint64_t stack_start, previous_end;
};

static void take_writable(void *context, const struct maps_line *line)
{
    struct loading *loading = context;
    struct stack_range range = {line->start, line->end, 0, 0};
    if (line->start <= loading->stack_start && loading->stack_start + ENTRY_FRAME < line->end) {
        range.low = loading->previous_end; /* it grows */
        range.high = loading->stack_start + ENTRY_FRAME;
    }
    if (line->writable)
        buffer_append(&loading->finder->ranges, &range, sizeof range);
    loading->previous_end = line->end;
}

static bool read_in_parts(struct loading *loading)
{
    const struct stack_finder *finder = loading->finder;
    struct buffer text = {0};
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/maps", finder->pid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    for (ssize_t got; (got = read(fd, buffer_room(&text, PART_BYTES), PART_BYTES)) > 0;) {
        text.size += (size_t)got;
        finder->pause(finder->context);
    }
    close(fd);
    buffer_append(&text, "", 1);
    maps_parse((char *)text.bytes, take_writable, loading);
    buffer_free(&text);
    return finder->ranges.size;
}

void stack_range_of_main(struct stack_range *range, uint64_t stack_start)
{
    if (stack_start > MAIN_STACK_BYTES) {
        range->low = stack_start - MAIN_STACK_BYTES;
        range->high = stack_start + ENTRY_FRAME;
    }
}

void stack_finder_load(struct stack_finder *finder, int32_t pid)
{
    struct proc_stat stat;
    struct loading loading = {finder, proc_read_stat(pid, pid, &stat) ? stat.stack_start : 0, 0};
    finder->pid = pid;
    finder->ranges.size = 0;
    finder->read_ns = clock_now_ns();
    if (!finder->pause || !read_in_parts(&loading))
        maps_each(pid, take_writable, &loading);
}

static bool holds(const struct stack_range *range, uint64_t address)
{
    return range->low <= address && address < range->high;
}

static bool find(const struct stack_finder *finder, uint64_t address, struct stack_range *found)
{
    const struct stack_range *ranges = (const void *)finder->ranges.bytes;
    for (size_t i = 0; i < finder->ranges.size / sizeof *ranges; i++) {
        if (holds(&ranges[i], address)) {
            *found = ranges[i];
            return true;
        }
    }
    return false;
}

static bool seek(struct stack_finder *finder, int32_t pid, struct stack_range *range,
                 uint64_t address)
{
    uint64_t now_ns = clock_now_ns();
    struct proc_stat stat;
    bool is_trusted = now_ns < finder->read_ns + MAP_TRUSTED_NS ||
                      (range->born_ns && range->born_ns <= finder->read_ns);
    if (finder->pid == pid && is_trusted && find(finder, address, range))
        return true;
    if (!range->high && proc_read_stat(pid, pid, &stat))
        stack_range_of_main(range, stat.stack_start);
    if (holds(range, address))
        return true;
    if (range->sought_ns && now_ns < range->sought_ns + SEEK_PAUSE_NS)
        return false;
    stack_finder_load(finder, pid);
    bool found = find(finder, address, range);
    range->sought_ns = now_ns;
    return found;
}

size_t stack_in_use(struct stack_finder *finder, int32_t pid, struct stack_range *range,
                    uint64_t stack_pointer)
{
    if (!holds(range, stack_pointer) && !seek(finder, pid, range, stack_pointer))
        return SIZE_MAX;
    uint64_t size = range->high - stack_pointer;
    return size < SIZE_MAX ? (size_t)size : SIZE_MAX;
}

/* They are above the auxiliary vector, which always has an entry for the size of a page. */
size_t stack_below_environment(const uint8_t *bytes, size_t size, bool is_64_bit)
{
    const uint64_t wide[] = {AT_PAGESZ, (uint64_t)sysconf(_SC_PAGESIZE)};
    const uint32_t narrow[] = {AT_PAGESZ, (uint32_t)wide[1]};
    size_t word_bytes = is_64_bit ? sizeof wide[0] : sizeof narrow[0];
    for (size_t words = size / word_bytes; words >= 2; words--) {
        const uint8_t *at = bytes + (words - 2) * word_bytes;
        if (is_64_bit ? memcmp(at, wide, sizeof wide) == 0 : memcmp(at, narrow, sizeof narrow) == 0)
            return (size_t)(at - bytes);
    }
    return size;
}

void stack_finder_free(struct stack_finder *finder)
{
    buffer_free(&finder->ranges);
}
