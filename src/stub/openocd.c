#include "stub/openocd.h"

#include "base/clock.h"
#include "link/link.h"

#include <glib.h>
#include <string.h>

#define END_OF_MESSAGE '\x1a'
#define PATIENCE_NS (30 * NS_PER_S)

enum {
    WAIT_MS = 100,
    REPLY_MOST = 4 << 20,
};

struct openocd {
    struct link *link;
    GString *reply;
    bool is_lost;
};

static bool receive(struct openocd *self, struct error *error)
{
    uint64_t until_ns = clock_now_ns() + PATIENCE_NS;
    g_string_truncate(self->reply, 0);
    while (!self->reply->len || self->reply->str[self->reply->len - 1] != END_OF_MESSAGE) {
        char bytes[16 * 1024];
        ssize_t size = link_read(self->link, bytes, sizeof bytes, WAIT_MS, error);
        if (size < 0)
            return error_set(error, "OpenOCD ended; its own messages say why");
        if (clock_now_ns() > until_ns || self->reply->len > REPLY_MOST)
            return error_set(error, "OpenOCD does not answer");
        g_string_append_len(self->reply, bytes, size);
    }
    g_string_truncate(self->reply, self->reply->len - 1);
    return true;
}

/* Returns a command's result, which lasts until the next call, or NULL. A reply does not tell a
 * result from the message of an error, so Tcl's catch is made to. */
static PRINTF_LIKE(3) const
    char *ask(struct openocd *self, struct error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *command = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *request = g_strdup_printf(
        "format {%%d%%s} [catch {%s} stint_result] $stint_result%c", command, END_OF_MESSAGE);
    struct error unheard;
    /* If it has ended, reading says so. */
    link_write(self->link, request, strlen(request), &unheard);
    self->is_lost = !receive(self, error);
    if (self->is_lost)
        return NULL;
    if (self->reply->str[0] == '0')
        return self->reply->str + 1;
    g_autofree char *reason =
        g_strescape(g_strstrip(self->reply->str + (self->reply->len > 0)), "");
    error_format(error, "OpenOCD failed at `%s`: %s", command, reason);
    return NULL;
}

static char *command_for(const char *configuration, struct error *error)
{
    g_auto(GStrv) words = NULL;
    g_autoptr(GError) cause = NULL;
    g_autofree char *program = g_find_program_in_path("openocd");
    if (!g_shell_parse_argv(configuration, NULL, &words, &cause)) {
        error_format(error, "--openocd: %s", cause->message);
        return NULL;
    }
    if (!program) {
        error_format(error, "--openocd needs the program openocd, 0.12 or later, on PATH");
        return NULL;
    }
    /* Ours come first, since a configuration may run `init`, which fixes the ports. */
    GString *command = g_string_new("|exec openocd -d1 -c 'bindto 127.0.0.1' -c 'tcl_port pipe' "
                                    "-c 'gdb_port disabled' -c 'telnet_port disabled'");
    for (char **word = words; *word; word++) {
        g_autofree char *quoted = g_shell_quote(*word);
        g_string_append_printf(command, " %s%s", words[0][0] == '-' ? "" : "-f ", quoted);
    }
    return g_string_free(command, false);
}

static bool look_around(struct openocd *self, struct error *error)
{
    /* Else it would print every reply. */
    if (!ask(self, error, "log_output /dev/null"))
        return false;
    const char *reply = ask(self, error, "info commands read_memory");
    if (reply && !*reply)
        return error_set(error, "--openocd needs OpenOCD 0.12 or later");
    if (!reply || !(reply = ask(self, error, "[target current] was_examined")))
        return false;
    if (strcmp(reply, "1") != 0)
        return error_set(error, "OpenOCD cannot reach the target; its own messages say why");
    if (!(reply = ask(self, error, "poll; [target current] curstate")))
        return false;
    return strcmp(reply, "halted") != 0 ||
           error_set(error, "the target is halted; end the options of --openocd with "
                            "-c init -c resume, or -c init -c 'reset run'");
}

struct openocd *openocd_start(const char *configuration, struct error *error)
{
    g_autofree char *command = command_for(configuration, error);
    struct link *link = command ? link_open(command, error) : NULL;
    if (!link)
        return NULL;
    struct openocd *self = g_new(struct openocd, 1);
    *self = (struct openocd){link, g_string_new("")};
    if (look_around(self, error))
        return self;
    openocd_end(self);
    return NULL;
}

void openocd_end(struct openocd *self)
{
    if (!self)
        return;
    link_close(self->link);
    g_string_free(self->reply, true);
    g_free(self);
}

bool openocd_read(struct openocd *self, uint32_t address, uint32_t *words, size_t count,
                  struct error *error)
{
    const char *text = ask(self, error, "read_memory 0x%x 32 %zu", address, count);
    for (size_t i = 0; text && i < count; i++) {
        char *end;
        words[i] = (uint32_t)g_ascii_strtoull(text, &end, 16);
        if (end == text)
            return error_set(error, "OpenOCD read too little at 0x%x", address);
        text = end;
    }
    return text != NULL;
}

bool openocd_write(struct openocd *self, uint32_t address, uint32_t word, struct error *error)
{
    return ask(self, error, "write_memory 0x%x 32 0x%x", address, word) != NULL;
}

bool openocd_is_lost(const struct openocd *self)
{
    return self->is_lost;
}
