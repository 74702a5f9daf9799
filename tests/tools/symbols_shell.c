/*
 * Drives src/symbols from lines on standard input; those marked * answer with a line of JSON.
 * Numbers are hexadecimal.
 *
 *   symbols_shell [--sysroot DIR] [--debug-dir DIR] [--fetch FILE]
 *
 *   module PATH [build-id=HEX] [crc=N] [size=N] [modified=N] [live=PATH]     becomes the current
 * one
 * * open PATH | kernel PATH | image PATH                                      likewise
 *   map START END OFFSET | link | anonymous START END | unmap START END
 *   abi MACHINE WORD_BYTES BIG_ENDIAN
 *   memory ADDRESS BYTES
 * * unwind NAME=VALUE...
 * * source ADDRESS | variable ADDRESS           in the address space
 * * symbol NAME | start ADDRESS | member TYPE NAME | status     of the current module
 */
#include "base/idmap.h"
#include "symbols/store.h"
#include "symbols/unwind.h"

#include <glib.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>

enum {
    PAGE = 4096,
    MAX_FRAMES = 256,
    UNCOPIED_BELOW_SP = 2048
};

static struct symbol_store *store;
static struct address_space *space;
static struct module *module;
static struct abi abi;
static struct idmap pages;

static uint64_t number(const char *text)
{
    return g_ascii_strtoull(text, NULL, 16);
}

static GByteArray *bytes_of(const char *text)
{
    GByteArray *bytes = g_byte_array_new();
    for (; text[0] && text[1]; text += 2) {
        uint8_t byte = g_ascii_xdigit_value(text[0]) * 16 + g_ascii_xdigit_value(text[1]);
        g_byte_array_append(bytes, &byte, 1);
    }
    return bytes;
}

static const char *setting(char **words, const char *prefix, const char *otherwise)
{
    for (; *words; words++)
        if (g_str_has_prefix(*words, prefix))
            return *words + strlen(prefix);
    return otherwise;
}

static void add_module(char **words)
{
    g_autoptr(GByteArray) build_id = bytes_of(setting(words, "build-id=", ""));
    struct module_identity identity = {
        .path = words[1],
        .abi = abi,
        .build_id = build_id->data,
        .build_id_size = build_id->len,
        .code_crc = (uint32_t)number(setting(words, "crc=", "0")),
        .size = number(setting(words, "size=", "0")),
        .modified_s = (int64_t)number(setting(words, "modified=", "0")),
        .live_path = setting(words, "live=", NULL),
    };
    module = store_module(store, &identity);
}

static json_t *open_module(const char *how, const char *path)
{
    struct error error = {""};
    g_autofree char *bytes = NULL;
    size_t size;
    if (g_str_equal(how, "image") && g_file_get_contents(path, &bytes, &size, NULL))
        module = store_image(store, "[image]", bytes, size);
    else
        module = (g_str_equal(how, "open") ? store_open : store_open_kernel)(store, path, &error);
    return module ? json_null() : json_string(error.text);
}

static void write_memory(uint64_t address, const char *text)
{
    g_autoptr(GByteArray) bytes = bytes_of(text);
    for (guint i = 0; i < bytes->len; i++, address++) {
        if (!idmap_get(&pages, address / PAGE))
            idmap_put(&pages, address / PAGE, g_malloc0(PAGE));
        ((uint8_t *)idmap_get(&pages, address / PAGE))[address % PAGE] = bytes->data[i];
    }
}

/* Like a sampler, it has nothing from just below the stack pointer. */
static bool read_memory(void *sp, uint64_t address, void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++, address++) {
        const uint8_t *page = idmap_get(&pages, address / PAGE);
        if (!page || *(uint64_t *)sp - 1 - address < UNCOPIED_BELOW_SP)
            return false;
        ((uint8_t *)bytes)[i] = page[address % PAGE];
    }
    return true;
}

static json_t *run_unwind(char **words)
{
    struct registers registers = {0};
    for (char **word = words + 1; *word; word++) {
        char *value = *word;
        int which = abi_register_named(abi, strsep(&value, "="));
        if (which >= 0)
            registers_set(&registers, (unsigned)which, number(value));
    }
    uint64_t sp = registers.value[MAX(abi_stack_pointer(abi), 0)];
    struct target_memory memory = {.read = read_memory, .context = &sp};
    struct unwound_frame frames[MAX_FRAMES];
    struct unwind_result result = unwind(abi, space, &registers, &memory, frames, MAX_FRAMES);
    json_t *pcs = json_array(), *functions = json_array();
    for (size_t i = 0; i < result.count; i++) {
        struct module_address place = frames[i].place;
        const char *name = place.module ? module_function(place.module, place.address) : NULL;
        json_array_append_new(pcs, json_integer((json_int_t)frames[i].pc));
        json_array_append_new(functions, json_pack("s?", frames[i].trampoline ? "[signal]" : name));
    }
    return json_pack("{so so ss}", "pcs", pcs, "functions", functions, "end",
                     unwind_end_text(result.end));
}

