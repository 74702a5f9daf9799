#include "base/duration.h"

#include "base/clock.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

static const struct {
    const char *name;
    uint64_t ns;
} units[] = {
    {"ns", 1},
    {"us", NS_PER_US},
    {"\xc2\xb5s", NS_PER_US}, /* the micro sign */
    {"\xce\xbcs", NS_PER_US}, /* the Greek letter */
    {"usec", NS_PER_US},
    {"ms", NS_PER_MS},
    {"msec", NS_PER_MS},
    {"", NS_PER_S},
    {"s", NS_PER_S},
    {"sec", NS_PER_S},
    {"m", 60 * NS_PER_S},
    {"min", 60 * NS_PER_S},
    {"h", 3600 * NS_PER_S},
    {"d", 86400 * NS_PER_S},
};

static uint64_t unit_ns(const char *text)
{
    text += strspn(text, " ");
    size_t length = strlen(text);
    while (length && text[length - 1] == ' ')
        length--;
    for (size_t i = 0; i < COUNT_OF(units); i++)
        if (strlen(units[i].name) == length && strncasecmp(text, units[i].name, length) == 0)
            return units[i].ns;
    return 0;
}

bool duration_parse(const char *text, uint64_t *duration_ns, struct error *error)
{
    static const char digits[] = "0123456789";
    const char *whole = text + strspn(text, " ");
    size_t whole_digits = strspn(whole, digits);
    const char *fraction = whole + whole_digits + (whole[whole_digits] == '.');
    size_t fraction_digits = strspn(fraction, digits);
    uint64_t unit = unit_ns(fraction + fraction_digits);
    if (!unit || whole_digits + fraction_digits == 0)
        return error_set(error, "'%s' is not a duration; write it like 250us, 5ms, 0.5s or 2min",
                         text);

    uint64_t count = 0;
    for (size_t i = 0; i < whole_digits; i++) {
        count = count * 10 + (uint64_t)(whole[i] - '0');
        if (count >= INT64_MAX / 10 / unit)
            return error_set(error, "'%s' is too long a duration", text);
    }
    *duration_ns = count * unit;
    for (size_t i = 0; i < fraction_digits; i++) {
        unit /= 10;
        *duration_ns += unit * (uint64_t)(fraction[i] - '0');
    }
    return true;
}

static struct label scaled(uint64_t value, const char *const names[4])
{
    struct label label;
    unsigned step = 0;
    uint64_t unit = 1;
    for (; step < 3 && value >= unit * 1000 - unit / 2; step++)
        unit *= 1000;
    if (step == 0) {
        snprintf(label.text, sizeof label.text, "%" PRIu64 " %s", value, names[0]);
        return label;
    }
    unsigned hundredths = (unsigned)((value / (unit / 1000) + 5) / 10 % 100000);
    unsigned tenths = (unsigned)((value / (unit / 100) + 5) / 10 % 10000);
    uint64_t whole = (value / (unit / 10) + 5) / 10;
    if (whole <= 10 && hundredths < 1000)
        snprintf(label.text, sizeof label.text, "%u.%02u %s", hundredths / 100, hundredths % 100,
                 names[step]);
    else if (whole <= 100 && tenths < 1000)
        snprintf(label.text, sizeof label.text, "%u.%u %s", tenths / 10, tenths % 10, names[step]);
    else
        snprintf(label.text, sizeof label.text, "%" PRIu64 " %s", whole, names[step]);
    return label;
}

struct label duration_label(uint64_t duration_ns)
{
    static const char *const names[] = {"ns", "us", "ms", "s"};
    return scaled(duration_ns, names);
}

struct label size_label(uint64_t bytes)
{
    static const char *const names[] = {"B", "kB", "MB", "GB"};
    return scaled(bytes, names);
}
