/* Runs a compiler with the options that make it call a hook at each access, and links the hooks. */
#include "cli/command.h"

#include <glib.h>
#include <glib/gstdio.h>
#include <libiberty/libiberty.h>
#include <string.h>
#include <sys/wait.h>

/* The hooks are compiled by the user's compiler, since only that knows the target's ABI. */
#define EMBED(name, file)                                                                   \
    __asm__(".section .rodata\n" #name ": .incbin \"" REBUILT_FOLDER "/" file "\"\n.byte 0" \
            "\n.previous");                                                                 \
    extern const char name[] /* NOLINT(bugprone-macro-parentheses) */

EMBED(hooks_source, "hooks.c");
EMBED(hooks_header, "hook_table.h");

/* Given to GCC's driver, the option would also link ThreadSanitizer's library. */
#define GCC_SPECS "*cc1_options:\n+ -fsanitize=thread\n"

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* What a command line asks of the compiler. */
struct request {
    GPtrArray *compiler; /* its words, and the options that choose the target */
    guint compiler_words;
    bool has_input, links, has_debug_option;
};

struct compiler {
    char *macros; /* that it defines, which tell its make, version and target */
    bool is_clang;
    unsigned version; /* 408 for 4.8 */
};

static void add_words(GPtrArray *command, const char *const *words)
{
    for (; *words; words++)
        g_ptr_array_add(command, g_strdup(*words));
}

static GPtrArray *copy_words(const GPtrArray *words, guint count)
{
    GPtrArray *copy = g_ptr_array_new_with_free_func(g_free);
    for (guint i = 0; i < count; i++)
        g_ptr_array_add(copy, g_strdup(words->pdata[i]));
    return copy;
}

static bool matches_any(const char *word, const char *const *patterns)
{
    while (*patterns && !g_pattern_match_simple(*patterns, word))
        patterns++;
    return *patterns;
}

/* Reading the command line. */

static bool take_option(struct request *request, char ***at, struct error *error)
{
    const char *word = **at;
    const bool has_value =
        (*at)[1] && matches_any(word, WORDS("-o", "-x", "-I", "-L", "-D", "-U", "-B", "-T", "-u",
                                            "-z", "-MF", "-MT", "-MQ", "-X*", "-mllvm", "-target",
                                            "--sysroot", "--param", "-include", "-imacros",
                                            "-isystem", "-iquote", "-idirafter", "-isysroot"));
    if (matches_any(word,
                    WORDS("-fsanitize=*thread*", "-fsanitize=*address*", "-fsanitize=*memory*")))
        return error_set(error, "%s cannot be used with stint cc", word);
    if (matches_any(word, WORDS("-m*", "-EB", "-EL", "-B*", "-target", "--target=*", "--sysroot*",
                                "--gcc-toolchain=*")))
        add_words(request->compiler, WORDS(word, has_value ? (*at)[1] : NULL));
    if (strcmp(word, "-latomic") == 0)
        add_words(request->compiler, WORDS("-DWITH_LIBATOMIC"));
    request->links &=
        !matches_any(word, WORDS("-c", "-S", "-E", "-M", "-MM", "-r", "-fsyntax-only"));
    request->has_debug_option |=
        matches_any(word, WORDS("-g", "-g?", "-ggdb*", "-gdwarf*", "-gline*"));
    *at += has_value;
    return true;
}

static bool is_header(const char *path)
{
    return matches_any(path, WORDS("*.h", "*.hh", "*.hpp", "*.hxx"));
}

static bool read_request(struct request *request, char **words, struct error *error)
{
    const char *const *launchers = WORDS("ccache", "sccache", "distcc", "icecc", "zig");
    bool only_headers = true;
    for (bool launches = true; launches && *words; words++) {
        g_autofree char *name = g_path_get_basename(*words);
        add_words(request->compiler, WORDS(*words));
        launches = matches_any(name, launchers);
    }
    request->compiler_words = request->compiler->len;
    request->links = true;
    /* The words of any @FILE count too. The first word stands for the program. */
    char **given = dupargv(words - 1);
    char **all = given;
    int count = countargv(all);
    expandargv(&count, &all);
    bool is_sound = true;
    for (char **at = all + 1; is_sound && *at; at++) {
        const bool is_input = **at != '-' || !(*at)[1];
        const bool is_header_language =
            matches_any(*at, WORDS("-x*-header")) ||
            (strcmp(*at, "-x") == 0 && at[1] && strstr(at[1], "-header"));
        request->has_input |= is_input;
        request->links &= !is_header_language;
        only_headers &= !is_input || is_header(*at);
        is_sound = is_input || take_option(request, &at, error);
    }
    request->links &= !only_headers;
    if (all != given)
        freeargv(all);
    freeargv(given);
    return is_sound;
}

/* Running the compiler. */

