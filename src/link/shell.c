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
    LINE_BYTES = 900,
    LINES_AT_ONCE = 4, /* a terminal buffers 4095 bytes */
};

/* One line, so one entry in the shell's history. `read` has no prompt, no line editor and no
 * read-ahead. The echo of this line does not look like its answer. */
static const char command_loop[] =
    " sh -c 'r=pipe; [ -t 0 ] && r=terminal; while read -r l; do eval \"$l\"; done'\n";

static bool say_line(struct shell *shell, const char *text, struct error *error)
{
    return link_write(shell->link, text, strlen(text), error);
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
    *quiet = size == 0;
    return true;
}

static gint64 after_seconds(int seconds)
{
    return g_get_monotonic_time() + seconds * G_TIME_SPAN_SECOND;
}

/* Sends `before` and a question, and waits for the answer. If `repeats`, it keeps asking. */
static char *ask(struct shell *shell, const char *before, int timeout_s, bool repeats,
                 struct error *error)
{
    g_autofree char *question = g_strdup_printf("echo \"<%u:${#r}:$r>\"\n", ++shell->questions);
    g_autofree char *both = g_strconcat(before, question, NULL);
    gint64 deadline_us = after_seconds(timeout_s);
    gint64 repeat_us = after_seconds(REPEAT_S);
    g_string_truncate(shell->heard, 0);
    if (!say_line(shell, both, error))
        return NULL;
    for (bool quiet; listen_briefly(shell, &quiet, error);) {
        char *answer = quiet ? NULL : find_answer(shell);
        if (answer)
            return answer;
        if (shell->questions == 1 && strstr(shell->heard->str, "Password:")) {
            error_format(error, "%s is at a login prompt; log in there first",
                         link_name(shell->link));
            break;
        }
        if (g_get_monotonic_time() > deadline_us) {
            error_format(error, "no answer from a shell on %s%s", link_name(shell->link),
                         shell->questions == 1 ? "; it must be logged in, at its prompt" : "");
            break;
        }
        if (repeats && g_get_monotonic_time() > repeat_us) {
            repeat_us = after_seconds(REPEAT_S);
            if (!say_line(shell, question, error))
                break;
        }
    }
    return NULL;
}

/* Nothing may follow the line that starts the loop until the outer shell has read it, since that
 * shell reads ahead. So the line itself announces that it has been read. */
static bool start_loop(struct shell *shell, struct error *error)
{
    g_autofree char *first = g_strconcat(" echo stint-''ready; exec", command_loop, NULL);
    gint64 deadline_us = after_seconds(PIPE_START_S);
    if (!say_line(shell, first, error))
        return false;
    for (bool quiet; !memmem(shell->heard->str, shell->heard->len, "stint-ready", 11);) {
        if (!listen_briefly(shell, &quiet, error))
            return false;
        if (g_get_monotonic_time() > deadline_us)
            return error_set(error, "no answer from a shell on %s", link_name(shell->link));
    }
    return true;
}

bool shell_start(struct shell *shell, struct error *error)
{
    shell->heard = g_string_new(NULL);
    if (shell->console) {
        /* Ctrl-U drops a half-typed line. An interactive shell does not read ahead. */
        g_autofree char *prompt = ask(shell, "\025", CONSOLE_START_S, true, error);
        if (!prompt || !say_line(shell, command_loop, error))
            return false;
    } else if (!start_loop(shell, error)) {
        return false;
    }
    g_autofree char *kind = ask(shell, "", ANSWER_S, shell->console, error);
    shell->console |= g_strcmp0(kind, "terminal") == 0;
    return kind != NULL;
}

void shell_end(struct shell *shell, bool still_ours)
{
    struct error ignored;
    /* The test keeps this from logging the user out, should the loop never have started. */
    if (still_ours)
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
    return ask(shell, line, ANSWER_S, shell->console, error);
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
        g_autofree char *answer = ask(shell, lines->str, ANSWER_S, shell->console, error);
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
    g_autofree char *line = g_strdup_printf(
        "head -c %zu | { cat >\"$f\"; cat >/dev/null; } 2>/dev/null; echo \"<%u:0:>\"\n", size,
        ++shell->questions);
    gint64 deadline_us = after_seconds(ANSWER_S);
    g_string_truncate(shell->heard, 0);
    if (!say_line(shell, line, error) || !link_write(shell->link, bytes, size, error))
        return false;
    for (bool quiet; listen_briefly(shell, &quiet, error);) {
        g_autofree char *answer = find_answer(shell);
        if (answer)
            return true;
        if (g_get_monotonic_time() > deadline_us)
            return error_set(error, "%s has stopped answering", link_name(shell->link));
    }
    return false;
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
    g_autoptr(GByteArray) packed = !by_head && strchr(tools, 'z') ? gzip(bytes, size) : NULL;
    if (by_head ? !upload_by_head(shell, bytes, size, error)
                : !upload_by_lines(shell, packed ? packed->data : bytes,
                                   packed ? packed->len : size, strchr(tools, 'b'), error))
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
