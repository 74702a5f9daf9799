#include "linux/interrupts.h"

#include "base/file.h"
#include "format/kinds.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* After the counts come the controller, the trigger and, two spaces later, the handlers. */
static void find_handlers(const char *from, const char *end, struct interrupt_line *line)
{
    while (end > from && end[-1] == ' ')
        end--;
    const char *name = end;
    while (name > from && !(name[-1] == ' ' && name[-2] == ' '))
        name--;
    line->name = name + strspn(name, " ");
    line->name_size = end > line->name ? (size_t)(end - line->name) : 0;
}

void interrupts_parse(const char *text, bool soft,
                      void (*take)(void *context, const struct interrupt_line *line), void *context)
{
    unsigned unnumbered = 0;
    for (const char *at = strchr(text, '\n'); at && *++at; at = strchr(at, '\n')) {
        const char *label = at + strspn(at, " ");
        const char *colon = label + strcspn(label, ":\n");
        struct interrupt_line line = {0, 0, label, (size_t)(colon - label)};
        if (*colon != ':')
            continue;
        char *next = (char *)colon + 1;
        for (;;) {
            const char *digits = next + strspn(next, " ");
            size_t length = strspn(digits, "0123456789");
            if (!length || !isspace((unsigned char)digits[length]))
                break;
            line.count += strtoull(digits, &next, 10);
        }
        if (isdigit((unsigned char)*label))
            line.irq = (uint32_t)(strtoul(label, NULL, 10) % IRQ_SOFT);
        else
            line.irq = (soft ? IRQ_SOFT : IRQ_VECTOR) + unnumbered++;
        if (*next == ' ')
            find_handlers(next + 1, next + strcspn(next, "\n"), &line);
        take(context, &line);
    }
}

void interrupts_read(struct buffer *text,
                     void (*take)(void *context, const struct interrupt_line *line), void *context)
{
    if (file_read_all("/proc/interrupts", text))
        interrupts_parse((char *)text->bytes, false, take, context);
    if (file_read_all("/proc/softirqs", text))
        interrupts_parse((char *)text->bytes, true, take, context);
}
