#include "export/folder.h"

#include "base/file.h"

#include <errno.h>
#include <glib.h>
#include <glib/gstdio.h>
#include <string.h>

struct folder {
    char *path;
    bool is_new;
    char *temporary;
    GPtrArray *names; /* of the files in it */
    GPtrArray *files; /* struct printer */
    int failure;      /* an errno value */
};

static bool is_replaceable(const char *path, const char *const *patterns, struct error *error)
{
    GStatBuf status;
    if (g_lstat(path, &status) != 0)
        return error_set_errno(error, "cannot write %s", path);
    if (file_may_be_planted(path, &status))
        return error_set(error, "%s is another user's; give -o a new folder", path);
    g_autoptr(GDir) listing = S_ISDIR(status.st_mode) ? g_dir_open(path, 0, NULL) : NULL;
    if (!listing)
        return error_set(error, "%s is in the way: this format is a folder", path);
    for (const char *name; (name = g_dir_read_name(listing));) {
        const char *const *pattern = patterns;
        while (*pattern && !g_pattern_match_simple(*pattern, name))
            pattern++;
        if (!*pattern)
            return error_set(error, "%s holds other files, such as %s; give -o a new folder", path,
                             name);
    }
    return true;
}

/* The files are written in a folder within, so that the user's own stays, as a mount point must. */
struct folder *folder_open(const char *given, const char *const *patterns, struct error *error)
{
    /* With a slash at its end, a link would pass for the folder that it leads to. */
    g_autofree char *path = g_strdup(given);
    for (size_t length = strlen(path); length > 1 && path[length - 1] == '/';)
        path[--length] = '\0';
    g_autofree char *temporary = g_build_filename(path, ".stint-XXXXXX", NULL);
    bool is_new = !g_file_test(path, G_FILE_TEST_EXISTS);
    /* It is made before it is checked, or something could be planted in between. */
    if (is_new && g_mkdir_with_parents(path, 0777) != 0) {
        error_set_errno(error, "cannot write %s", path);
        return NULL;
    }
    if (!is_replaceable(path, patterns, error))
        return NULL;
    if (!g_mkdtemp(temporary)) {
        error_set_errno(error, "cannot write %s", path);
        return NULL;
    }
    struct folder *folder = g_new0(struct folder, 1);
    folder->path = g_steal_pointer(&path);
    folder->is_new = is_new;
    folder->temporary = g_steal_pointer(&temporary);
    folder->files = g_ptr_array_new_with_free_func(g_free);
    folder->names = g_ptr_array_new_with_free_func(g_free);
    if (is_new)
        file_remove_on_signal(folder->path);
    file_remove_on_signal(folder->temporary);
    return folder;
}

struct printer *folder_add(struct folder *folder, const char *name)
{
    char *path = g_build_filename(folder->temporary, name, NULL);
    g_ptr_array_add(folder->names, path);
    file_remove_on_signal(path);
    struct printer *file = g_new0(struct printer, 1);
    file->stream = fopen(path, "wxe");
    if (!file->stream)
        folder->failure = errno;
    g_ptr_array_add(folder->files, file);
    return file;
}

static void remove_files(const char *path)
{
    g_autoptr(GDir) listing = g_dir_open(path, 0, NULL);
    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        g_autofree char *file = g_build_filename(path, name, NULL);
        g_unlink(file);
    }
}

bool folder_close(struct folder *folder, struct error *error)
{
    for (guint i = 0; i < folder->files->len; i++) {
        struct printer *file = folder->files->pdata[i];
        printer_flush(file);
        if (file->stream && (ferror(file->stream) | fclose(file->stream)))
            folder->failure = errno ? errno : EIO;
    }
    if (!folder->failure)
        remove_files(folder->path);
    for (guint i = 0; i < folder->names->len && !folder->failure; i++) {
        g_autofree char *name = g_path_get_basename(folder->names->pdata[i]);
        g_autofree char *path = g_build_filename(folder->path, name, NULL);
        folder->failure = rename(folder->names->pdata[i], path) == 0 ? 0 : errno;
    }
    remove_files(folder->temporary);
    g_rmdir(folder->temporary);
    file_remove_on_signal(NULL);
    bool written = !folder->failure;
    if (!written && folder->is_new)
        g_rmdir(folder->path);
    errno = folder->failure;
    if (!written)
        error_set_errno(error, "cannot write %s", folder->path);
    g_ptr_array_unref(folder->names);
    g_ptr_array_unref(folder->files);
    g_free(folder->temporary);
    g_free(folder->path);
    g_free(folder);
    return written;
}
