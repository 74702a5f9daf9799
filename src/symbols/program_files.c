#include "symbols/program_files.h"

#include "base/names.h"
#include "base/trace_plan.h"
#include "symbols/module_private.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* A folder of a whole distribution's files is no list of what one program loads. */
    FOLDER_FILES_MOST = 256,
};

struct finding {
    struct symbol_store *store;
    const struct program_places *places;
    const char *root; /* of the target's files; NULL if the host has none */
    struct program_files found;
    GHashTable *seen; /* real paths, and the names of libraries */
    GPtrArray *library_folders;
    struct abi abi;
};

static const char board_path[] = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

static bool is_same_cpu(struct abi one, struct abi other)
{
    return one.machine == other.machine && one.word_bytes == other.word_bytes &&
           one.big_endian == other.big_endian;
}

static void follow_needs(struct finding *finding, const struct elf_file *file);

/* True if the file is one for the program's CPU, whether or not it was known already. */
static bool add_file(struct finding *finding, const char *path, bool is_needed)
{
    struct error error;
    g_autofree char *real = realpath(path, NULL);
    if (!real || g_hash_table_contains(finding->seen, real))
        return real != NULL;
    struct module *module = store_open(finding->store, real, &error);
    if (!module || (finding->abi.machine && !is_same_cpu(module_abi(module), finding->abi)))
        return false;
    const struct elf_file *file = module_code_file(module);
    const bool is_in_root = finding->root && g_str_has_prefix(path, finding->root);
    const char *on_target = is_in_root ? path + strlen(finding->root) : strrchr(real, '/');
    const bool is_program = is_needed && !finding->found.files->len;
    const struct program_file found = {module, !is_program && strstr(on_target, ".so") &&
                                                   !plan_library_is_own(on_target)};
    g_hash_table_add(finding->seen, g_steal_pointer(&real));
    g_array_append_val(finding->found.files, found);
    if (is_program)
        finding->abi = file->abi;
    if (is_needed)
        follow_needs(finding, file);
    return true;
}

static bool add_from(struct finding *finding, const char *const *folders, const char *name)
{
    for (; folders && *folders; folders++) {
        g_autofree char *path = g_build_filename(*folders, name, NULL);
        if (add_file(finding, path, true))
            return true;
    }
    return false;
}

/* Adds the host's name for each of the target's folders in a list with colons. */
static void add_folders(const struct finding *finding, GPtrArray *folders, const char *list,
                        const char *origin)
{
    g_auto(GStrv) items = g_strsplit(list ? list : "", ":", 0);
    for (char **item = items; *item; item++) {
        GString *folder = g_string_new(*item);
        bool is_own = origin && g_string_replace(folder, "$ORIGIN", origin, 1) +
                                    g_string_replace(folder, "${ORIGIN}", origin, 1);
        if (!is_own && finding->root)
            g_string_prepend(folder, finding->root);
        if (is_own || finding->root)
            g_ptr_array_add(folders, g_strdup(*folder->str ? folder->str : "."));
        g_string_free(folder, true);
    }
}

static void each_dynamic_text(const struct elf_file *file, int64_t tag, GPtrArray *texts)
{
    Elf_Scn *section = elf_file_section(file, ".dynamic");
    Elf_Data *data = section ? elf_getdata(section, NULL) : NULL;
    GElf_Shdr header;
    GElf_Dyn entry;
    for (int i = 0; data && gelf_getshdr(section, &header) && gelf_getdyn(data, i, &entry); i++) {
        char *text =
            entry.d_tag == tag ? elf_strptr(file->elf, header.sh_link, entry.d_un.d_val) : NULL;
        if (text)
            g_ptr_array_add(texts, text);
    }
}

static bool brings_more_code(const struct elf_file *file)
{
    static const char *const starts[] = {"dlopen",  "dlmopen", "execl",       "execv",
                                         "fexecve", "system",  "posix_spawn", "popen"};
    Elf_Scn *section = elf_file_section(file, ".dynsym");
    Elf_Data *data = section ? elf_getdata(section, NULL) : NULL;
    GElf_Shdr header;
    GElf_Sym symbol;
    for (int i = 0; data && gelf_getshdr(section, &header) && gelf_getsym(data, i, &symbol); i++) {
        const char *name = elf_strptr(file->elf, header.sh_link, symbol.st_name);
        for (size_t j = 0; name && symbol.st_shndx == SHN_UNDEF && j < COUNT_OF(starts); j++)
            if (g_str_has_prefix(name, starts[j]))
                return true;
    }
    return !data && elf_file_segment(file, PT_DYNAMIC, 0); /* it cannot be told */
}

