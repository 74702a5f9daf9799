#include "cli/top_screen.h"

#include "base/clock.h"
#include "base/duration.h"
#include "cli/command.h"
#include "cli/status.h"
#include "text/escape.h"
#include "text/table.h"

#define NCURSES_WIDECHAR 1
#include <curses.h>
#include <locale.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <term.h>
#include <unistd.h>

/* term.h makes these names macros. */
#undef columns
#undef lines

enum {
    KEY_WAIT_MS = 100,
    HEADING_LINES = 2,
    WIDE_COLUMNS = 115, /* a narrower terminal gets fewer columns */
    NAME_CHARACTERS = 15,
    ROWS_LEFT_BEHIND = 15,
};

static const struct order {
    char key;
    const char *field, *name;
} orders[] = {
    {'c', "run_ns", "CPU"},
    {'s', "switches", "switches"},
    {'w', "wait_ns", "wait"},
    {'m', "worst_ns", "max wait"},
};

struct top_screen {
    GThread *thread;
    const struct order *order;
    json_t *shown;
    int first_row;
    bool paused;

    GMutex mutex; /* guards the rest */
    GCond changed;
    json_t *next;
    GPtrArray *notices;
    bool drawing, quitting, closing;
};

static void print_heading(FILE *out, const json_t *frame)
{
    json_int_t cpus = json_number_at(frame, "cpus");
    double seconds = (double)json_number_at(frame, "interval_ns") / NS_PER_S;
    double to_percent = 100 / (seconds * NS_PER_S * (double)cpus);
    const char *system = json_string_value(json_object_get(frame, "system"));
    g_autoptr(GString) line = g_string_new(NULL);
    g_string_printf(line, "%s%s%lld CPU%s, from %s, at %s", system, *system ? ", " : "", cpus,
                    cpus == 1 ? "" : "s", json_string_value(json_object_get(frame, "source")),
                    duration_label((uint64_t)json_number_at(frame, "elapsed_ns")).text);
    g_autofree char *safe = escape_line(line->str);
    fprintf(out, "%s\n%.1f%% busy", safe, (double)json_number_at(frame, "busy_ns") * to_percent);
    if (json_number_at(frame, "unknown_ns"))
        fprintf(out, ", %.1f%% unknown", (double)json_number_at(frame, "unknown_ns") * to_percent);
    if (json_is_true(json_object_get(frame, "has_switches")))
        fprintf(out, ", %s%.0f switches a second",
                json_is_true(json_object_get(frame, "exact")) ? "" : "at least ",
                (double)json_number_at(frame, "switches") / seconds);
    else
        fputs(", going by samples", out);
    if (json_number_at(frame, "lost"))
        fprintf(out, ", %lld events lost so far", json_number_at(frame, "lost"));
    fputc('\n', out);
}

static void print_frame(FILE *out, const json_t *frame, bool wide, size_t limit)
{
    const struct column columns[] = {
        {"name", "THREAD", COLUMN_TEXT},
        {"process", wide ? "PROCESS" : NULL, COLUMN_TEXT},
        {"tid", "TID", COLUMN_NUMBER},
        {"priority", "PRIO", COLUMN_TEXT},
        {"cpu_percent", "%CPU", COLUMN_PERCENT},
        {"switches", wide ? "SWITCHES" : "SW", COLUMN_NUMBER},
        {"wait_ns", "WAIT", COLUMN_DURATION},
        {"worst_ns", wide ? "MAX WAIT" : "MAX", COLUMN_DURATION},
        {"function_percent", wide ? "SHARE" : NULL, COLUMN_PERCENT},
        {"function", wide ? "HOTTEST FUNCTION" : "FUNCTION", COLUMN_TEXT},
        {0},
    };
    print_heading(out, frame);
    table_print_text(out, columns,
                     json_sort_descending(json_object_get(frame, "threads"), "traced"), limit, 0);
}

void top_print(FILE *out, const json_t *frame)
{
    print_frame(out, frame, true, 0);
}

/* Fills a row of the screen with as much of a line as fits. */
static void draw_line(int row, const char *line, attr_t look)
{
    attrset(look);
    mvhline(row, 0, ' ' | look, COLS);
    for (int used = 0; *line; line = g_utf8_next_char(line)) {
        wchar_t wide[] = {(wchar_t)g_utf8_get_char(line), 0};
        if (wcwidth(*wide) < 0) /* the locale lacks it */
            *wide = *wide == L'µ' ? 'u' : '?';
        used += wcwidth(*wide);
        if (used > COLS)
            break;
        addwstr(wide);
    }
}

static void draw(struct top_screen *screen, const char *notice)
{
    json_t *rows = json_object_get(screen->shown, "threads");
    g_autofree char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    json_sort_descending(json_sort_descending(rows, "run_ns"), screen->order->field);
    print_frame(out, screen->shown, COLS >= WIDE_COLUMNS, 0);
    fclose(out);

    int room = LINES - HEADING_LINES - 2 - (notice != NULL);
    screen->first_row = CLAMP(screen->first_row, 0, MAX((int)json_array_size(rows) - room, 0));
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    erase();
    for (int i = 0, row = 0; lines[i] && row < LINES - 1; i++)
        if (i <= HEADING_LINES || i > HEADING_LINES + screen->first_row)
            draw_line(row++, lines[i], i == HEADING_LINES ? A_REVERSE : i ? A_NORMAL : A_BOLD);
    if (notice)
        draw_line(LINES - 2, notice, A_BOLD);
    g_autofree char *keys =
        g_strdup_printf("%sq quit  space pause  arrows scroll  c s w m sort (by %s)",
                        screen->paused ? "PAUSED  " : "", screen->order->name);
    draw_line(LINES - 1, keys, A_DIM);
    refresh();
}

