#include "resolve/open.h"

#include "base/file.h"
#include "format/chunk.h"
#include "resolve/refine.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    READ_SIZE = 256 * 1024
};

static const char scratch_name[] = "a temporary file (TMPDIR says where)";

int scratch_file_open(struct error *error)
{
    g_autofree char *name = g_build_filename(g_get_tmp_dir(), "stint-XXXXXX", NULL);
    int fd = g_mkstemp_full(name, O_RDWR | O_CLOEXEC, 0600);
    if (fd < 0)
        error_set_errno(error, "cannot create %s", scratch_name);
    else
        unlink(name);
    return fd;
}

static void put_to_writer(void *writer, const struct event *event)
{
    trace_writer_put(writer, event);
}

static void put_calls_to_writer(void *writer, const struct plain_call *calls, size_t count)
{
    trace_writer_put_calls(writer, calls, count);
}

struct event_sink sink_to_writer(struct trace_writer *writer)
{
    return (struct event_sink){writer, put_to_writer, put_calls_to_writer};
}

static bool resolve_rest(FILE *input, int output, const struct resolve_options *options,
                         struct error *error)
{
    g_autofree uint8_t *bytes = g_malloc(READ_SIZE);
    struct catalog *catalog = catalog_new();
    struct trace_writer *writer = trace_writer_new(output, scratch_name, catalog);
    struct resolver *resolver = resolver_new(catalog, options, sink_to_writer(writer));
    struct stat file;
    bool tells = options->progress && fstat(fileno(input), &file) == 0 && S_ISREG(file.st_mode);
    for (size_t size; (size = fread(bytes, 1, READ_SIZE, input));) {
        resolver_feed(resolver, bytes, size);
        if (tells && ftello(input) < file.st_size)
            options->progress("resolving", (double)ftello(input) / (double)file.st_size);
    }
    bool read = !ferror(input) || error_set_errno(error, "cannot read");
    resolver_finish(resolver);
    bool written = trace_writer_close(writer, resolver_counts(resolver)->finished, error);
    if (tells)
        options->progress("resolving", 1);
    resolver_free(resolver);
    catalog_free(catalog);
    return read && written;
}

static bool copy_rest(FILE *input, int output, const uint8_t *preamble, struct error *error)
{
    g_autofree uint8_t *bytes = g_malloc(READ_SIZE);
    bool written = file_write_all(output, preamble, PREAMBLE_SIZE);
    for (size_t size; written && (size = fread(bytes, 1, READ_SIZE, input));)
        written = file_write_all(output, bytes, size);
    return (written && !ferror(input)) || error_set_errno(error, "cannot copy to %s", scratch_name);
}

/* Returns a seekable file with the resolved trace, or -1. */
static int open_resolved(FILE *input, const struct resolve_options *options, int *form,
                         struct error *error)
{
    uint8_t preamble[PREAMBLE_SIZE];
    size_t size = fread(preamble, 1, sizeof preamble, input);
    if (ferror(input)) {
        error_set_errno(error, "cannot read");
        return -1;
    }
    *form = trace_check_preamble(preamble, size, error);
    if (!*form)
        return -1;
    if (*form == FORM_RESOLVED && ftello(input) == PREAMBLE_SIZE)
        return fcntl(fileno(input), F_DUPFD_CLOEXEC, 0);

    int fd = scratch_file_open(error);
    if (fd >= 0 && !(*form == FORM_RAW ? resolve_rest(input, fd, options, error)
                                       : copy_rest(input, fd, preamble, error))) {
        close(fd);
        return -1;
    }
    return fd;
}

struct trace *trace_open(const char *path, const struct resolve_options *options,
                         struct error *error)
{
    bool is_stdin = strcmp(path, "-") == 0;
    FILE *input = is_stdin ? stdin : fopen(path, "rbe");
    if (!input) {
        error_set_errno(error, "cannot open %s", path);
        return NULL;
    }
    int form = 0;
    int fd = open_resolved(input, options, &form, error);
    if (!is_stdin)
        fclose(input);
    struct trace *trace = fd < 0 ? NULL : trace_open_fd(fd, error);
    if (!trace)
        error_prefix(error, "%s", is_stdin ? "standard input" : path);
    else if (form == FORM_RAW)
        trace->damaged_bytes += catalog_fact_number(trace->catalog, "skipped_bytes");
    else if (options->sysroot || options->debug_dirs || options->kernel_symbols)
        trace = trace_refine(trace, options, error);
    return trace;
}
