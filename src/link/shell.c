#include "link/shell.h"

#include <string.h>
#include <zlib.h>

enum {
    TICK_MS = 100,
    REPEAT_S = 2,
    CONSOLE_START_S = 30, /* long enough for an abandoned agent to give the console back */
    PIPE_START_S = 600,   /* someone may be typing a password */
    ANSWER_S = 60,
    HEARD_MOST = 8192,
    UNASKED_MOST_BYTES = 1 << 20, /* far more than any greeting */
    PART_BYTES = 32 * 1024,       /* so that a slow pipe answers in time, and shows progress */
    LINE_BYTES = 900,
    LINES_AT_ONCE = 4, /* a terminal buffers 4095 bytes */
};

/* One line, so one entry in the shell's history. `read` has no prompt, no line editor and no
 * read-ahead. The echo of this line does not look like its answer. */
#define COMMAND_LOOP \
    " sh -c 'r=pipe; [ -t 0 ] && r=terminal; while read -r l; do eval \"$l\"; done'\n"

/* Its echo does not look like its answer either. It has no quotes, so that a board which is still
 * booting and misses its start is not left waiting for the closing one. */
#define SAY_READY " echo stint-\\ready"

static bool say_line(struct shell *shell, const char *text, struct error *error)
{
    return link_write(shell->link, text, strlen(text), error);
}

/* Sends something that will be answered, and forgets what came before. */
static bool say_anew(struct shell *shell, const char *text, struct error *error)
{
    g_string_truncate(shell->heard, 0);
    shell->unasked_bytes = 0;
    return say_line(shell, text, error);
}

static bool has_heard(const struct shell *shell, const char *text)
{
    return memmem(shell->heard->str, shell->heard->len, text, strlen(text));
}

static char *find_ready(const struct shell *shell)
{
    return has_heard(shell, "stint-ready") ? g_strdup("") : NULL;
}

/* An answer carries its own length, so one that a kernel message has split is not taken. */
static char *find_answer(const struct shell *shell)
{
    g_autofree char *pattern = g_strdup_printf("<%u:([0-9]{1,4}):([ -=?-~]*)>", shell->questions);
    g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    g_regex_match_full(regex, shell->heard->str, (gssize)shell->heard->len, 0, 0, &match, NULL);
    for (; g_match_info_matches(match); g_match_info_next(match, NULL)) {
        g_autofree char *length = g_match_info_fetch(match, 1);
        g_autofree char *answer = g_match_info_fetch(match, 2);
        if (strlen(answer) == g_ascii_strtoull(length, NULL, 10))
            return g_steal_pointer(&answer);
    }
    return NULL;
}

static bool listen_briefly(struct shell *shell, bool *quiet, struct error *error)
{
    char bytes[4096];
    if (!shell->tick(shell->share))
        return error_set(error, "interrupted");
    ssize_t size = link_read(shell->link, bytes, sizeof bytes, TICK_MS, error);
    if (size < 0)
        return false;
    if (shell->heard->len > HEARD_MOST)
        g_string_erase(shell->heard, 0, HEARD_MOST / 2);
    g_string_append_len(shell->heard, bytes, size);
    shell->unasked_bytes += (size_t)size;
    *quiet = size == 0;
    return shell->unasked_bytes <= UNASKED_MOST_BYTES ||
           error_set(error, "no answer from a shell on %s, which only prints",
                     link_name(shell->link));
}

static gint64 after_seconds(int seconds)
{
    return g_get_monotonic_time() + seconds * G_TIME_SPAN_SECOND;
}

