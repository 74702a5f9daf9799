#include "link/agent_files.h"

#include "format/chunk.h"

#include <glib.h>

static const char *const names[RELAY_FILE_COUNT] = {RELAY_FILE_NAMES};

static bool read_file(struct agent_file *file, const char *path, struct error *error)
{
    g_autoptr(GError) cause = NULL;
    if (g_file_get_contents(path, &file->bytes, &file->size, &cause))
        file->crc = format_crc32((const uint8_t *)file->bytes, file->size);
    return !cause || cause->code == G_FILE_ERROR_NOENT || cause->code == G_FILE_ERROR_NOTDIR ||
           error_set(error, "%s", cause->message);
}

bool agent_files_read(struct agent_files *files, const char *agents, const char *arch,
                      const char *narrow_arch, struct error *error)
{
    for (int i = 0; i < RELAY_FILE_COUNT; i++) {
        bool is_narrow = i == RELAY_NARROW_LIBRARY;
        files->files[i].name = names[i];
        if (is_narrow && !narrow_arch)
            continue;
        files->folders[i] = g_build_filename(agents, is_narrow ? narrow_arch : arch, NULL);
        g_autofree char *path =
            g_build_filename(files->folders[i], names[is_narrow ? RELAY_LIBRARY : i], NULL);
        if (!read_file(&files->files[i], path, error))
            return false;
        if (i == RELAY_AGENT && !files->files[i].bytes)
            return error_set(error,
                             "the board needs %s; build it with `make agents ARCHS=%s`, and `make "
                             "install` if stint is installed",
                             path, arch);
    }
    return true;
}

void agent_files_free(struct agent_files *files)
{
    for (int i = 0; i < RELAY_FILE_COUNT; i++) {
        g_clear_pointer(&files->files[i].bytes, g_free);
        g_clear_pointer(&files->folders[i], g_free);
    }
}

char *agents_folder(void)
{
    static const char *const places[] = {"agents", "../agents", "../lib/stint/agents"};
    if (g_getenv("STINT_AGENTS"))
        return g_strdup(g_getenv("STINT_AGENTS"));
    g_autofree char *program = g_file_read_link("/proc/self/exe", NULL);
    g_autofree char *folder = g_path_get_dirname(program ? program : ".");
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        g_autofree char *agents = g_canonicalize_filename(places[i], folder);
        if (g_file_test(agents, G_FILE_TEST_IS_DIR))
            return g_steal_pointer(&agents);
    }
    bool is_installed = g_str_has_suffix(folder, "/bin");
    return g_canonicalize_filename(places[is_installed ? COUNT_OF(places) - 1 : 0], folder);
}