static json_t *describe_source(uint64_t address)
{
    struct module_address place = space_locate(space, address);
    json_t *frames = json_array();
    const struct source_frames *source =
        place.module ? module_source(place.module, place.address) : NULL;
    for (size_t i = 0; source && i < source->count; i++)
        json_array_append_new(frames, json_pack("[s? s? i]", source->frames[i].function,
                                                source->frames[i].file, source->frames[i].line));
    return frames;
}

static json_t *describe_status(void)
{
    static const char *const states[] = {"named", "stripped", "missing", "mismatched", "damaged"};
    struct module_status status = module_status(module);
    json_t *tried = json_array();
    for (const char *const *path = status.tried; *path; path++)
        json_array_append_new(tried, json_string(*path));
    return json_pack("{ss ss? ss? ss? ss? so}", "state", states[status.state], "file", status.file,
                     "debug_file", status.debug_file, "reason", status.reason, "notice",
                     status.notice, "tried", tried);
}

static json_t *answer(const char *verb, char **words)
{
    uint64_t address, size = 0;
    struct member_layout layout;
    if (g_str_equal(verb, "unwind"))
        return run_unwind(words);
    if (g_str_equal(verb, "source"))
        return describe_source(number(words[1]));
    if (g_str_equal(verb, "status"))
        return describe_status();
    if (g_str_equal(verb, "variable")) {
        const char *name = space_variable(space, number(words[1]), &size);
        return name ? json_pack("[sI]", name, (json_int_t)size) : json_null();
    }
    if (g_str_equal(verb, "symbol"))
        return module_find_symbol(module, words[1], &address, &size)
                   ? json_pack("[II]", (json_int_t)address, (json_int_t)size)
                   : json_null();
    if (g_str_equal(verb, "start"))
        return module_function_start(module, number(words[1]), &address)
                   ? json_integer((json_int_t)address)
                   : json_null();
    if (g_str_equal(verb, "member"))
        return module_find_member(module, words[1], words[2], &layout)
                   ? json_pack("[IIb]", (json_int_t)layout.offset, (json_int_t)layout.size,
                               layout.is_pointer)
                   : json_null();
    return open_module(verb, words[1]);
}

static void obey(const char *verb, char **words)
{
    if (g_str_equal(verb, "module")) {
        add_module(words);
    } else if (g_str_equal(verb, "map")) {
        space_map(space, number(words[1]), number(words[2]), number(words[3]), module);
    } else if (g_str_equal(verb, "link")) {
        space_map_linked(space, module, 0);
    } else if (g_str_equal(verb, "anonymous")) {
        space_map(space, number(words[1]), number(words[2]), 0, NULL);
    } else if (g_str_equal(verb, "unmap")) {
        space_unmap(space, number(words[1]), number(words[2]));
    } else if (g_str_equal(verb, "abi")) {
        abi = (struct abi){(uint16_t)number(words[1]), (uint8_t)number(words[2]), number(words[3])};
    } else if (g_str_equal(verb, "memory")) {
        write_memory(number(words[1]), words[2]);
    } else {
        json_t *reply = answer(verb, words);
        json_dumpf(reply, stdout, JSON_ENCODE_ANY);
        json_decref(reply);
        putchar('\n');
        fflush(stdout);
    }
}

static char *fetch(void *path, const struct module_identity *identity)
{
    (void)identity;
    return g_strdup(path);
}

int main(int argc, char **argv)
{
    const char *debug_dirs[2] = {NULL};
    struct store_options options = {.debug_dirs = debug_dirs};
    for (int i = 1; i + 1 < argc; i += 2) {
        if (g_str_equal(argv[i], "--sysroot")) {
            options.sysroot = argv[i + 1];
        } else if (g_str_equal(argv[i], "--debug-dir")) {
            debug_dirs[0] = argv[i + 1];
        } else {
            options.fetch = fetch;
            options.fetch_context = argv[i + 1];
        }
    }
    store = store_new(&options);
    space = space_new();
    char *line = NULL;
    for (size_t size = 0; getline(&line, &size, stdin) > 0;) {
        g_auto(GStrv) words = g_strsplit(g_strchomp(line), " ", -1);
        obey(words[0], words);
    }
    free(line);
    idmap_free(&pages, g_free);
    space_free(space);
    store_free(store);
    return 0;
}
