#include "symbols/trace_lists.h"

#include "base/names.h"
#include "recorder/preload/plan.h"
#include "recorder/program.h"
#include "symbols/module_private.h"

#include <inttypes.h>
#include <string.h>

enum {
    /* Linux takes no argument of more than 128 KB. */
    ARGUMENT_BYTES = 64 * 1024,
    NEAR_NAMES_MOST = 5,
    /* Names are compared by so much of their start. */
    COMPARED_LETTERS = 96,
};

struct wanted {
    struct trace_pattern pattern;
    bool has_matched, matches_here, is_inlined;
};

struct listing {
    GArray *wanted; /* struct wanted */
    bool wants_own;
    GString *text;
};

static struct wanted *wanted_at(const struct listing *listing, guint index)
{
    return &g_array_index(listing->wanted, struct wanted, index);
}

/* Drops each part that begins with `open`, up to the bracket that closes it. */
static void drop_brackets(GString *name, const char *open, char close)
{
    for (const char *start; (start = strstr(name->str, open));) {
        const char *end = start + 1;
        for (int depth = 1; *end && depth; end++)
            depth += (*end == *open) - (*end == close);
        if (end[-1] != close)
            break;
        g_string_erase(name, start - name->str, end - start);
    }
}

/* The ways in which a user may write a function's name: first as reports show it, and last the
 * shortest. */
static GStrv spellings_of(const char *linked_name)
{
    g_autoptr(GStrvBuilder) spellings = g_strv_builder_new();
    g_autofree char *shown = symbol_source_name(linked_name);
    g_strv_builder_add(spellings, shown);
    if (g_str_equal(shown, linked_name))
        return g_strv_builder_end(spellings);
    g_strv_builder_add(spellings, linked_name);
    g_autoptr(GString) name = g_string_new(shown);
    g_string_replace(name, "(anonymous namespace)::", "", 0);
    drop_brackets(name, "[abi:", ']');
    g_strv_builder_add(spellings, name->str);
    const char *parameters = strrchr(name->str, ')');
    for (int depth = 0; parameters && parameters > name->str; parameters--)
        if (!(depth += (*parameters == ')') - (*parameters == '(')))
            break;
    if (parameters)
        g_strv_builder_add(spellings,
                           g_string_truncate(name, (gsize)(parameters - name->str))->str);
    if (!strstr(name->str, "operator"))
        drop_brackets(name, "<", '>');
    g_strv_builder_add(spellings, name->str);
    return g_strv_builder_end(spellings);
}

static bool matches_any(const char *pattern, GStrv spellings)
{
    while (*spellings && !name_matches(pattern, *spellings))
        spellings++;
    return *spellings;
}

static bool is_traceable(const struct symbol *symbol)
{
    return symbol->type != STT_NOTYPE && plan_is_entry(symbol->name);
}

static void add_function(struct listing *listing, const struct program_file *file,
                         const struct symbol *symbol)
{
    g_auto(GStrv) spellings = NULL;
    bool is_named = false;
    uint64_t deadline_ns = 0;
    for (guint i = 0; i < listing->wanted->len; i++) {
        struct wanted *wanted = wanted_at(listing, i);
        if (!module_matches(wanted->pattern.module, module_path(file->module)))
            continue;
        spellings = spellings ? spellings : spellings_of(symbol->name);
        if (!matches_any(wanted->pattern.name, spellings))
            continue;
        is_named = wanted->has_matched = wanted->matches_here = true;
        deadline_ns = wanted->pattern.deadline_ns ? wanted->pattern.deadline_ns : deadline_ns;
    }
    if (!is_named && (!listing->wants_own || file->is_of_system))
        return;
    g_autofree char *name = g_strdelimit(
        g_strdup(deadline_ns ? spellings[g_strv_length(spellings) - 1] : ""), "\n", ' ');
    g_string_append_printf(
        listing->text, "%c%" PRIx64 " %" PRIx64 " %" PRIx32 " %x %" PRIx64 " %s\n",
        is_named ? PLAN_FUNCTION : PLAN_OWN_FUNCTION, symbol->range.start + symbol->is_thumb,
        symbol->is_label ? 0 : symbol->range.end - symbol->range.start, plan_family(symbol->name),
        symbol->type == STT_GNU_IFUNC ? PATCH_INDIRECT : plan_refusal(symbol->name), deadline_ns,
        name);
}