/* Listens until `find` gives an answer. Unless `reminder` is NULL, it is sent now and then. */
static char *await(struct shell *shell, char *(*find)(const struct shell *shell),
                   const char *reminder, int timeout_s, struct error *error)
{
    const bool logs_in = shell->console && !shell->questions;
    gint64 deadline_us = after_seconds(timeout_s);
    gint64 repeat_us = after_seconds(REPEAT_S);
    for (bool quiet; listen_briefly(shell, &quiet, error);) {
        char *answer = quiet ? NULL : find(shell);
        if (answer)
            return answer;
        if (logs_in && has_heard(shell, "Password:")) {
            error_format(error, "%s is at a login prompt; log in there first",
                         link_name(shell->link));
            break;
        }
        if (g_get_monotonic_time() > deadline_us) {
            error_format(error, "no answer from a shell on %s%s", link_name(shell->link),
                         logs_in ? "; it must be logged in, at its prompt" : "");
            break;
        }
        if (reminder && g_get_monotonic_time() > repeat_us) {
            repeat_us = after_seconds(REPEAT_S);
            if (!say_line(shell, reminder, error))
                break;
        }
    }
    return NULL;
}

/* Runs the lines in `before`, and returns what they left in $r. */
static char *ask(struct shell *shell, const char *before, struct error *error)
{
    g_autofree char *question = g_strdup_printf("echo \"<%u:${#r}:$r>\"\n", ++shell->questions);
    g_autofree char *both = g_strconcat(before, question, NULL);
    return say_anew(shell, both, error)
               ? await(shell, find_answer, shell->console ? question : NULL, ANSWER_S, error)
               : NULL;
}

/* Ctrl-U drops a half-typed line. An interactive shell does not read ahead. */
static bool start_on_console(struct shell *shell, struct error *error)
{
    static const char call[] = "\025" SAY_READY "\n";
    g_autofree char *ready = say_anew(shell, call, error)
                                 ? await(shell, find_ready, call, CONSOLE_START_S, error)
                                 : NULL;
    return ready && say_line(shell, COMMAND_LOOP, error);
}

/* Nothing may follow the line that starts the loop until the outer shell has read it, since that
 * shell reads ahead. So the line itself announces that it has been read. */
static bool start_on_pipe(struct shell *shell, struct error *error)
{
    g_autofree char *ready = say_anew(shell, SAY_READY "; exec" COMMAND_LOOP, error)
                                 ? await(shell, find_ready, NULL, PIPE_START_S, error)
                                 : NULL;
    return ready != NULL;
}

bool shell_start(struct shell *shell, struct error *error)
{
    shell->heard = g_string_new(NULL);
    if (!(shell->console ? start_on_console : start_on_pipe)(shell, error))
        return false;
    g_autofree char *kind = ask(shell, "", error);
    shell->console |= g_strcmp0(kind, "terminal") == 0;
    return kind != NULL;
}

void shell_end(struct shell *shell, bool still_ours)
{
    struct error ignored;
    /* The test keeps this from logging the user out, should the loop not have started. */
    if (still_ours && shell->questions)
        say_line(shell, "[ \"$l\" ] && exit\n", &ignored);
    g_string_free(shell->heard, true);
}

char *shell_ask(struct shell *shell, struct error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *command = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *line = g_strdup_printf("r=; { %s; } 2>/dev/null\n", command);
    return ask(shell, line, error);
}

/* Appends a printf command for as many of the bytes as fit on a line, and returns their number.
 * None is left that means anything to a shell, in case the line loses a quote. */
static size_t add_printf_line(GString *lines, const uint8_t *bytes, size_t size)
{
    size_t start = lines->len;
    size_t count = 0;
    g_string_append(lines, "printf '");
    for (; count < size && lines->len - start < LINE_BYTES; count++) {
        uint8_t byte = bytes[count];
        bool digit_follows = count + 1 < size && g_ascii_isdigit(bytes[count + 1]);
        if (g_ascii_isalnum(byte) || (byte && strchr("+,.:=@^_", byte)))
            g_string_append_c(lines, (char)byte);
        else
            g_string_append_printf(lines, digit_follows ? "\\%03o" : "\\%o", byte);
    }
    g_string_append(lines, "' >>\"$f\"\n");
    return count;
}

/* The same, at less than half the length. */
static size_t add_base64_line(GString *lines, const uint8_t *bytes, size_t size)
{
    size_t count = MIN(size, LINE_BYTES / 4 * 3);
    g_autofree char *text = g_base64_encode(bytes, count);
    g_string_append_printf(lines, "echo %s | base64 -d >>\"$f\"\n", text);
    return count;
}