/* False for the key that quits. */
static bool take_key(struct top_screen *screen, int key)
{
    int page = MAX(LINES - HEADING_LINES - 3, 1);
    for (size_t i = 0; i < COUNT_OF(orders); i++) {
        if (key == orders[i].key) {
            screen->order = &orders[i];
            screen->first_row = 0;
        }
    }
    screen->paused ^= key == ' ';
    screen->first_row += (key == KEY_DOWN) - (key == KEY_UP);
    screen->first_row += page * ((key == KEY_NPAGE) - (key == KEY_PPAGE));
    return key != 'q';
}

/* Signals go to the recorder's thread, so the size is looked at instead. */
static bool follow_size(void)
{
    struct winsize size;
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || !size.ws_row || !size.ws_col ||
        !is_term_resized(size.ws_row, size.ws_col))
        return false;
    resizeterm(size.ws_row, size.ws_col);
    return true;
}

static bool await_first_frame(struct top_screen *screen)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&screen->mutex);
    while (!screen->next && !screen->closing)
        g_cond_wait(&screen->changed, &screen->mutex);
    return screen->drawing = !screen->closing;
}

/* Handles a key and any news. False once the screen is to close. */
static bool step(struct top_screen *screen, int key)
{
    bool changed = follow_size() || key != ERR;
    g_mutex_lock(&screen->mutex);
    screen->quitting |= !take_key(screen, key);
    if (screen->next && (!screen->paused || !screen->shown)) {
        json_decref(screen->shown);
        screen->shown = g_steal_pointer(&screen->next);
        changed = true;
    }
    guint notices = screen->notices->len;
    g_autofree char *notice = notices ? escape_line(screen->notices->pdata[notices - 1]) : NULL;
    bool closing = screen->closing;
    g_mutex_unlock(&screen->mutex);
    if (changed)
        draw(screen, notice);
    return !closing;
}

static gpointer run_screen(gpointer self)
{
    struct top_screen *screen = self;
    if (!await_first_frame(screen))
        return NULL;
    status_clear();
    SCREEN *terminal = newterm(NULL, stdout, stdin);
    g_assert(terminal);
    /* Raw, so that Ctrl-C is a key like q, and Ctrl-Z cannot stop a recording half way. */
    raw();
    noecho();
    curs_set(0);
    keypad(stdscr, true);
    timeout(KEY_WAIT_MS);
    for (int key = ERR; step(screen, key == CTRL('c') ? 'q' : key);)
        key = getch();
    endwin();
    delscreen(terminal);
    return NULL;
}

static bool can_draw(void)
{
    int failure;
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO) ||
        setupterm(NULL, STDOUT_FILENO, &failure) != OK)
        return false;
    bool addressable = cursor_address != NULL;
    del_curterm(cur_term);
    return addressable;
}

struct top_screen *top_screen_new(void)
{
    sigset_t all;
    sigset_t before;
    if (!can_draw())
        return NULL;
    setlocale(LC_CTYPE, "");
    struct top_screen *screen = g_new0(struct top_screen, 1);
    screen->order = orders;
    screen->notices = g_ptr_array_new_with_free_func(g_free);
    g_mutex_init(&screen->mutex);
    g_cond_init(&screen->changed);
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    screen->thread = g_thread_try_new("stint-screen", run_screen, screen, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (screen->thread)
        return screen;
    g_ptr_array_unref(screen->notices);
    g_free(screen);
    return NULL;
}

/* So that one long name does not push the last columns off the screen. */
static void shorten(json_t *row, const char *key)
{
    const char *name = json_string_value(json_object_get(row, key));
    if (g_utf8_strlen(name, -1) <= NAME_CHARACTERS)
        return;
    g_autofree char *start = g_utf8_substring(name, 0, NAME_CHARACTERS - 1);
    json_object_set_new(row, key, json_sprintf("%s+", start));
}

void top_screen_show(struct top_screen *screen, json_t *frame)
{
    const json_t *rows = json_object_get(frame, "threads");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        shorten(json_array_get(rows, i), "name");
        shorten(json_array_get(rows, i), "process");
    }
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&screen->mutex);
    json_decref(screen->next);
    screen->next = frame;
    g_cond_signal(&screen->changed);
}

void top_screen_notice(struct top_screen *screen, const char *text)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&screen->mutex);
    g_ptr_array_add(screen->notices, g_strdup(text));
}

bool top_screen_wants_to_quit(struct top_screen *screen)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&screen->mutex);
    return screen->quitting;
}

void top_screen_close(struct top_screen *screen)
{
    g_mutex_lock(&screen->mutex);
    screen->closing = true;
    g_cond_signal(&screen->changed);
    g_mutex_unlock(&screen->mutex);
    g_thread_join(screen->thread);

    status_clear();
    const json_t *last = screen->shown ? screen->shown : screen->next;
    if (last)
        print_frame(stdout, last, !screen->drawing || COLS >= WIDE_COLUMNS, ROWS_LEFT_BEHIND);
    fflush(stdout);
    for (guint i = 0; i < screen->notices->len; i++)
        say(screen->notices->pdata[i]);
    json_decref(screen->shown);
    json_decref(screen->next);
    g_ptr_array_unref(screen->notices);
    g_mutex_clear(&screen->mutex);
    g_cond_clear(&screen->changed);
    g_free(screen);
}
