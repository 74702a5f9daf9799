/* The names of the classes of events, as `-e` and a trace's "events" fact spell them. */
#ifndef STINT_FORMAT_CLASSES_H
#define STINT_FORMAT_CLASSES_H

#include <stddef.h>

struct class_list {
    char text[112];
};

/* "switches,wakeups" for a mask of enum event_class. */
struct class_list classes_text(unsigned classes);

/* The class called by the `length` bytes at `name`, or 0. */
unsigned class_named(const char *name, size_t length);

#endif
