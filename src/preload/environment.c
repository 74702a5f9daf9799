/* After the recorder's four numbers, AREA_VARIABLE can have two more: the calls that a seccomp
 * filter forbids, since that outlives an exec; and which variables the library has added to. */
#include "preload/environment.h"

#include <string.h>

#define AREA_TEXT_SIZE (sizeof AREA_VARIABLE + 6 * sizeof "4294967295")

enum variable {
    VARIABLE_AREA,
    VARIABLE_PRELOAD,
    VARIABLE_SANITIZER,
    VARIABLE_COUNT, /* of those that the library changes */
    VARIABLE_PATH = VARIABLE_COUNT,
};

static const char *const names[] = {AREA_VARIABLE "=", "LD_PRELOAD=", "ASAN_OPTIONS=", "PATH="};

extern char **environ;

struct area_address area_address;

static uint32_t added; /* a bit for each enum variable */

char *text_put(char *at, const char *text)
{
    while (*text)
        *at++ = *text++;
    return at;
}

char *text_put_number(char *at, uint32_t number)
{
    if (number >= 10)
        at = text_put_number(at, number / 10);
    *at = (char)('0' + number % 10);
    return at + 1;
}

uint32_t text_take_number(const char **at, const char *separator)
{
    uint32_t number = 0;
    for (; **at >= '0' && **at <= '9'; ++*at)
        number = number * 10 + (uint32_t)(**at - '0');
    if (strncmp(*at, separator, strlen(separator)) == 0)
        *at += strlen(separator);
    return number;
}

static uint32_t take_number(const char **at)
{
    return text_take_number(at, ":");
}

static struct area_address take_address(const char **at)
{
    struct area_address address;
    address.fd = take_number(at);
    address.recorder_pid = take_number(at);
    address.cookie = take_number(at);
    address.filter_mark = take_number(at);
    return address;
}

/* Not getenv(), which a shell replaces with its own. */
static char **find_entry(char *const *environment, enum variable variable)
{
    for (char *const *each = environment; each && *each; each++)
        if (strncmp(*each, names[variable], strlen(names[variable])) == 0)
            return (char **)each;
    return NULL;
}

/* NULL if it is not set. */
static const char *value_of(char *const *environment, enum variable variable)
{
    char **entry = find_entry(environment, variable);
    return entry ? *entry + strlen(names[variable]) : NULL;
}

/* The item of a list that ends in `ending`, and its length; or NULL. */
static const char *find_item(const char *list, const char *ending, size_t *length)
{
    const size_t ending_length = strlen(ending);
    for (; list && *list; list += *length + (list[*length] != '\0')) {
        for (*length = 0; !strchr(": ", list[*length]);)
            ++*length;
        if (*length >= ending_length &&
            memcmp(list + *length - ending_length, ending, ending_length) == 0)
            return list;
    }
    return NULL;
}

/* How the library's item in that variable ends. */
static const char *own_item(enum variable variable)
{
    const char *item =
        variable == VARIABLE_PRELOAD ? objects_ours()->name : PRELOAD_SANITIZER_OPTION;
    while (strchr(item, '/'))
        item = strchr(item, '/') + 1;
    return item;
}

bool environment_read(void)
{
    const char *at = value_of(environ, VARIABLE_AREA);
    if (!at)
        return false;
    area_address = take_address(&at);
    system_forbidden |= take_number(&at);
    added = take_number(&at);
    return area_address.cookie && !*at;
}

static char *put_area(char *at, uint32_t added_for_next)
{
    const uint32_t numbers[] = {area_address.fd,          area_address.recorder_pid,
                                area_address.cookie,      SHARED(area_address.filter_mark),
                                SHARED(system_forbidden), added_for_next};
    unsigned count = added_for_next ? 6 : numbers[4] ? 5 : 4;
    at = text_put(at, names[VARIABLE_AREA]);
    for (unsigned i = 0; i < count; i++) {
        at = text_put_number(at, numbers[i]);
        *at++ = i + 1 < count ? ':' : '\0';
    }
    return at;
}

void environment_note_forbidden(void)
{
    static char text[AREA_TEXT_SIZE];
    char **entry = find_entry(environ, VARIABLE_AREA);
    if (entry && area_address.cookie && !environment_is_anothers(environ)) {
        put_area(text, 0);
        *entry = text;
    }
}

/* Copies an entry without one of its items, perhaps onto itself. NULL if it had no other. */
static char *put_without(char *at, const char *entry, const char *item, size_t length)
{
    const char *rest = item + length;
    bool is_first = item[-1] == '=';
    if (is_first && !*rest)
        return NULL;
    size_t before = (size_t)(item - entry) - !is_first;
    for (size_t i = 0; i < before; i++)
        *at++ = entry[i];
    for (rest += is_first; (*at++ = *rest++);)
        ;
    return at;
}

