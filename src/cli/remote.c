#include "cli/remote.h"

#include "base/duration.h"
#include "base/file.h"
#include "cli/command.h"
#include "cli/interrupt.h"
#include "cli/status.h"
#include "link/session.h"
#include "text/escape.h"

#include <fcntl.h>
#include <glib/gstdio.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>

enum {
    TICK_MS = 200,
    FETCH_MOST_MB = 1024,
    CONSOLE_FETCH_MOST_MB = 4, /* six minutes at 115200 baud */
    ALL_FETCHED_MOST_MB = 4096,
    FETCHED_FILES_MOST = 4096,
};

static const char *ssh_host, *via_command, *serial_device, *board_folder;
static bool keeps_agent;

const struct option_spec remote_options[] = {
    {"ssh", 0, OPTION_TEXT, (void *)&ssh_host, "HOST", "a Linux board, reached by ssh"},
    {"via", 0, OPTION_TEXT, (void *)&via_command, "COMMAND",
     "a board reached by a command such as 'adb shell' or 'docker exec -i NAME'"},
    {"serial", 0, OPTION_TEXT, (void *)&serial_device, "DEVICE[:BAUD]",
     "a board's logged-in console; also a socket or HOST:PORT"},
    {"board-dir", 0, OPTION_TEXT, (void *)&board_folder, "FOLDER",
     "where on the board to put the agent meanwhile (default: somewhere in RAM)"},
    {"keep-agent", 0, OPTION_FLAG, &keeps_agent, NULL,
     "leave the agent on the board, so that later commands need not send it"},
    {0},
};

static struct {
    struct session *session;
    struct installation installation;
    char *copies; /* the folder of fetched files */
    unsigned copy_count;
    uint64_t copied_bytes;
} board;

static volatile sig_atomic_t save_asked;
static atomic_int interrupts_spent; /* on ending a job */
static atomic_bool job_runs, job_failed;

bool remote_chosen(void)
{
    return ssh_host || via_command || serial_device;
}

static void on_save_signal(int number)
{
    (void)number;
    save_asked = 1;
}

static struct link *open_link(struct error *error)
{
    if (!!ssh_host + !!via_command + !!serial_device > 1) {
        error_format(error, "give only one of --ssh, --via and --serial");
        return NULL;
    }
    if (serial_device && *serial_device == '|') {
        error_format(error, "--serial takes a device; give a command to --via");
        return NULL;
    }
    if (serial_device)
        return link_open(serial_device, error);
    /* Whatever ssh's configuration says, a board gets neither the user's keys nor the display. */
    if (ssh_host)
        return link_spawn((const char *[]){"ssh", "-T", "-a", "-x", "--", ssh_host, "sh", NULL},
                          error);
    bool names_shell = g_regex_match_simple("(^|[ /])(a|ba|da|k|mk)?sh *$", via_command, 0, 0);
    g_autofree char *command = g_strconcat(via_command, names_shell ? "" : " sh", NULL);
    return link_spawn((const char *[]){"sh", "-c", command, NULL}, error);
}

static bool show_upload(double share)
{
    if (share > 0)
        status_show("copying the agent to the board: %.0f%%", 100 * share);
    return !interrupt_count();
}

static char *copy_path(unsigned number)
{
    return g_strdup_printf("%s/%u", board.copies, number);
}

static void disconnect(void)
{
    session_close(board.session);
    installation_free(&board.installation);
    while (board.copy_count) {
        g_autofree char *path = copy_path(--board.copy_count);
        g_unlink(path);
    }
    if (board.copies)
        g_rmdir(board.copies);
}

static bool connect_board(struct error *error)
{
    g_autofree char *agents = agents_folder();
    const struct install_request request = {agents, board_folder, keeps_agent,
                                            serial_device != NULL, show_upload};
    interrupt_catch();
    signal(SIGUSR1, on_save_signal);
    struct link *link = open_link(error);
    if (link && install_agent(link, &request, &board.installation, error))
        board.session = session_open(link, &board.installation, error);
    else
        link_close(link);
    status_clear();
    if (board.installation.kept_in)
        sayf("the agent stays in the board's %s", board.installation.kept_in);
    if (!board.session)
        return error_prefix(error, "cannot use the board");
    atexit(disconnect);
    return true;
}

/* Without its library, the agent says what is not recorded. */
static void send_preload(const char *library)
{
    struct installation *installation = &board.installation;
    const bool is_plain = g_str_equal(library, installation->files.files[RELAY_LIBRARY].name);
    for (int i = RELAY_LIBRARY; i < RELAY_FILE_COUNT; i++) {
        const char *folder = installation->files.folders[i];
        if (!folder || installation->is_useless[i] || (is_plain && installation->has_libraries))
            continue;
        g_autofree char *path = g_build_filename(folder, library, NULL);
        g_autofree char *name = g_strdup_printf("%.*s%s.so", (int)strcspn(library, "."), library,
                                                i == RELAY_NARROW_LIBRARY ? "-32" : "");
        g_autofree char *bytes = NULL;
        size_t size;
        if (g_file_get_contents(path, &bytes, &size, NULL))
            session_put(board.session, name, bytes, size);
    }
}