static void add_module(struct listing *listing, const struct program_file *file)
{
    const struct elf_file *code = module_code_file(file->module);
    const GElf_Phdr *segment = elf_file_segment(code, PT_LOAD, PF_X);
    GString *text = listing->text;
    const gsize before = text->len;
    if (!segment || (!code->build_id_size && !code->has_code) ||
        (!listing->wanted->len && file->is_of_system))
        return;
    g_string_append_printf(text, "%c%" PRIx64 " %" PRIx32 " ", PLAN_MODULE, segment->p_filesz,
                           code->build_id_size ? 0 : elf_file_code_crc(code));
    for (size_t i = 0; i < code->build_id_size; i++)
        g_string_append_printf(text, "%02x", code->build_id[i]);
    const gsize heading_end = g_string_append_c(text, '\n')->len;
    const GArray *symbols = module_function_symbols(file->module);
    for (guint i = 0; i < symbols->len; i++)
        if (is_traceable(&g_array_index(symbols, struct symbol, i)))
            add_function(listing, file, &g_array_index(symbols, struct symbol, i));
    for (guint i = 0; i < listing->wanted->len; i++) {
        if (wanted_at(listing, i)->matches_here)
            g_string_append_printf(text, "%c%x\n", PLAN_MATCH, i);
        wanted_at(listing, i)->matches_here = false;
    }
    if (text->len == heading_end)
        g_string_truncate(text, before);
}

/* Near names. */

struct near_name {
    size_t distance;
    char *name;
};

