#include "import/unpack.h"

#include "base/file.h"
#include "format/chunk.h"

#include <fcntl.h>
#include <glib.h>
#include <glib/gstdio.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <zlib.h>

enum {
    HEAD_BYTES = 512,
    PIECE_BYTES = 64 * 1024,
    LAYERS_MOST = 4,
};

#define MAGIC(text) text, sizeof(text) - 1
#define PERF_SCRIPT "perf script -i /dev/stdin --ns -F +pid --show-switch-events --show-lost-events"

/* Each has a command that reads it from a file on standard input, or else advice. */
static const struct format {
    size_t offset;
    const char *magic;
    size_t magic_size;
    const char *name, *command, *advice;
} formats[] = {
    {0, MAGIC("PERFILE2"), "perf's data", PERF_SCRIPT},
    {0, MAGIC("2ELIFREP"), "perf's data", PERF_SCRIPT},
    {0, MAGIC("PERFFILE"), "perf's data", PERF_SCRIPT},
    {0, MAGIC("\x17\x08\x44tracing"), "trace-cmd's data", "trace-cmd report -t -i /dev/stdin"},
    {0, MAGIC("\xfd\x37zXZ"), "xz data", "xz -dc"},
    {0, MAGIC("\x28\xb5\x2f\xfd"), "zstd data", "zstd -dc"},
    {4, MAGIC("1AY&SY"), "bzip2 data", "bzip2 -dc"},
    {0, MAGIC(PREAMBLE_MAGIC), "a stint trace", NULL, "every command reads it as it is"},
    {0, MAGIC("\177ELF"), "a program or a core file", NULL, "it has no events"},
    {0, MAGIC("\xc1\x1f\xfc\xc1"), "part of a CTF trace", NULL, "stint only exports those"},
    {0, MAGIC("\xc1\xfc\x1f\xc1"), "part of a CTF trace", NULL, "stint only exports those"},
    {0, MAGIC("\x57\x1d\xd1\x75"), "part of a CTF trace", NULL, "stint only exports those"},
    {0, MAGIC("/* CTF"), "part of a CTF trace", NULL, "stint only exports those"},
    {0, MAGIC("PK\3\4"), "a zip archive", NULL, "unpack it first"},
    {257, MAGIC("ustar"), "a tar archive", NULL, "unpack it first"},
    {0, MAGIC("\xff\xfe"), "UTF-16 text", NULL, "`iconv -f UTF-16` makes it UTF-8"},
    {0, MAGIC("\xfe\xff"), "UTF-16 text", NULL, "`iconv -f UTF-16` makes it UTF-8"},
};

/* One stream, whose start has been looked at. It is the input, or is made from the layer before. */
struct layer {
    FILE *source;
    FILE *stream; /* the head, and then the rest */
    char head[HEAD_BYTES];
    size_t head_size, head_used;

    bool inflates, is_inside_member;
    z_stream inflater;
    uint8_t *packed;

    const struct format *format; /* whose command makes `source` */
    GPid command;
    int complaints; /* its standard error */
    bool has_ended, is_damaged;
};

struct unpacking {
    struct layer layers[LAYERS_MOST];
    size_t count;
};

/* gzip's members may follow one another; anything else after one is ignored, as gzip does. */
static size_t inflate_some(struct layer *layer, char *bytes, size_t size)
{
    z_stream *inflater = &layer->inflater;
    inflater->next_out = (Bytef *)bytes;
    inflater->avail_out = (uInt)size;
    while (inflater->avail_out && !layer->has_ended) {
        if (!inflater->avail_in) {
            inflater->next_in = layer->packed;
            inflater->avail_in = (uInt)fread(layer->packed, 1, PIECE_BYTES, layer->source);
        }
        int result = inflate(inflater, Z_NO_FLUSH);
        layer->is_inside_member =
            result != Z_STREAM_END && (layer->is_inside_member || inflater->total_out);
        if (result == Z_STREAM_END)
            inflateReset(inflater);
        else if (result != Z_OK)
            layer->has_ended = true;
    }
    layer->is_damaged = layer->has_ended && layer->is_inside_member;
    return size - inflater->avail_out;
}

static size_t read_on(struct layer *layer, char *bytes, size_t size)
{
    if (layer->inflates)
        return inflate_some(layer, bytes, size);
    size_t count = fread(bytes, 1, size, layer->source);
    layer->has_ended = count < size;
    return count;
}

static ssize_t read_layer(void *self, char *bytes, size_t size)
{
    struct layer *layer = self;
    size_t from_head = MIN(size, layer->head_size - layer->head_used);
    memcpy(bytes, layer->head + layer->head_used, from_head);
    layer->head_used += from_head;
    size_t count = from_head ? from_head : read_on(layer, bytes, size);
    return !count && ferror(layer->source) ? -1 : (ssize_t)count;
}

static void open_layer(struct layer *layer)
{
    layer->head_size = read_on(layer, layer->head, HEAD_BYTES);
    layer->stream = fopencookie(layer, "r", (cookie_io_functions_t){.read = read_layer});
    setvbuf(layer->stream, NULL, _IOFBF, PIECE_BYTES);
}

/* Where gzip's stream begins, or zlib's after atrace's heading; or -1. */
static int deflated_start(const struct layer *layer)
{
    static const char atrace[] = "TRACE:\nx";
    const char *found = memmem(layer->head, layer->head_size, MAGIC(atrace));
    const char *second = found ? found + strlen(atrace) : NULL;
    if (layer->head_size > 2 && memcmp(layer->head, MAGIC("\x1f\x8b")) == 0)
        return 0;
    return second && second < layer->head + layer->head_size &&
                   (*second == '\x01' || *second == '\x9c' || *second == '\xda')
               ? (int)(second - 1 - layer->head)
               : -1;
}

