#include "cli/status.h"

#include "cli/command.h"
#include "text/escape.h"

#include <glib.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#define ERASE_LINE "\r\033[K"

/* The resolver's thread has things to say too. */
static GMutex mutex;
static bool showing;

void say(const char *text)
{
    g_autofree char *line = escape_line(text);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&mutex);
    fprintf(stderr, "%sstint: %s\n", showing ? ERASE_LINE : "", line);
    showing = false;
}

void status_show(const char *format, ...)
{
    /* A job in the background would write over its shell's prompt. */
    if (tcgetpgrp(STDERR_FILENO) != getpgrp())
        return;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *line = escape_line(text);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&mutex);
    /* The cursor goes back, so that a recorded command's output starts at the margin. */
    fprintf(stderr, ERASE_LINE "%s\r", line);
    showing = true;
}

void status_clear(void)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&mutex);
    if (showing)
        fputs(ERASE_LINE, stderr);
    showing = false;
}

bool status_is_due(void)
{
    static gint64 due_us;
    gint64 now_us = g_get_monotonic_time();
    if (!due_us)
        due_us = now_us + G_TIME_SPAN_SECOND / 2;
    if (now_us < due_us)
        return false;
    due_us = now_us + G_TIME_SPAN_SECOND / 5;
    return true;
}

void status_show_progress(const char *purpose, double share)
{
    if (status_is_due())
        status_show("%s: %.0f%%", purpose, floor(MIN(share, 1) * 100));
}