/* With `output`, it reads nothing and must succeed. Returns its exit status, or -1. */
static int run_compiler(GPtrArray *command, char **output, struct error *error)
{
    g_autoptr(GError) failure = NULL;
    g_autofree char *complaint = NULL;
    int status;
    g_ptr_array_add(command, NULL);
    /* A parallel make passes descriptors down to its children. */
    if (!g_spawn_sync(NULL, (char **)command->pdata, NULL,
                      G_SPAWN_SEARCH_PATH | G_SPAWN_LEAVE_DESCRIPTORS_OPEN |
                          (output ? 0 : G_SPAWN_CHILD_INHERITS_STDIN),
                      NULL, NULL, output, output ? &complaint : NULL, &status, &failure)) {
        error_set(error, "%s", failure->message);
        return -1;
    }
    if (output && status) {
        error_set(error, "%s failed: %.*s", (char *)command->pdata[0],
                  (int)strcspn(complaint, "\n"), complaint);
        return -1;
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

static unsigned macro_number(const char *macros, const char *name)
{
    g_autofree char *definition = g_strdup_printf("#define %s ", name);
    const char *found = strstr(macros, definition);
    return found ? (unsigned)g_ascii_strtoull(found + strlen(definition), NULL, 10) : 0;
}

static bool identify(struct compiler *compiler, const struct request *request, struct error *error)
{
    g_autoptr(GPtrArray) command = copy_words(request->compiler, request->compiler->len);
    add_words(command, WORDS("-dM", "-E", "-x", "c", "/dev/null", "-x", "none"));
    if (run_compiler(command, &compiler->macros, error) < 0)
        return false;
    const char *macros = compiler->macros;
    compiler->is_clang = macro_number(macros, "__clang__");
    compiler->version = compiler->is_clang ? 100 * macro_number(macros, "__clang_major__")
                                           : 100 * macro_number(macros, "__GNUC__") +
                                                 macro_number(macros, "__GNUC_MINOR__");
    return compiler->version >= 408 ||
           error_set(error, "%s has no hooks for accesses: that takes GCC 4.8 or Clang 5, or later",
                     (char *)command->pdata[0]);
}

/* The hooks' object and GCC's specs. */

static const char *const kit_files[] = {"hooks.c", "hook_table.h", "specs", "hooks.o"};

static void remove_kit(const char *folder)
{
    for (size_t i = 0; i < G_N_ELEMENTS(kit_files); i++) {
        g_autofree char *path = g_build_filename(folder, kit_files[i], NULL);
        g_unlink(path);
    }
    g_rmdir(folder);
}

static bool make_kit(const char *folder, const struct request *request, struct error *error)
{
    const char *const texts[] = {hooks_source, hooks_header, GCC_SPECS};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        g_autofree char *path = g_build_filename(folder, kit_files[i], NULL);
        if (!g_file_set_contents_full(path, texts[i], -1, G_FILE_SET_CONTENTS_NONE, 0666, NULL))
            return error_set_errno(error, "cannot write %s", path);
    }
    g_autofree char *source = g_build_filename(folder, "hooks.c", NULL);
    g_autofree char *object = g_build_filename(folder, "hooks.o", NULL);
    g_autofree char *output = NULL;
    g_autoptr(GPtrArray) command = copy_words(request->compiler, request->compiler->len);
    add_words(command, WORDS("-O2", "-fPIC", "-w", "-fno-stack-protector", "-ffunction-sections",
                             "-c", "-x", "c", source, "-x", "none", "-o", object));
    return run_compiler(command, &output, error) == 0;
}

static char *kept_kit_path(const struct compiler *compiler, const struct request *request)
{
    g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_SHA1);
    const char *const texts[] = {hooks_source, hooks_header, compiler->macros};
    for (size_t i = 0; i < G_N_ELEMENTS(texts) + request->compiler->len; i++) {
        const char *text =
            i < G_N_ELEMENTS(texts) ? texts[i] : request->compiler->pdata[i - G_N_ELEMENTS(texts)];
        g_checksum_update(sum, (const guchar *)text, (gssize)strlen(text) + 1);
    }
    return g_build_filename(g_get_user_cache_dir(), "stint", "cc", g_checksum_get_string(sum),
                            NULL);
}

/* Returns its folder, or NULL. It is kept for the next link if it can be, since a configure script
 * links hundreds of times. Else it `is_temporary`. */
