#include "symbols/store.h"

#include "symbols/module_private.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

struct symbol_store {
    struct store_options options;
    GHashTable *modules; /* by a text that spells out their identity */
};

struct symbol_store *store_new(const struct store_options *options)
{
    struct symbol_store *store = g_new0(struct symbol_store, 1);
    if (options) {
        store->options = *options;
        store->options.sysroot = g_strdup(options->sysroot);
        store->options.debug_dirs = (const char *const *)g_strdupv((char **)options->debug_dirs);
    }
    store->modules =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)module_free);
    return store;
}

void store_free(struct symbol_store *store)
{
    if (!store)
        return;
    g_hash_table_unref(store->modules);
    g_free((char *)store->options.sysroot);
    g_strfreev((char **)store->options.debug_dirs);
    g_free(store);
}

struct module *store_module(struct symbol_store *store, const struct module_identity *identity)
{
    g_autofree char *build_id = g_base64_encode(identity->build_id, identity->build_id_size);
    g_autofree char *key = g_strdup_printf("file %u %s %" PRIu32 " %" PRIu64 " %" PRId64 " %s",
                                           identity->abi.machine, build_id, identity->code_crc,
                                           identity->size, identity->modified_s, identity->path);
    struct module *module = g_hash_table_lookup(store->modules, key);
    if (!module) {
        module = module_new(&store->options, identity);
        g_hash_table_insert(store->modules, g_steal_pointer(&key), module);
    }
    /* A short-lived process may be gone already, and the next one to map the file still there. */
    if (identity->live_path && !module->code_sought && module->live_fd < 0) {
        int fd = elf_open_regular(identity->live_path);
        if (fd < 0 || elf_can_hold_open(fd))
            module->live_fd = fd;
        else
            close(fd);
    }
    return module;
}

/* Adds a module whose content is at hand, under `key` or, if that is NULL, a key of its own. */
static struct module *add_given(struct symbol_store *store, char *key, const char *path,
                                struct elf_file *file)
{
    struct module *module = module_new(&store->options, &(struct module_identity){.path = path});
    module->code_sought = true;
    module->debug_sought = !file;
    module->code = file;
    g_hash_table_insert(store->modules, key ? key : g_strdup_printf("%p", (void *)module), module);
    return module;
}

struct module *store_image(struct symbol_store *store, const char *name, const void *bytes,
                           size_t size)
{
    g_autofree char *digest = g_compute_checksum_for_data(G_CHECKSUM_SHA1, bytes, size);
    g_autofree char *key = g_strconcat("image ", digest, name, NULL);
    struct module *module = g_hash_table_lookup(store->modules, key);
    if (module)
        return module;
    struct error error;
    struct elf_file *file = elf_file_from_bytes(bytes, size, name, &error);
    module = add_given(store, g_steal_pointer(&key), name, file);
    if (!file)
        search_reject(&module->search, MODULE_DAMAGED, name, error.text);
    return module;
}

static struct elf_file *open_named(const char *path, struct error *error)
{
    errno = 0;
    int fd = elf_open_regular(path);
    if (fd < 0) {
        error_format(error, "cannot read %s: %s", path, errno ? g_strerror(errno) : "not a file");
        return NULL;
    }
    struct error phrase;
    struct elf_file *file = elf_file_from_fd(fd, path, &phrase);
    if (!file)
        error_format(error, "%s %s", path, phrase.text);
    return file;
}

struct module *store_open(struct symbol_store *store, const char *path, struct error *error)
{
    struct elf_file *file = open_named(path, error);
    if (file && !elf_file_segment(file, PT_LOAD, 0)) {
        error_format(error, "%s is not a linked program", path);
        g_clear_pointer(&file, elf_file_free);
    }
    return file ? add_given(store, NULL, path, file) : NULL;
}

struct module *store_kernel_text(struct symbol_store *store, const char *text, size_t size)
{
    struct module *module = add_given(store, NULL, "[kernel]", NULL);
    module->kernel_text = g_strndup(size ? text : "", size);
    return module;
}

struct module *store_open_kernel(struct symbol_store *store, const char *path, struct error *error)
{
    struct elf_file *file = open_named(path, error);
    if (file)
        return add_given(store, NULL, "[kernel]", file);
    g_autofree char *text = NULL;
    size_t size;
    if (!g_file_test(path, G_FILE_TEST_IS_REGULAR) ||
        !g_file_get_contents(path, &text, &size, NULL) || g_str_has_prefix(text, ELFMAG))
        return NULL;
    struct module *module = store_kernel_text(store, text, size);
    if (module_status(module).state == MODULE_NAMED)
        return module;
    error_format(error, "%s is neither a vmlinux nor a symbol list with addresses", path);
    return NULL;
}
