/* Shows the frames of view/live.h: on the whole terminal, or as plain text.
 *
 * The screen has a thread of its own, so that neither a slow terminal nor a slow look-up of names
 * holds up the recorder. It takes the terminal only at the first frame, after ssh has asked for any
 * password. Its functions may be called from any thread. */
#ifndef STINT_CLI_TOP_SCREEN_H
#define STINT_CLI_TOP_SCREEN_H

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

/* Prints two lines of heading and the table. */
void top_print(FILE *out, const json_t *frame);

struct top_screen;

/* NULL unless standard input and output are a terminal that can be drawn on. */
struct top_screen *top_screen_new(void);
/* Takes over the frame. */
void top_screen_show(struct top_screen *screen, json_t *frame);
/* Shows a line at the bottom, and again on standard error once the screen is closed. */
void top_screen_notice(struct top_screen *screen, const char *text);
bool top_screen_wants_to_quit(struct top_screen *screen);
/* Gives the terminal back, and leaves the last frame on it. */
void top_screen_close(struct top_screen *screen);

#endif
