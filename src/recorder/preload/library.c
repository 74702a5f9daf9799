#include "recorder/preload/library.h"

#include "base/cursor.h"
#include "base/file.h"
#include "format/area.h"

#include <dirent.h>
#include <elf.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SCRIPT_DEPTH_MOST 4

struct executable {
    char head[256];
    struct stat status;
    bool is_elf, is_32_bit, is_big_endian;
    unsigned machine;
    char loader[PATH_MAX]; /* empty if it is static */
};

static void read_loader(int fd, struct executable *file)
{
    const size_t word = file->is_32_bit ? 4 : 8;
    struct cursor header = cursor_over(file->head, sizeof file->head, file->is_big_endian);
    cursor_bytes(&header, EI_NIDENT + 2);
    file->machine = (unsigned)cursor_uint(&header, 2);
    cursor_bytes(&header, 4 + word);
    uint64_t at = cursor_uint(&header, word);
    cursor_bytes(&header, word + 6);
    uint64_t size = cursor_uint(&header, 2);
    for (uint64_t left = cursor_uint(&header, 2); left > 0; left--, at += size) {
        uint8_t bytes[16];
        struct cursor segment = cursor_over(bytes, sizeof bytes, file->is_big_endian);
        if (pread(fd, bytes, sizeof bytes, (off_t)at) != sizeof bytes)
            return;
        if (cursor_uint(&segment, 4) != PT_INTERP)
            continue;
        cursor_bytes(&segment, word - 4);
        if (pread(fd, file->loader, sizeof file->loader - 1, (off_t)cursor_uint(&segment, word)) <
            0)
            return;
    }
}

static bool read_executable(const char *path, struct executable *file)
{
    memset(file, 0, sizeof *file);
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return false;
    bool ok = fstat(fd, &file->status) == 0 && read(fd, file->head, sizeof file->head - 1) >= 0;
    file->is_elf = memcmp(file->head, ELFMAG, SELFMAG) == 0;
    file->is_32_bit = file->head[EI_CLASS] == ELFCLASS32;
    file->is_big_endian = file->head[EI_DATA] == ELFDATA2MSB;
    if (file->is_elf)
        read_loader(fd, file);
    close(fd);
    return ok;
}

/* Follows "#!" as the kernel does; any other text is run by the shell. `path` becomes the result's.
 */
static bool read_what_runs(char path[PATH_MAX], struct executable *file, struct error *error)
{
    for (int depth = 0; depth <= SCRIPT_DEPTH_MOST; depth++) {
        if (!read_executable(path, file))
            return error_set_errno(error, "cannot read %s", path);
        if (file->is_elf)
            return true;
        const char *name = memcmp(file->head, "#!", 2) == 0 ? file->head + 2 : "/bin/sh";
        name += strspn(name, " \t");
        snprintf(path, PATH_MAX, "%.*s", (int)strcspn(name, " \t\n"), name);
    }
    return error_set(error, "%s is not a program", path);
}

static const char *last_part(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static bool check_loadable(const char *path, const struct executable *file, struct error *error)
{
    const char *name = last_part(path);
    bool is_loader = strncmp(name, "ld-", 3) == 0 || strncmp(name, "ld.so", 5) == 0;
    if (!*file->loader && !is_loader)
        return error_set(error, "%s is statically linked", name);
    if ((file->status.st_mode & S_ISUID && file->status.st_uid != getuid()) ||
        (file->status.st_mode & S_ISGID && file->status.st_gid != getgid()))
        return error_set(error, "%s is setuid or setgid", name);
    return true;
}

static bool take_if_suits(struct preload_library *library, const char *path,
                          const struct executable *program)
{
    struct executable file;
    library->is_32_bit = program->is_32_bit;
    return read_executable(path, &file) && file.is_elf && file.machine == program->machine &&
           file.is_32_bit == program->is_32_bit && file.is_big_endian == program->is_big_endian &&
           realpath(path, library->path);
}

static bool search_folder(struct preload_library *library, const char *folder, const char *inner,
                          const struct executable *program)
{
    /* A host sends the second word size's to a board under the second name. */
    static const char *const endings[] = {".so", "-32.so"};
    const int stem = (int)strcspn(library->name, ".");
    char path[2 * PATH_MAX];
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        snprintf(path, sizeof path, "%s/%s/%.*s%s", folder, inner, stem, library->name, endings[i]);
        if (take_if_suits(library, path, program))
            return true;
    }
    return false;
}

/* The build tree and an installation, each with its agents for a program of another word size. */
static bool search_folders(struct preload_library *library, const char *own_folder,
                           const struct executable *program)
{
    static const char *const agents[] = {"agents", "../lib/stint/agents"};
    bool found = search_folder(library, own_folder, ".", program) ||
                 search_folder(library, own_folder, "../lib/stint", program);
    for (size_t i = 0; i < COUNT_OF(agents) && !found; i++) {
        char path[PATH_MAX + 32];
        snprintf(path, sizeof path, "%s/%s", own_folder, agents[i]);
        DIR *cpus = opendir(path);
        for (const struct dirent *cpu; cpus && !found && (cpu = readdir(cpus));)
            found = search_folder(library, path, cpu->d_name, program);
        if (cpus)
            closedir(cpus);
    }
    return found;
}

bool preload_library_find(struct preload_library *library, const struct program *program,
                          unsigned classes, struct error *error)
{
    library->name = preload_library_name(classes);
    char *path = library->program;
    char own_folder[PATH_MAX] = "";
    struct executable file;
    snprintf(path, PATH_MAX, "%s", program->path);
    if (!read_what_runs(path, &file, error) || !check_loadable(path, &file, error))
        return false;
    memcpy(library->loader, *file.loader ? file.loader : path, PATH_MAX);
    if (readlink("/proc/self/exe", own_folder, sizeof own_folder - 1) <= 0 || *own_folder != '/')
        return error_set_errno(error, "cannot read /proc/self/exe");
    *strrchr(own_folder, '/') = '\0';
    if (!search_folders(library, own_folder, &file))
        return error_set(error,
                         "%s/ has no %s for %s, a %d-bit program; `make agents` "
                         "builds one for each CPU",
                         own_folder, library->name, last_part(path), file.is_32_bit ? 32 : 64);
    if (strchr(library->path, ':'))
        return error_set(error, "the loader cannot preload %s: it has a colon", library->path);
    return true;
}

bool preload_library_shares_loader(const struct preload_library *library, const char *path)
{
    struct executable file;
    struct stat one;
    struct stat other;
    return read_executable(path, &file) && stat(file.loader, &one) == 0 &&
           stat(library->loader, &other) == 0 && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino;
}

static void prepend(struct program *program, const char *name, const char *item)
{
    const char *old = getenv(name);
    struct buffer value = {0};
    buffer_append(&value, item, strlen(item));
    if (old && *old) {
        buffer_append(&value, ":", 1);
        buffer_append(&value, old, strlen(old));
    }
    buffer_append(&value, "", 1);
    program_setenv(program, name, (const char *)value.bytes);
    buffer_free(&value);
}

void preload_library_use(const struct preload_library *library, struct program *program)
{
    /* LD_PRELOAD is split at spaces too, and the search path is not. */
    if (strchr(library->path, ' ')) {
        struct preload_library folder = *library;
        *strrchr(folder.path, '/') = '\0';
        prepend(program, "LD_LIBRARY_PATH", folder.path);
        prepend(program, "LD_PRELOAD", last_part(library->path));
    } else {
        prepend(program, "LD_PRELOAD", library->path);
    }
    prepend(program, "ASAN_OPTIONS", PRELOAD_SANITIZER_OPTION);
}
