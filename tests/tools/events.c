/* Writes a trace from text, or prints one as JSON lines, for tests.
 *
 *   events write FILE < LINES      events raw FILE < LINES      events read FILE [KIND...]
 *
 * A line is "TIME CPU TID KIND FIELD=VALUE... [:DATA]" with the names in src/format/kinds/, or
 * "fact KEY=VALUE". A stack is written as "main;work;leaf", where a frame may be "name@file:line".
 * DATA runs to the end of the line and may have C escapes. `write` stores the events as they are;
 * `raw` writes what an agent would, to go through the resolver.
 *
 *   fact events=switches,wakeups
 *   1000 0 7 THREAD pid=7 policy=1 prio=49 :encoder
 *   2000 0 0 SWITCH next_tid=7 prev_state=2 prev_prio=120 next_prio=49
 *   2500 0 7 SAMPLE stack=main;encode@codec.c:12 weight=1000000 */
#include "base/trace_file.h"
#include "recorder/output/stream.h"
#include "resolve/open.h"
#include "text/escape.h"
#include "trace/reader.h"

#include <stdlib.h>
#include <string.h>

#define U(name) #name,
#define I U
#define A U
#define S U
#define P U
#define ROW(NAME, member, number, class, keep, fields) [number] = {#NAME, {fields}},
static const struct {
    const char *name;
    const char *fields[EVENT_FIELDS + 1];
} kinds[KIND_LIMIT] = {KINDS(ROW)};

static void check(bool good, const char *what)
{
    if (good)
        return;
    fprintf(stderr, "events: %s\n", what);
    exit(1);
}

static bool is_stack(int kind, int field)
{
    return (kind_shapes[kind].stacks | kind_shapes[kind].places) >> field & 1;
}

static uint32_t parse_stack(struct catalog *catalog, const char *text)
{
    g_auto(GStrv) frames = g_strsplit(text, ";", -1);
    uint32_t stack = 0;
    for (char **name = frames; *name; name++) {
        g_autofree char *plain = g_strcompress(*name);
        char *place = strchr(plain, '@');
        struct frame frame = {.module = catalog_add_string(catalog, "program")};
        if (place) {
            *place++ = '\0';
            frame.file = catalog_add_string(catalog, strsep(&place, ":"));
            frame.line = place ? (uint32_t)strtoul(place, NULL, 10) : 0;
        }
        frame.function = catalog_add_string(catalog, plain);
        stack = catalog_add_stack(catalog, stack, catalog_add_frame(catalog, &frame));
    }
    return stack;
}

/* Stacks are numbers if there is no catalog. */
static void parse_field(struct catalog *catalog, struct event *event, char *word)
{
    const char *name = strsep(&word, "=");
    int field = 0;
    while (kinds[event->kind].fields[field] && strcmp(kinds[event->kind].fields[field], name) != 0)
        field++;
    check(word && kinds[event->kind].fields[field], name);
    event->as.field[field] = catalog && is_stack(event->kind, field) ? parse_stack(catalog, word)
                                                                     : strtoull(word, NULL, 0);
}

/* The event's data is in `*data`, for g_free(). */
static struct event parse_line(struct catalog *catalog, char *line, char **data)
{
    struct event event = event_make(KIND_INFO, 0, CPU_NONE, TID_UNKNOWN);
    char *text = g_str_has_prefix(line, "fact ") ? line + 3 : strstr(line, " :");
    *data = g_strcompress(text ? text + 2 : "");
    event_set_text(&event, *data);
    if (text == line + 3)
        return event;
    if (text)
        *text = '\0';
    event.time_ns = strtoull(line, &line, 10);
    event.cpu = (int16_t)strtol(line, &line, 10);
    event.tid = (int32_t)strtol(line, &line, 10);
    const char *name = strtok(line, " ");
    for (event.kind = 1; event.kind < KIND_LIMIT && g_strcmp0(kinds[event.kind].name, name) != 0;)
        event.kind++;
    check(name && event.kind < KIND_LIMIT, "a line has no known kind");
    for (char *word; (word = strtok(NULL, " "));)
        parse_field(catalog, &event, word);
    return event;
}

static bool write_bytes(void *fd, const uint8_t *bytes, size_t size, struct error *error)
{
    return file_write_all(*(int *)fd, bytes, size) || error_set_errno(error, "cannot write");
}

static void write_trace(const char *path, bool raw)
{
    struct error error;
    struct raw_stream stream;
    int fd = trace_file_create(path, &error);
    check(fd >= 0, error.text);
    struct catalog *catalog = raw ? NULL : catalog_new();
    struct trace_writer *writer = raw ? NULL : trace_writer_new(fd, path, catalog);
    raw_stream_init(&stream, (struct output){&fd, write_bytes});
    g_autofree char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, stdin) > 0;) {
        g_autofree char *data = NULL;
        if (!*g_strstrip(line))
            continue;
        struct event event = parse_line(catalog, line, &data);
        if (raw)
            raw_stream_put(&stream, &event);
        else if (event.kind == KIND_INFO)
            catalog_load(catalog, &event);
        else
            trace_writer_put(writer, &event);
    }
    if (raw)
        raw_stream_flush(&stream);
    check(raw ? !stream.failed : trace_writer_close(writer, true, &error), "cannot write");
    raw_stream_free(&stream);
    catalog_free(catalog);
}

static json_t *stack_json(const struct catalog *catalog, uint64_t stack)
{
    json_t *names = json_array();
    for (; stack; stack = catalog_stack(catalog, stack)->caller)
        json_array_insert_new(
            names, 0, json_text(catalog_string(catalog, catalog_leaf(catalog, stack)->function)));
    return names;
}

static void print_event(const struct catalog *catalog, const struct event *event)
{
    g_autofree char *data = g_strndup(event->size ? (const char *)event->data : "", event->size);
    json_auto_t *object = json_pack("{ss sI si si so}", "kind", kinds[event->kind].name, "time_ns",
                                    (json_int_t)event->time_ns, "cpu", event->cpu, "tid",
                                    event->tid, "data", json_text(data));
    for (int i = 0; kinds[event->kind].fields[i]; i++)
        json_object_set_new(object, kinds[event->kind].fields[i],
                            is_stack(event->kind, i)
                                ? stack_json(catalog, event->as.field[i])
                                : json_integer((json_int_t)event->as.field[i]));
    json_dumpf(object, stdout, 0);
    putchar('\n');
}

static void read_trace(const char *path, const char *const *wanted)
{
    static struct trace_reader reader;
    struct error error;
    struct trace *trace = trace_open(path, &(struct resolve_options){0}, &error);
    check(trace, error.text);
    trace_reader_init(&reader, trace, 0);
    for (size_t count; (count = trace_reader_next(&reader));)
        for (size_t i = 0; i < count; i++)
            if (!*wanted || g_strv_contains(wanted, kinds[reader.batch[i].kind].name))
                print_event(trace->catalog, &reader.batch[i]);
    trace_reader_free(&reader);
    trace_close(trace);
}

int main(int argc, char **argv)
{
    check(argc >= 3, "usage: events write|raw|read FILE");
    if (strcmp(argv[1], "read") == 0)
        read_trace(argv[2], (const char *const *)argv + 3);
    else
        write_trace(argv[2], strcmp(argv[1], "raw") == 0);
    return 0;
}