void environment_restore(void)
{
    for (enum variable variable = 0; added && variable < VARIABLE_COUNT; variable++) {
        char **entry = added >> variable & 1 ? find_entry(environ, variable) : NULL;
        size_t length;
        const char *item = entry && variable != VARIABLE_AREA
                               ? find_item(value_of(entry, variable), own_item(variable), &length)
                               : NULL;
        if (entry &&
            (variable == VARIABLE_AREA || (item && !put_without(*entry, *entry, item, length))))
            for (; *entry; entry++)
                entry[0] = entry[1];
    }
    if (added)
        environment_note_forbidden(); /* which leaves out what was added */
}

bool environment_is_anothers(char *const *environment)
{
    const char *at = value_of(environment, VARIABLE_AREA);
    return at && take_address(&at).cookie != area_address.cookie;
}

bool environment_opts_out(char *const *environment)
{
    return find_entry(environment, VARIABLE_AREA) && !find_entry(environment, VARIABLE_PRELOAD);
}

const char *environment_search_path(void)
{
    const char *folders = value_of(environ, VARIABLE_PATH);
    return folders ? folders : "/bin:/usr/bin";
}

static size_t count_of(char *const *environment)
{
    size_t count = 0;
    while (environment && environment[count])
        count++;
    return count;
}

size_t environment_room(char *const *environment)
{
    size_t size = (count_of(environment) + VARIABLE_COUNT + 1) * sizeof(char *) + AREA_TEXT_SIZE +
                  strlen(objects_ours()->name) + sizeof PRELOAD_SANITIZER_OPTION;
    for (enum variable variable = VARIABLE_PRELOAD; variable < VARIABLE_COUNT; variable++) {
        char **entry = find_entry(environment, variable);
        size += strlen(entry ? *entry : names[variable]) + 2;
    }
    return size;
}

/* A changed environment. Its texts follow its array. */
struct copy {
    char **entries;
    size_t count;
    char *text;
};

/* Makes the text from `copy->text` to `end` the variable's entry. */
static void set_entry(struct copy *copy, enum variable variable, char *end)
{
    char **entry = find_entry(copy->entries, variable);
    *(entry ? entry : &copy->entries[copy->count++]) = copy->text;
    copy->entries[copy->count] = NULL;
    copy->text = end;
}

/* Returns the variable's bit if it lacked the item. */
static uint32_t add_item(struct copy *copy, enum variable variable, const char *item)
{
    const char *list = value_of(copy->entries, variable);
    size_t length;
    if (find_item(list, own_item(variable), &length))
        return 0;
    char *end = text_put(text_put(copy->text, names[variable]), item);
    if (list)
        end = text_put(text_put(end, ":"), list);
    *end = '\0';
    set_entry(copy, variable, end + 1);
    return 1U << variable;
}

static void drop_library(struct copy *copy)
{
    char **entry = find_entry(copy->entries, VARIABLE_PRELOAD);
    size_t length;
    const char *item =
        find_item(value_of(entry, VARIABLE_PRELOAD), own_item(VARIABLE_PRELOAD), &length);
    char *end = item ? put_without(copy->text, *entry, item, length) : NULL;
    if (end)
        set_entry(copy, VARIABLE_PRELOAD, end);
    else if (item)
        for (copy->count--; *entry; entry++)
            entry[0] = entry[1];
}

char *const *environment_change(char *const *environment, enum environment_change change,
                                void *room)
{
    struct copy copy = {room, count_of(environment), NULL};
    uint32_t added_now = 0;
    copy.text = (char *)(copy.entries + copy.count + VARIABLE_COUNT + 1);
    for (size_t i = 0; i < copy.count; i++)
        copy.entries[i] = environment[i];
    copy.entries[copy.count] = NULL;
    bool has_area = find_entry(environment, VARIABLE_AREA);
    if (change == ENVIRONMENT_DROP_LIBRARY)
        drop_library(&copy);
    if (change == ENVIRONMENT_ADD_LIBRARY)
        added_now = add_item(&copy, VARIABLE_PRELOAD, objects_ours()->name) |
                    add_item(&copy, VARIABLE_SANITIZER, PRELOAD_SANITIZER_OPTION) |
                    (has_area ? 0 : 1U << VARIABLE_AREA);
    if (has_area || added_now)
        set_entry(&copy, VARIABLE_AREA, put_area(copy.text, added_now));
    return copy.entries;
}
