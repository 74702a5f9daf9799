#include "symbols/search.h"

#include "link/agent_files.h"
#include "recorder/preload/library.h"
#include "symbols/dwarf_view.h"

#include <dlfcn.h>
#include <elfutils/libdwelf.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

/* One hunt: what is wanted, and what was found. Once something is, further tries do nothing. */
struct hunt {
    struct file_search *search;
    struct module_identity wanted;
    enum {
        WANT_CODE,
        WANT_DEBUG,
        WANT_SHARED
    } kind;
    const struct elf_file *code; /* whose debug file is wanted */
    uint32_t link_crc;           /* of that whole file, from .gnu_debuglink */
    struct elf_file *found;
};

void search_reject(struct file_search *search, enum module_state state, const char *path,
                   const char *phrase)
{
    if (search->reason)
        return;
    search->rejection = state;
    search->reason = g_strdup_printf("%s %s", path, phrase);
}

/* NULL if `file` is the wanted build, else a phrase that says how it differs. */
static const char *difference(const struct hunt *hunt, const struct elf_file *file)
{
    const struct module_identity *wanted = &hunt->wanted;
    if (wanted->abi.machine && (file->abi.machine != wanted->abi.machine ||
                                file->abi.big_endian != wanted->abi.big_endian))
        return "is for another CPU";
    if (wanted->build_id_size)
        return file->build_id_size == wanted->build_id_size &&
                       memcmp(file->build_id, wanted->build_id, wanted->build_id_size) == 0
                   ? NULL
                   : "is of another build: its build-id differs";
    if (hunt->code && !file->has_code)
        return crc32_z(0, file->bytes, file->size) == hunt->link_crc
                   ? NULL
                   : "is of another build: its checksum differs";
    uint32_t code_crc = hunt->code ? elf_file_code_crc(hunt->code) : wanted->code_crc;
    if (code_crc)
        return elf_file_code_crc(file) == code_crc ? NULL : "is of another build: its code differs";
    if (wanted->size && file->size != wanted->size)
        return "may be of another build: its size differs, and there is no build-id";
    if (wanted->modified_s && g_str_equal(file->path, wanted->path) &&
        file->modified_s != wanted->modified_s)
        return "has changed since it was run";
    return NULL;
}

static bool has_wanted_content(const struct hunt *hunt, const struct elf_file *file)
{
    if (hunt->kind != WANT_DEBUG)
        return hunt->kind == WANT_SHARED || file->has_code;
    return dwarf_view_has(file, "info") ||
           (elf_file_section(file, ".symtab") && !elf_file_section(hunt->code, ".symtab"));
}

static void try_fd(struct hunt *hunt, int fd, const char *path)
{
    struct error error;
    struct elf_file *file = elf_file_from_fd(fd, path, &error);
    const char *differs = file ? difference(hunt, file) : NULL;
    if (!file)
        search_reject(hunt->search, MODULE_DAMAGED, path, error.text);
    else if (differs)
        search_reject(hunt->search, MODULE_MISMATCHED, path, differs);
    else if (has_wanted_content(hunt, file))
        hunt->found = g_steal_pointer(&file);
    elf_file_free(file);
}

/* Tries FIRST/SECOND/THIRD; the later parts may be NULL. */
static void try_path(struct hunt *hunt, const char *first, const char *second, const char *third)
{
    if (hunt->found || !first)
        return;
    g_autofree char *path = g_build_filename(first, second, third, NULL);
    if (hunt->code && g_str_equal(path, hunt->code->path))
        return;
    int fd = elf_open_regular(path);
    int cause = errno;
    if (fd >= 0) {
        try_fd(hunt, fd, path);
    } else if (cause != ENOENT && g_file_test(path, G_FILE_TEST_IS_REGULAR)) {
        g_autofree char *phrase = g_strconcat("cannot be opened: ", g_strerror(cause), NULL);
        search_reject(hunt->search, MODULE_MISSING, path, phrase);
    }
    GPtrArray *tried = hunt->search->tried;
    if (!hunt->found && !g_ptr_array_find_with_equal_func(tried, path, g_str_equal, NULL))
        g_ptr_array_add(tried, g_steal_pointer(&path));
}

static void try_build_id(struct hunt *hunt, const char *root, const char *suffix)
{
    if (!hunt->wanted.build_id_size)
        return;
    g_autoptr(GString) name = g_string_new(NULL);
    for (size_t i = 0; i < hunt->wanted.build_id_size; i++)
        g_string_append_printf(name, i == 0 ? "%02x/" : "%02x", hunt->wanted.build_id[i]);
    g_string_append(name, suffix);
    try_path(hunt, root, ".build-id", name->str);
}

/* libdebuginfod brings in curl and TLS, which take longer to load than most commands to run. */
static void try_debuginfod(struct hunt *hunt, const char *function)
{
    const char *urls = g_getenv("DEBUGINFOD_URLS");
    if (hunt->found || !hunt->wanted.build_id_size || !urls || !*urls)
        return;
    void *library = dlopen("libdebuginfod.so.1", RTLD_NOW);
    if (!library)
        return;
    void *(*begin)(void);
    int (*find)(void *client, const unsigned char *build_id, int size, char **path);
    void (*end)(void *client);
    *(void **)&begin = dlsym(library, "debuginfod_begin");
    *(void **)&find = dlsym(library, function);
    *(void **)&end = dlsym(library, "debuginfod_end");
    void *client = begin && find && end ? begin() : NULL;
    if (!client)
        return;
    char *path = NULL;
    int fd = find(client, hunt->wanted.build_id, (int)hunt->wanted.build_id_size, &path);
    if (fd >= 0)
        try_fd(hunt, fd, path);
    free(path);
    end(client);
}