static char *find_kit(const struct compiler *compiler, const struct request *request,
                      bool *is_temporary, struct error *error)
{
    g_autofree char *kept = kept_kit_path(compiler, request);
    g_autofree char *object = g_build_filename(kept, "hooks.o", NULL);
    g_autofree char *parent = g_path_get_dirname(kept);
    g_autofree char *fresh = g_strconcat(kept, "-XXXXXX", NULL);
    if (g_access(object, R_OK) == 0)
        return g_steal_pointer(&kept);
    if (g_mkdir_with_parents(parent, 0700) != 0 || !g_mkdtemp(fresh)) {
        g_free(fresh);
        if (!(fresh = g_dir_make_tmp("stint-cc-XXXXXX", NULL))) {
            error_set_errno(error, "cannot make a folder in %s", g_get_tmp_dir());
            return NULL;
        }
    }
    if (!make_kit(fresh, request, error)) {
        remove_kit(fresh);
        return NULL;
    }
    *is_temporary = g_rename(fresh, kept) != 0;
    return *is_temporary ? g_steal_pointer(&fresh) : g_steal_pointer(&kept);
}

/* The options. */

static void add_clang_options(GPtrArray *command, unsigned version)
{
    add_words(command, WORDS("-Qunused-arguments", "-Xclang", "-fsanitize=thread", "-mllvm",
                             "-tsan-instrument-func-entry-exit=0"));
    /* Or `count++` would be only a write. */
    if (version >= 1200)
        add_words(command, WORDS("-mllvm", "-tsan-instrument-read-before-write"));
}

static void add_gcc_options(GPtrArray *command, unsigned version, const char *kit)
{
    /* GCC would put its own code, with no hooks, in place of these. */
    static const char *const routines[] = {"memcpy", "mempcpy", "memmove", "memset", "bzero",
                                           "memcmp", "bcmp",    "memchr",  "strcmp", "strncmp",
                                           "strcpy", "stpcpy",  "strncpy", "strcat", "strncat"};
    g_ptr_array_add(command, kit ? g_strconcat("-specs=", kit, "/specs", NULL)
                                 : g_strdup("-fsanitize=thread"));
    for (size_t i = 0; i < G_N_ELEMENTS(routines); i++)
        g_ptr_array_add(command, g_strconcat("-fno-builtin-", routines[i], NULL));
    if (version >= 1100)
        add_words(command, WORDS("--param=tsan-instrument-func-entry-exit=0", "-Wno-tsan"));
}

/* The hooks' object goes first, so that the user's libraries come after it. The options go last, to
 * override the user's. */
static void add_all(GPtrArray *command, const struct request *request,
                    const struct compiler *compiler, const char *const *arguments, const char *kit)
{
    if (kit)
        g_ptr_array_add(command, g_build_filename(kit, "hooks.o", NULL));
    add_words(command, arguments);
    if (compiler->is_clang)
        add_clang_options(command, compiler->version);
    else
        add_gcc_options(command, compiler->version, kit);
    /* The link would generate code without hooks; a tail call hides who called; and the C library's
     * fortified functions are not checked. */
    add_words(command, WORDS("-fno-lto", "-fno-optimize-sibling-calls", "-U_FORTIFY_SOURCE",
                             request->has_debug_option ? NULL : "-g"));
}

static int compile(const struct request *request, char **words, struct error *error)
{
    const char *const *arguments = (const char *const *)words + request->compiler_words;
    g_autoptr(GPtrArray) command = copy_words(request->compiler, request->compiler_words);
    if (!request->has_input) {
        add_words(command, arguments);
        return run_compiler(command, NULL, error);
    }
    struct compiler compiler = {0};
    bool is_temporary = false;
    g_autofree char *kit = NULL;
    int status = -1;
    if (identify(&compiler, request, error) &&
        (!request->links || (kit = find_kit(&compiler, request, &is_temporary, error)))) {
        add_all(command, request, &compiler, arguments, kit);
        status = run_compiler(command, NULL, error);
    }
    if (is_temporary)
        remove_kit(kit);
    g_free(compiler.macros);
    return status;
}

static int run(char **operands)
{
    struct error error;
    g_autoptr(GPtrArray) compiler = g_ptr_array_new_with_free_func(g_free);
    struct request request = {compiler};
    if (!read_request(&request, operands, &error))
        return fail_usage(&error);
    const int status = compile(&request, operands, &error);
    return status < 0 ? fail(&error) : status;
}

const struct command command_cc = {
    .name = "cc",
    .operands = "COMPILER [ARGUMENT]...",
    .summary = "Compile and link with hooks for checking races, accesses and caches.",
    .details =
        "The compiler is GCC or Clang, for C or C++ and any CPU. What it builds runs normally "
        "unless it is recorded with -e +races, +accesses or +cache, and can be linked with "
        "libraries that were not built in this way.",
    .examples = "stint cc gcc -O2 -pthread -o app app.c\n"
                "make CC=\"stint cc arm-linux-gnueabi-gcc\"\n"
                "CC=\"stint cc clang\" CXX=\"stint cc clang++\" cmake -B build",
    .rank = 71,
    .least_operands = 1,
    .runs_command = true,
    .run = run,
};
