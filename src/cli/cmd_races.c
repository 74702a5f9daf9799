#include "cli/checking.h"
#include "cli/stacks_json.h"
#include "text/escape.h"

static unsigned limit = 10;
static bool with_stacks;

static void add_options(struct option_tables *options)
{
    static const struct option_spec table[] = {
        {"limit", 'n', OPTION_NUMBER, &limit, "RACES", "in text (default: 10); 0 is all"},
        {"stacks", 0, OPTION_FLAG, &with_stacks, NULL, "show every frame of each stack"},
        {0},
    };
    options_add(options, table);
    checking_options_add(options);
    reading_options_add(options);
}

static json_t *locks_json(const struct catalog *catalog, const struct race_access *access)
{
    json_t *locks = access->flags & ACCESS_LOCKS_UNKNOWN ? json_null() : json_array();
    for (guint i = 0; i < access->locks->len; i++) {
        const struct race_lock *lock = &g_array_index(access->locks, struct race_lock, i);
        json_array_append_new(
            locks, json_pack("{so ss so so}", "name",
                             *lock->variable ? json_text(lock->variable) : json_null(), "type",
                             lock_type_name(lock->type), "address", address_json(lock->address),
                             "site", site_json(catalog, lock->site)));
    }
    return locks;
}

static json_t *access_json(const struct catalog *catalog, const struct race_access *access)
{
    const struct frame *frame = catalog_leaf(catalog, site_of_stack(catalog, access->stack));
    g_autofree char *function = frame_function(catalog, frame);
    json_t *row =
        json_pack("{so ss sb so so so sb so so}", "thread", thread_json(access->thread), "access",
                  access_name(access->flags), "atomic", access->flags & ACCESS_ATOMIC, "site",
                  site_json(catalog, access->stack), "function", json_text(function), "file",
                  json_text(catalog_string(catalog, frame->file)), "site_is_exact",
                  !(access->flags & ACCESS_NEARBY), "stack", stack_json(catalog, access->stack),
                  "locks", locks_json(catalog, access));
    json_put_number_if(row, "line", frame->line, frame->line);
    return row;
}

static json_t *block_json(const struct catalog *catalog, const struct race *race)
{
    if (!race->block)
        return json_null();
    json_t *block = json_pack("{so so}", "address", address_json(race->block), "allocated_at",
                              stack_json(catalog, race->allocated_at));
    json_put_number(block, "size", race->block_size);
    return block;
}

static json_t *race_json(const struct catalog *catalog, const struct race *race)
{
    g_autofree char *variable = race_variable_text(catalog, race);
    json_t *row = json_pack(
        "{ss so so so s[oo]}", "kind", RACE_KIND_NAME, "variable", json_text(variable), "address",
        address_json(race->address), "block", block_json(catalog, race), "accesses",
        access_json(catalog, &race->accesses[0]), access_json(catalog, &race->accesses[1]));
    json_put_number_if(row, "offset", race_offset(race), race->block || *race->variable);
    json_put_number(row, "time_ns", race->time_ns);
    json_put_number(row, "count", race->count);
    return row;
}

/* A row for each access, of which two share a race's number. */
static void print_csv(const json_t *findings)
{
    static const struct column columns[] = {
        {"race", NULL, COLUMN_NUMBER},
        {"time_ns", NULL, COLUMN_NUMBER},
        {"variable"},
        {"tid", NULL, COLUMN_NUMBER},
        {"name"},
        {"access"},
        {"site"},
        {0},
    };
    json_auto_t *rows = json_array();
    for (size_t i = 0; i < 2 * json_array_size(findings); i++) {
        json_t *race = json_array_get(findings, i / 2);
        json_t *row = json_copy(json_array_get(json_object_get(race, "accesses"), i % 2));
        json_object_update(row, json_object_get(row, "thread"));
        json_object_update_missing(row, race);
        json_put_number(row, "race", i / 2 + 1);
        json_array_append_new(rows, row);
    }
    table_print_csv(stdout, columns, rows);
}

static void print_text(const struct reading *reading, const GPtrArray *findings, bool saw_all)
{
    reading_print_fate(reading);
    if (findings->len)
        printf("%u data race%s\n", findings->len, findings->len == 1 ? "" : "s");
    else
        printf(saw_all ? "No data races.\n" : "No data races in what was seen; not all was.\n");
    for (guint i = 0; i < findings->len && (!limit || i < limit); i++)
        finding_print(reading->trace,
                      race_finding_text(reading->trace->catalog, findings->pdata[i]), with_stacks);
    if (limit && findings->len > limit)
        printf("\nand %u more; -n 0 shows all\n", findings->len - limit);
}

static void drop_accepted(struct checking *checking, GPtrArray *findings)
{
    for (guint i = 0; i < findings->len;) {
        const struct race *race = findings->pdata[i];
        const uint32_t stacks[] = {race->accesses[0].stack, race->accesses[1].stack};
        g_autofree char *variable = g_strndup(race->variable, (size_t)race_variable_length(race));
        if (checking_accepts_race(checking, stacks, variable))
            g_ptr_array_remove_index(findings, i);
        else
            i++;
    }
}

static int run(char **operands)
{
    struct reading reading;
    struct checking checking;
    int status = reading_open(&reading, operands[0], EVENTS_RACES);
    if (status || (status = checking_open(&checking, &reading, EVENTS_RACES)))
        return status;
    struct races *races = races_new(&reading.pass);
    struct checked *checked = checked_new(&reading.pass);
    pass_run(&reading.pass);
    drop_accepted(&checking, races->findings);
    json_t *findings = json_array(), *notices = json_array();
    json_auto_t *result = json_pack("{so so}", "findings", findings, "notices", notices);
    for (guint i = 0; i < races->findings->len; i++)
        json_array_append_new(findings,
                              race_json(reading.trace->catalog, races->findings->pdata[i]));
    json_put_number(result, "lost", reading.pass.lost);
    checking_take_checked(&checking, checked, EVENTS_RACES, notices);
    checking_put_json(&checking, result);
    if (reading.format == FORMAT_TEXT)
        print_text(&reading, races->findings, checking_saw_all(&checking));
    else if (reading.format == FORMAT_JSON)
        json_print(stdout, result);
    else
        print_csv(findings);
    reading_say_notices(notices);
    status = checking_close(&checking);
    checked_free(checked);
    races_free(races);
    return reading_close(&reading, status);
}

const struct command command_races = {
    .name = "races",
    .operands = "[FILE]",
    .summary = "List data races, with both accesses and the locks that were held.",
    .details =
        "The program must have been built with `stint cc`, and recorded with -e +races. A race "
        "is two accesses to the same byte, one of them a write, with nothing to order them. "
        "They need not have happened at the same moment.",
    .examples = "stint cc gcc -O2 -pthread -o app app.c\n"
                "stint record -e +races -- ./app\n"
                "stint races --check --suppress known.txt",
    .rank = 72,
    .most_operands = 1,
    .add_options = add_options,
    .run = run,
};