/* The folders that hold debug files, the user's first. Free with g_strfreev. */
static char **debug_roots(const struct store_options *options)
{
    g_autoptr(GStrvBuilder) roots = g_strv_builder_new();
    for (const char *const *folder = options->debug_dirs; folder && *folder; folder++)
        g_strv_builder_add(roots, *folder);
    if (options->sysroot) {
        g_autofree char *inside = g_build_filename(options->sysroot, "usr/lib/debug", NULL);
        g_strv_builder_add(roots, inside);
    }
    g_strv_builder_add(roots, "/usr/lib/debug");
    return g_strv_builder_end(roots);
}

/* The user's folders may mirror the target's tree or be flat. */
static void try_user_folders(struct hunt *hunt)
{
    const struct store_options *options = hunt->search->options;
    g_autofree char *name = g_path_get_basename(hunt->wanted.path);
    try_path(hunt, options->sysroot, hunt->wanted.path, NULL);
    for (const char *const *folder = options->debug_dirs; folder && *folder; folder++) {
        try_path(hunt, *folder, hunt->wanted.path, NULL);
        try_path(hunt, *folder, name, NULL);
    }
    try_path(hunt, options->sysroot, name, NULL);
}

/* Every wait goes through the preload library, and a board's copy of it is in no sysroot. */
static void try_own_libraries(struct hunt *hunt)
{
    g_autofree char *name = g_path_get_basename(hunt->wanted.path);
    if (hunt->found || !hunt->wanted.code_crc || !g_str_has_prefix(name, PRELOAD_LIBRARY_STEM))
        return;
    g_autofree char *agents = agents_folder();
    g_autoptr(GDir) folder = g_dir_open(agents, 0, NULL);
    for (const char *cpu; folder && (cpu = g_dir_read_name(folder));)
        try_path(hunt, agents, cpu, name);
}

struct elf_file *search_code_file(struct file_search *search, int live_fd)
{
    const struct store_options *options = search->options;
    const struct module_identity *identity = search->identity;
    struct hunt hunt = {.search = search, .wanted = *identity, .kind = WANT_CODE};
    if (live_fd >= 0)
        try_fd(&hunt, live_fd, identity->path);
    try_user_folders(&hunt);
    try_own_libraries(&hunt);
    /* A sysroot says that the host is not the target, so the host's own file needs proof. */
    if (!options->sysroot || identity->build_id_size || identity->code_crc)
        try_path(&hunt, identity->path, NULL, NULL);
    if (live_fd < 0)
        try_path(&hunt, identity->live_path, NULL, NULL);
    g_auto(GStrv) roots = debug_roots(options);
    for (char **root = roots; *root; root++)
        try_build_id(&hunt, *root, "");
    if (!hunt.found && options->fetch) {
        g_autofree char *copy = options->fetch(options->fetch_context, identity);
        try_path(&hunt, copy, NULL, NULL);
    }
    try_debuginfod(&hunt, "debuginfod_find_executable");
    return hunt.found;
}

static void try_debug_name(struct hunt *hunt, char **roots, const char *name)
{
    g_autofree char *on_target = g_path_get_dirname(hunt->wanted.path);
    g_autofree char *on_host = hunt->code ? g_path_get_dirname(hunt->code->path) : NULL;
    try_path(hunt, on_host, name, NULL);
    try_path(hunt, on_host, ".debug", name);
    for (char **root = roots; *root; root++) {
        try_path(hunt, *root, on_target, name);
        try_path(hunt, *root, name, NULL);
    }
}

struct elf_file *search_debug_file(struct file_search *search, const struct elf_file *code)
{
    struct hunt hunt = {search, *search->identity, WANT_DEBUG, code, 0, NULL};
    const char *link = NULL;
    if (code) {
        hunt.wanted = (struct module_identity){.path = search->identity->path,
                                               .abi = code->abi,
                                               .build_id = code->build_id,
                                               .build_id_size = code->build_id_size};
        link = dwelf_elf_gnu_debuglink(code->elf, &hunt.link_crc);
    } else if (!hunt.wanted.build_id_size) {
        return NULL;
    }
    g_auto(GStrv) roots = debug_roots(search->options);
    for (char **root = roots; *root; root++)
        try_build_id(&hunt, *root, ".debug");
    g_autofree char *name = g_path_get_basename(link ? link : hunt.wanted.path);
    g_autofree char *usual_name = g_strconcat(name, ".debug", NULL);
    try_debug_name(&hunt, roots, link ? name : usual_name);
    try_user_folders(&hunt);
    try_debuginfod(&hunt, "debuginfod_find_debuginfo");
    return hunt.found;
}

struct elf_file *search_shared_file(struct file_search *search, const struct elf_file *debug,
                                    Dwarf *dwarf)
{
    const char *path;
    const void *build_id;
    ssize_t size = dwelf_dwarf_gnu_debugaltlink(dwarf, &path, &build_id);
    if (size <= 0)
        return NULL;
    struct hunt hunt = {
        .search = search,
        .wanted = {.path = path, .build_id = build_id, .build_id_size = (size_t)size},
        .kind = WANT_SHARED,
    };
    g_autofree char *folder = g_path_get_dirname(debug->path);
    try_path(&hunt, g_path_is_absolute(path) ? "/" : folder, path, NULL);
    try_user_folders(&hunt);
    g_auto(GStrv) roots = debug_roots(search->options);
    for (char **root = roots; *root; root++)
        try_build_id(&hunt, *root, ".debug");
    try_debuginfod(&hunt, "debuginfod_find_debuginfo");
    return hunt.found;
}
