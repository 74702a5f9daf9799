#include "export/folder.h"

#include <errno.h>
#include <glib.h>
#include <glib/gstdio.h>

struct folder {
    char *path, *temporary;
    GPtrArray *files; /* struct printer */
    int failure;      /* an errno value */
};

static bool is_replaceable(const char *path, const char *const *patterns, struct error *error)
{
    GStatBuf status;
    if (g_lstat(path, &status) != 0)
        return true;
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

struct folder *folder_open(const char *path, const char *const *patterns, struct error *error)
{
    g_autofree char *plain = g_canonicalize_filename(path, NULL);
    g_autofree char *temporary = g_strconcat(plain, ".XXXXXX", NULL);
    if (!is_replaceable(plain, patterns, error))
        return NULL;
    if (!g_mkdtemp_full(temporary, 0777)) {
        error_set_errno(error, "cannot write %s", path);
        return NULL;
    }
    struct folder *folder = g_new0(struct folder, 1);
    folder->path = g_steal_pointer(&plain);
    folder->temporary = g_steal_pointer(&temporary);
    folder->files = g_ptr_array_new_with_free_func(g_free);
    return folder;
}

struct printer *folder_add(struct folder *folder, const char *name)
{
    g_autofree char *path = g_build_filename(folder->temporary, name, NULL);
    struct printer *file = g_new0(struct printer, 1);
    file->stream = fopen(path, "wxe");
    if (!file->stream)
        folder->failure = errno;
    g_ptr_array_add(folder->files, file);
    return file;
}

static void remove_folder(const char *path)
{
    g_autoptr(GDir) listing = g_dir_open(path, 0, NULL);
    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        g_autofree char *file = g_build_filename(path, name, NULL);
        g_unlink(file);
    }
    g_rmdir(path);
}

bool folder_close(struct folder *folder, struct error *error)
{
    for (guint i = 0; i < folder->files->len; i++) {
        struct printer *file = folder->files->pdata[i];
        printer_flush(file);
        if (file->stream && (ferror(file->stream) | fclose(file->stream)))
            folder->failure = errno ? errno : EIO;
    }
    if (!folder->failure) {
        remove_folder(folder->path);
        folder->failure = rename(folder->temporary, folder->path) == 0 ? 0 : errno;
    }
    bool written = !folder->failure;
    if (!written) {
        remove_folder(folder->temporary);
        errno = folder->failure;
        error_set_errno(error, "cannot write %s", folder->path);
    }
    g_ptr_array_unref(folder->files);
    g_free(folder->path);
    g_free(folder->temporary);
    g_free(folder);
    return written;
}