static bool upload_by_lines(struct shell *shell, const uint8_t *bytes, size_t size, bool has_base64,
                            struct error *error)
{
    g_autoptr(GString) lines = g_string_new(NULL);
    for (size_t at = 0; at < size;) {
        g_string_truncate(lines, 0);
        for (int i = 0; i < LINES_AT_ONCE && at < size; i++)
            at += (has_base64 ? add_base64_line : add_printf_line)(lines, bytes + at, size - at);
        g_autofree char *answer = ask(shell, lines->str, error);
        if (!answer)
            return false;
        shell->share = (double)at / (double)size;
    }
    return true;
}

/* `head` may read ahead, so the next question must wait until it has finished. And it must read
 * everything even if the disk is full, or the shell would run the rest. */
static bool upload_by_head(struct shell *shell, const uint8_t *bytes, size_t size,
                           struct error *error)
{
    for (size_t at = 0, part; at < size; at += part) {
        part = MIN(size - at, PART_BYTES);
        g_autofree char *line = g_strdup_printf(
            "head -c %zu | { cat >>\"$f\"; cat >/dev/null; } 2>/dev/null; echo \"<%u:0:>\"\n", part,
            ++shell->questions);
        g_autofree char *answer =
            say_anew(shell, line, error) && link_write(shell->link, bytes + at, part, error)
                ? await(shell, find_answer, NULL, ANSWER_S, error)
                : NULL;
        if (!answer)
            return false;
        shell->share = (double)(at + part) / (double)size;
    }
    return true;
}

static GByteArray *gzip(const uint8_t *bytes, size_t size)
{
    enum {
        GZIP_FORMAT = 16
    };
    z_stream stream = {.next_in = (Bytef *)bytes, .avail_in = (uInt)size};
    deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, MAX_WBITS + GZIP_FORMAT, MAX_MEM_LEVEL,
                 Z_DEFAULT_STRATEGY);
    GByteArray *packed = g_byte_array_set_size(g_byte_array_new(), deflateBound(&stream, size));
    stream.next_out = packed->data;
    stream.avail_out = packed->len;
    deflate(&stream, Z_FINISH);
    deflateEnd(&stream);
    return g_byte_array_set_size(packed, stream.total_out);
}

bool shell_upload(struct shell *shell, const uint8_t *bytes, size_t size, const char *path,
                  struct error *error)
{
    /* Each optional tool prints a letter if it works; the first is given the gzip form of "z". */
    g_autofree char *tools = shell_ask(
        shell, error,
        "f=%s.part; r=$(printf '\\37\\213\\10\\0\\0\\0\\0\\0\\0\\3\\253\\2\\0\\257\\167\\322\\142"
        "\\1\\0\\0\\0' | gunzip; echo hh | head -c 1 | cat; echo Yg== | base64 -d)",
        path);
    if (!tools)
        return false;
    bool by_head = !shell->console && strchr(tools, 'h');
    g_autoptr(GByteArray) packed = strchr(tools, 'z') ? gzip(bytes, size) : NULL;
    const uint8_t *sent = packed ? packed->data : bytes;
    size_t sent_size = packed ? packed->len : size;
    if (by_head ? !upload_by_head(shell, sent, sent_size, error)
                : !upload_by_lines(shell, sent, sent_size, strchr(tools, 'b'), error))
        return false;
    /* A file that is cut short would crash, or be run as a script. */
    g_autofree char *result = shell_ask(
        shell, error, "%s %s && chmod 755 %s && r=%zu && n=$(wc -c <%s) && r=$((n)); rm -f \"$f\"",
        packed ? "gunzip <\"$f\" >" : "mv \"$f\"", path, path, size, path);
    if (!result)
        return false;
    return g_ascii_strtoull(result, NULL, 10) == size ||
           error_set(error, "the agent did not arrive whole: the board is out of room, or the "
                            "line drops bytes");
}

bool shell_hand_over(struct shell *shell, const char *line, struct error *error)
{
    g_autofree char *last = g_strconcat(line, "; exit\n", NULL);
    return say_line(shell, last, error);
}