static const struct format *format_of(const struct layer *layer)
{
    for (const struct format *format = formats; format < formats + COUNT_OF(formats); format++)
        if (format->offset + format->magic_size <= layer->head_size &&
            memcmp(layer->head + format->offset, format->magic, format->magic_size) == 0)
            return format;
    return NULL;
}

static int open_scratch_file(void)
{
    g_autofree char *path = NULL;
    int fd = g_file_open_tmp("stint-import-XXXXXX", &path, NULL);
    if (fd >= 0)
        g_unlink(path);
    return fd;
}

/* A descriptor at the start of the layer's bytes. The tools seek, so a pipe is copied. */
static int as_file(struct layer *layer)
{
    char bytes[PIECE_BYTES];
    if (!layer->inflates && ftello(layer->source) == (off_t)layer->head_size &&
        lseek(fileno(layer->source), 0, SEEK_SET) == 0)
        return dup(fileno(layer->source));
    int fd = open_scratch_file();
    bool copied = fd >= 0;
    for (size_t size; copied && (size = fread(bytes, 1, sizeof bytes, layer->stream));)
        copied = file_write_all(fd, bytes, size);
    if (copied && lseek(fd, 0, SEEK_SET) == 0)
        return fd;
    close(fd);
    return -1;
}

static bool run_command(struct layer *layer, struct layer *before, struct error *error)
{
    g_auto(GStrv) words = g_strsplit(layer->format->command, " ", 0);
    g_autoptr(GError) cause = NULL;
    int output;
    int input = as_file(before);
    if (input < 0 || (layer->complaints = open_scratch_file()) < 0)
        return error_set_errno(error, "cannot make a temporary copy");
    bool started = g_spawn_async_with_pipes_and_fds(
        NULL, (const char *const *)words, NULL, G_SPAWN_SEARCH_PATH | G_SPAWN_DO_NOT_REAP_CHILD,
        NULL, NULL, input, -1, layer->complaints, NULL, NULL, 0, &layer->command, NULL, &output,
        NULL, &cause);
    close(input);
    if (!started)
        return error_set(error, "it is %s, which `%s` reads: %s", layer->format->name, words[0],
                         cause->message);
    layer->source = fdopen(output, "r");
    return true;
}

static bool add_layers(struct unpacking *unpacking, struct error *error)
{
    for (struct layer *last = unpacking->layers;; last++) {
        open_layer(last);
        const struct format *format = format_of(last);
        int deflated_at = deflated_start(last);
        if (!format && deflated_at < 0)
            return true;
        if (format && !format->command)
            return error_set(error, "it is %s; %s", format->name, format->advice);
        if (unpacking->count == LAYERS_MOST)
            return error_set(error, "it is packed more than %d times over", LAYERS_MOST - 1);
        struct layer *next = &unpacking->layers[unpacking->count++];
        *next = (struct layer){.format = format, .complaints = -1, .inflates = !format};
        if (format && !run_command(next, last, error))
            return false;
        if (format)
            continue;
        last->head_used = (size_t)deflated_at;
        next->source = last->stream;
        next->packed = g_malloc(PIECE_BYTES);
        next->is_inside_member = true;
        inflateInit2(&next->inflater, MAX_WBITS + 32 /* either header */);
    }
}

struct unpacking *unpacking_begin(FILE *input, struct error *error)
{
    struct unpacking *unpacking = g_new0(struct unpacking, 1);
    struct error cause;
    unpacking->layers[unpacking->count++] = (struct layer){.source = input, .complaints = -1};
    if (add_layers(unpacking, error))
        return unpacking;
    unpacking_end(unpacking, true, &cause);
    return NULL;
}

FILE *unpacking_text(const struct unpacking *unpacking)
{
    return unpacking->layers[unpacking->count - 1].stream;
}

/* One that we stopped reading from has not failed. */
static bool end_command(struct layer *layer, struct error *error)
{
    char said[256] = "";
    int status = 0;
    fclose(layer->source);
    if (!layer->has_ended)
        kill(layer->command, SIGKILL);
    waitpid(layer->command, &status, 0);
    if (!status || !layer->has_ended)
        return true;
    if (pread(layer->complaints, said, sizeof said - 1, 0) <= 0)
        g_strlcpy(said, "it gave no reason", sizeof said);
    return error_set(error, "`%s` failed: %s", layer->format->command,
                     g_strstrip(g_strdelimit(said, "\n", ' ')));
}

/* These begin as text may. */
static const char *late_refusal(const struct layer *layer)
{
    if (layer->head[0] == '\n' && !g_utf8_validate(layer->head, (gssize)layer->head_size / 2, NULL))
        return "it looks like a Perfetto trace; `traceconv systrace` makes text of that";
    if (memmem(layer->head, layer->head_size, MAGIC("\"traceEvents\"")))
        return "it is a trace in Chrome's JSON; stint only exports those";
    return NULL;
}

bool unpacking_end(struct unpacking *unpacking, bool was_found, struct error *error)
{
    const char *refusal = was_found ? NULL : late_refusal(&unpacking->layers[unpacking->count - 1]);
    bool is_sound = !refusal || error_set(error, "%s", refusal);
    while (unpacking->count) {
        struct layer *layer = &unpacking->layers[--unpacking->count];
        if (layer->stream)
            fclose(layer->stream);
        if (layer->command && !end_command(layer, error))
            is_sound = false;
        if (layer->is_damaged)
            is_sound = error_set(error, "its compressed data is cut short or damaged");
        if (layer->inflates)
            inflateEnd(&layer->inflater);
        g_free(layer->packed);
        close(layer->complaints);
    }
    g_free(unpacking);
    return is_sound;
}