/* How many letters must be added, dropped or changed, whatever their case. */
static size_t edit_distance(const char *one, const char *other)
{
    const size_t length = strnlen(other, COMPARED_LETTERS);
    size_t row[COMPARED_LETTERS + 1];
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (size_t i = 0; one[i] && i < COMPARED_LETTERS; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t changed = diagonal + (g_ascii_tolower(one[i]) != g_ascii_tolower(other[j - 1]));
            diagonal = row[j];
            row[j] = MIN(changed, MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

static int nearest_first(const void *one, const void *other)
{
    const struct near_name *a = one, *b = other;
    return a->distance != b->distance ? (a->distance > b->distance) - (a->distance < b->distance)
                                      : strcmp(a->name, b->name);
}

static void gather_near(GArray *near, const struct program_file *file, const char *stem)
{
    const GArray *symbols = module_function_symbols(file->module);
    for (guint i = 0; i < symbols->len; i++) {
        const struct symbol *symbol = &g_array_index(symbols, struct symbol, i);
        g_auto(GStrv) spellings = is_traceable(symbol) ? spellings_of(symbol->name) : NULL;
        if (!spellings)
            continue;
        const char *name = spellings[g_strv_length(spellings) - 1];
        const char *last_scope = g_strrstr(name, "::");
        size_t distance = edit_distance(stem, name);
        if (last_scope)
            distance = MIN(distance, edit_distance(stem, last_scope + 2));
        if (strstr(name, stem))
            distance = MIN(distance, 2);
        if (distance <= MAX(strlen(stem) / 3, 2)) {
            struct near_name found = {2 * distance + file->is_of_system, g_strdup(name)};
            g_array_append_val(near, found);
        }
    }
}

static void append_near_names(GString *text, const GArray *files, const char *pattern)
{
    g_autoptr(GArray) near = g_array_new(false, false, sizeof(struct near_name));
    g_autoptr(GString) stem = g_string_new_len(pattern, (gssize)strcspn(pattern, "("));
    g_string_replace(stem, "*", "", 0);
    for (guint i = 0; i < files->len; i++)
        gather_near(near, &g_array_index(files, struct program_file, i), stem->str);
    g_array_sort(near, nearest_first);
    const struct near_name *all = (const struct near_name *)near->data;
    for (guint i = 0, shown = 0; i < near->len && shown < NEAR_NAMES_MOST; i++)
        if (!i || !g_str_equal(all[i].name, all[i - 1].name))
            g_string_append_printf(text, "%s%s", shown++ ? ", " : "; near names are ", all[i].name);
    for (guint i = 0; i < near->len; i++)
        g_free(all[i].name);
}

/* Patterns that match nothing. */

static bool is_inlined_everywhere(const GArray *files, const struct trace_pattern *pattern)
{
    for (guint i = 0; i < files->len; i++) {
        const struct program_file *file = &g_array_index(files, struct program_file, i);
        if (!file->is_of_system && module_matches(pattern->module, module_path(file->module)) &&
            module_has_inlined(file->module, pattern->name))
            return true;
    }
    return false;
}

static char *explain_miss(const struct program_files *found, const struct wanted *wanted)
{
    const struct trace_pattern *pattern = &wanted->pattern;
    struct module *program = g_array_index(found->files, struct program_file, 0).module;
    GString *text = g_string_new(NULL);
    if (wanted->is_inlined) {
        g_string_printf(text, "%s cannot be traced: it is inlined everywhere", pattern->name);
        return g_string_free(text, false);
    }
    g_string_printf(text, "--trace: '%s%s%s' matches no function in %s or its libraries%s",
                    pattern->module, *pattern->module ? ":" : "", pattern->name,
                    module_name(program),
                    found->is_complete ? "" : ", but may in one loaded later");
    if (module_status(program).state == MODULE_STRIPPED)
        g_string_append_printf(text, "; %s is stripped, so give its symbols with --debug-dir",
                               module_name(program));
    append_near_names(text, found->files, pattern->name);
    return g_string_free(text, false);
}

static bool check_matches(struct listing *listing, const struct program_files *found,
                          void (*warn)(const char *text), struct error *error)
{
    bool traces_any = listing->wants_own;
    for (guint i = 0; i < listing->wanted->len; i++)
        traces_any |= wanted_at(listing, i)->has_matched;
    for (guint i = 0; i < listing->wanted->len && found->files->len; i++) {
        struct wanted *wanted = wanted_at(listing, i);
        if (wanted->has_matched)
            continue;
        wanted->is_inlined = is_inlined_everywhere(found->files, &wanted->pattern);
        g_autofree char *miss = explain_miss(found, wanted);
        if (wanted->is_inlined ? !traces_any : found->is_complete)
            return error_set(error, "%s", miss);
        if (wanted->is_inlined) {
            g_autofree char *item = g_strdup_printf("%c%x\n", PLAN_INLINED, i);
            g_string_prepend(listing->text, item);
        } else if (!*wanted->pattern.module) {
            warn(miss);
        }
    }
    return true;
}

static struct option_list as_arguments(const GString *text)
{
    static GPtrArray *pieces;
    g_clear_pointer(&pieces, g_ptr_array_unref);
    pieces = g_ptr_array_new_null_terminated(0, g_free, true);
    for (gsize at = 0; at < text->len; at += ARGUMENT_BYTES)
        g_ptr_array_add(pieces, g_strndup(text->str + at, MIN(text->len - at, ARGUMENT_BYTES)));
    return (struct option_list){(const char **)pieces->pdata, pieces->len};
}

/* A board's running process can only be looked for by the name that the user gave. */
static char *program_of(const struct record_settings *settings, const struct program_places *places)
{
    struct program running = {0};
    struct error error;
    if (settings->command || !settings->process || !places->is_local)
        return g_strdup(settings->command ? settings->command[0] : settings->process);
    if (!settings->trace.count || !program_find(&running, settings->process, &error))
        return NULL;
    g_autofree char *link = g_strdup_printf("/proc/%d/exe", running.pid);
    return g_file_read_link(link, NULL);
}

bool trace_lists_find(struct record_settings *settings, const struct program_places *places,
                      void (*warn)(const char *text), struct error *error)
{
    struct buffer plan = {0};
    g_autoptr(GArray) patterns = g_array_new(false, false, sizeof(struct wanted));
    g_autoptr(GPtrArray) modules = g_ptr_array_new();
    g_autoptr(GString) text = g_string_new(NULL);
    g_autofree char *program = program_of(settings, places);
    if (!program || !plan_make(settings, &plan, error) || !plan.size)
        return true;
    struct wanted wanted = {0};
    for (char *item = (char *)plan.bytes; plan_take_pattern(&item, &wanted.pattern);) {
        g_array_append_val(patterns, wanted);
        if (*wanted.pattern.module)
            g_ptr_array_add(modules, (char *)wanted.pattern.module);
    }
    struct symbol_store *store =
        store_new(&(struct store_options){places->sysroot, places->debug_dirs});
    struct program_files found = program_files_find(store, places, program, modules);
    struct listing listing = {patterns, settings->traces_own, text};
    for (guint i = 0; i < found.files->len; i++)
        add_module(&listing, &g_array_index(found.files, struct program_file, i));
    bool has_matches = check_matches(&listing, &found, warn, error);
    settings->trace_found = as_arguments(text);
    g_array_unref(found.files);
    store_free(store);
    buffer_free(&plan);
    return has_matches;
}