static void follow_needs(struct finding *finding, const struct elf_file *file)
{
    g_autoptr(GPtrArray) needed = g_ptr_array_new();
    g_autoptr(GPtrArray) lists = g_ptr_array_new();
    g_autoptr(GPtrArray) folders = g_ptr_array_new_null_terminated(0, g_free, true);
    g_autofree char *origin = g_path_get_dirname(file->path);
    each_dynamic_text(file, DT_NEEDED, needed);
    each_dynamic_text(file, DT_RPATH, lists);
    each_dynamic_text(file, DT_RUNPATH, lists);
    for (guint i = 0; i < lists->len; i++)
        add_folders(finding, folders, lists->pdata[i], origin);
    finding->found.is_complete &= !brings_more_code(file);
    for (guint i = 0; i < needed->len; i++) {
        const char *name = needed->pdata[i];
        if (g_hash_table_add(finding->seen, g_strdup(name)) &&
            !add_from(finding, (const char *const *)folders->pdata, name) &&
            !add_from(finding, (const char *const *)finding->library_folders->pdata, name) &&
            !add_from(finding, finding->places->debug_dirs, name))
            finding->found.is_complete = false;
    }
}

static void find_library_folders(struct finding *finding)
{
    static const char *const patterns[] = {"/lib/*-linux-*", "/usr/lib/*-linux-*"};
    GPtrArray *folders = finding->library_folders;
    if (finding->places->is_local)
        add_folders(finding, folders, g_getenv("LD_LIBRARY_PATH"), NULL);
    for (size_t i = 0; finding->root && i < COUNT_OF(patterns); i++) {
        g_autofree char *pattern = g_strconcat(finding->root, patterns[i], NULL);
        glob_t matches = {0};
        glob(pattern, GLOB_ONLYDIR, NULL, &matches);
        for (size_t j = 0; j < matches.gl_pathc; j++)
            g_ptr_array_add(folders, g_strdup(matches.gl_pathv[j]));
        globfree(&matches);
    }
    add_folders(finding, folders,
                "/usr/local/lib:/lib64:/usr/lib64:/lib:/usr/lib:/lib32:/usr/lib32", NULL);
}

static bool add_program(struct finding *finding, const char *command)
{
    const struct program_places *places = finding->places;
    g_autoptr(GPtrArray) folders = g_ptr_array_new_null_terminated(0, g_free, true);
    g_autofree char *name = g_path_get_basename(command);
    if (places->is_local) {
        g_autofree char *path = g_find_program_in_path(command);
        return path && add_file(finding, path, true);
    }
    add_folders(finding, folders, strchr(command, '/') ? "/" : board_path, NULL);
    return add_from(finding, (const char *const *)folders->pdata, command) ||
           add_from(finding, places->debug_dirs, command) ||
           add_from(finding, places->debug_dirs, name);
}

static bool is_named(const GPtrArray *patterns, const char *name)
{
    for (guint i = 0; i < patterns->len; i++)
        if (module_matches(patterns->pdata[i], name))
            return true;
    return false;
}

/* With no patterns, every file of a folder that is not too large. */
static void add_folder(struct finding *finding, const char *folder, const GPtrArray *patterns,
                       int depth)
{
    g_autoptr(GDir) listing = g_dir_open(folder, 0, NULL);
    unsigned count = 0;
    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        g_autofree char *path = g_build_filename(folder, name, NULL);
        if (depth && g_file_test(path, G_FILE_TEST_IS_DIR) &&
            !g_file_test(path, G_FILE_TEST_IS_SYMLINK))
            add_folder(finding, path, patterns, depth - 1);
        else if ((!patterns || is_named(patterns, name)) && count < FOLDER_FILES_MOST)
            count += add_file(finding, path, false);
    }
}

struct program_files program_files_find(struct symbol_store *store,
                                        const struct program_places *places, const char *command,
                                        const GPtrArray *module_patterns)
{
    enum {
        TREE_DEPTH = 6
    };
    g_autofree char *sysroot =
        places->sysroot ? g_canonicalize_filename(places->sysroot, NULL) : NULL;
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GPtrArray) folders = g_ptr_array_new_null_terminated(0, g_free, true);
    struct finding finding = {store,
                              places,
                              places->is_local ? "" : sysroot,
                              {g_array_new(false, false, sizeof(struct program_file)), true},
                              seen,
                              folders};
    find_library_folders(&finding);
    if (!add_program(&finding, command))
        finding.found.is_complete = false;
    for (const char *const *folder = places->debug_dirs; folder && *folder; folder++) {
        add_folder(&finding, *folder, NULL, 0);
        if (module_patterns->len)
            add_folder(&finding, *folder, module_patterns, TREE_DEPTH);
    }
    if (module_patterns->len && !places->is_local && sysroot)
        add_folder(&finding, sysroot, module_patterns, TREE_DEPTH);
    for (guint i = 0; module_patterns->len && places->is_local && i < folders->len; i++)
        add_folder(&finding, folders->pdata[i], module_patterns, 0);
    return finding.found;
}