/* Writes and drops the text, but for the start of a character whose rest may be still to come. */
static void show_as_text(int fd, GString *text, bool is_last)
{
    const char *at = text->str;
    const char *end = at + text->len;
    const char *last = g_utf8_find_prev_char(at, end);
    if (!is_last && last && *last && g_utf8_get_char_validated(last, end - last) == (gunichar)-2)
        end = last;
    g_autoptr(GString) safe = g_string_new(NULL);
    while (at < end) {
        g_autofree char *plain = g_strndup(at, MIN(strcspn(at, "\n\r\t"), (size_t)(end - at)));
        g_autofree char *escaped = escape_line(plain);
        g_string_append(safe, escaped);
        at += strlen(plain);
        if (at == end)
            break;
        g_string_append_len(safe, *at ? at : "\\x00", *at ? 1 : -1);
        at++;
    }
    g_string_erase(text, 0, end - text->str);
    if (safe->len)
        status_clear();
    file_write_all(fd, safe->str, safe->len);
}

/* A board is not trusted with the user's terminal. */
static void show_output(const struct remote_job *job, int fd, GString *unshown,
                        const struct job_message *message)
{
    if (job->runs_command && !isatty(fd))
        file_write_all(fd, message->data, message->size);
    else
        show_as_text(
            fd, g_string_append_len(unshown, (const char *)message->data, (gssize)message->size),
            false);
}

/* The first Ctrl-C ends the job, whose trace then still has to arrive; the second gives that up. */
static bool steer(struct remote_job *job, bool *stopping, struct error *error)
{
    bool goes_on = !job->tick || job->tick(job->context);
    if (save_asked) {
        save_asked = 0;
        session_signal(board.session, MESSAGE_SAVE);
    }
    if (*stopping)
        return interrupt_count() <= interrupts_spent ||
               error_set(error, "interrupted before the end of the trace had arrived");
    int interrupts = interrupt_count();
    *stopping = !goes_on || interrupts > interrupts_spent;
    interrupts_spent = interrupts;
    if (*stopping)
        session_signal(board.session,
                       !goes_on || interrupt_is_ctrl_c() ? MESSAGE_INTERRUPT : MESSAGE_STOP);
    return true;
}

static bool follow(struct remote_job *job, GString *output, GString *errors, struct error *error)
{
    bool stopping = false;
    for (gint64 tick_us = 0;;) {
        g_autofree struct job_message *message = NULL;
        if (!session_next(board.session, TICK_MS / 2, &message, error))
            return error_prefix(error, "the link to the board broke");
        int type = message ? message->type : MESSAGE_STATUS;
        if (type == MESSAGE_EXIT) {
            job->status = message->size ? message->data[0] : EXIT_FAILURE;
            return true;
        }
        if (type == MESSAGE_OUTPUT)
            show_output(job, STDOUT_FILENO, output, message);
        if (type == MESSAGE_ERRORS)
            show_output(job, STDERR_FILENO, errors, message);
        if (type == MESSAGE_TRACE && job->take_trace &&
            !job->take_trace(job->context, message->data, message->size, error))
            return false;
        if (g_get_monotonic_time() >= tick_us) {
            tick_us = g_get_monotonic_time() + TICK_MS * G_TIME_SPAN_MILLISECOND;
            if (!steer(job, &stopping, error))
                return false;
        }
    }
}

bool remote_run(struct remote_job *job, struct error *error)
{
    if (!board.session && !connect_board(error))
        return false;
    if (job->library)
        send_preload(job->library);
    session_run(board.session, job->arguments);
    job_runs = true;
    g_autoptr(GString) output = g_string_new(NULL);
    g_autoptr(GString) errors = g_string_new(NULL);
    bool followed = follow(job, output, errors, error);
    show_as_text(STDOUT_FILENO, output, true);
    show_as_text(STDERR_FILENO, errors, true);
    job_runs = false;
    job_failed = !followed;
    return followed;
}

static bool watch_fetch(const char *path, uint64_t size)
{
    static bool announced;
    if (board.installation.console && size && !announced)
        sayf("fetching %s (%s) for its names; --sysroot is quicker", path, size_label(size).text);
    announced = size != 0; /* a new file's size is not known at first */
    return !job_failed && (job_runs || interrupt_count() <= interrupts_spent);
}

char *remote_fetch(void *unused, const char *path)
{
    static GMutex mutex;
    (void)unused;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&mutex);
    if (board.session && !board.copies)
        board.copies = g_dir_make_tmp("stint-board-XXXXXX", NULL);
    if (!board.copies || board.copy_count == FETCHED_FILES_MOST)
        return NULL;
    g_autofree char *copy = copy_path(board.copy_count++);
    uint64_t most_mb = board.installation.console ? CONSOLE_FETCH_MOST_MB : FETCH_MOST_MB;
    struct file_request request = {
        .path = path,
        .fd = open(copy, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600),
        .most_bytes =
            MIN(most_mb << 20, ((uint64_t)ALL_FETCHED_MOST_MB << 20) - board.copied_bytes),
        .tick = watch_fetch,
    };
    if (request.fd < 0)
        return NULL;
    bool fetched = session_get(board.session, &request);
    close(request.fd);
    if (request.size > request.most_bytes)
        sayf("not fetching %s (%s) over this link; give a copy with --sysroot", path,
             size_label(request.size).text);
    if (!fetched) {
        g_unlink(copy);
        return NULL;
    }
    board.copied_bytes += request.size;
    return g_steal_pointer(&copy);
}
