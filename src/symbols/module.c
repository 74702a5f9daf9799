#include "symbols/module_private.h"

#include "symbols/arm_starts.h"
#include "symbols/cfi.h"
#include "symbols/debug_info.h"
#include "symbols/site.h"

#include <string.h>
#include <unistd.h>

struct module *module_new(const struct store_options *options,
                          const struct module_identity *identity)
{
    struct module *module = g_new0(struct module, 1);
    module->strings = g_string_chunk_new(1024);
    module->identity = *identity;
    module->identity.path = g_string_chunk_insert(module->strings, identity->path);
    if (identity->live_path)
        module->identity.live_path = g_string_chunk_insert(module->strings, identity->live_path);
    if (identity->build_id_size)
        module->identity.build_id = (const uint8_t *)g_string_chunk_insert_len(
            module->strings, (const char *)identity->build_id, (gssize)identity->build_id_size);
    module->search = (struct file_search){
        .options = options,
        .identity = &module->identity,
        .tried = g_ptr_array_new_null_terminated(1, g_free, true),
        .rejection = MODULE_MISSING,
    };
    module->live_fd = -1;
    symbol_table_init(&module->symbols);
    return module;
}

void module_free(struct module *module)
{
    idmap_free(&module->sites, site_free);
    idmap_free(&module->sources, g_free);
    idmap_free(&module->names, NULL);
    idmap_free(&module->variable_names, NULL);
    cfi_free(module->cfi);
    g_clear_pointer(&module->call_targets, g_array_unref);
    debug_info_free(module->info);
    symbol_table_clear(&module->symbols);
    elf_file_free(module->mini_debug);
    elf_file_free(module->debug);
    elf_file_free(module->code);
    if (module->live_fd >= 0)
        close(module->live_fd);
    g_ptr_array_unref(module->search.tried);
    g_free(module->search.reason);
    g_free(module->kernel_text);
    g_string_chunk_free(module->strings);
    g_free(module);
}

bool module_function_start(struct module *module, uint64_t address, uint64_t *start)
{
    return cfi_function_start(module, address, start) || arm_function_start(module, address, start);
}

const struct elf_file *module_code_file(struct module *module)
{
    if (!module->code_sought) {
        module->code_sought = true;
        module->code = search_code_file(&module->search, module->live_fd);
        module->live_fd = -1;
        if (module->code) { /* the wrong files met on the way no longer matter */
            g_clear_pointer(&module->search.reason, g_free);
            module->search.rejection = MODULE_MISSING;
        }
    }
    return module->code;
}

const struct elf_file *module_debug_file(struct module *module)
{
    if (!module->debug_sought) {
        module->debug_sought = true;
        const struct elf_file *code = module_code_file(module);
        if (!dwarf_view_has(code, "info") || !elf_file_section(code, ".symtab"))
            module->debug = search_debug_file(&module->search, code);
    }
    return module->debug;
}

const struct elf_file *module_layout(struct module *module)
{
    const struct elf_file *code = module_code_file(module);
    return code ? code : module_debug_file(module);
}

static struct symbol_table *symbols_of(struct module *module)
{
    struct symbol_table *table = &module->symbols;
    if (module->symbols_loaded)
        return table;
    module->symbols_loaded = true;
    if (module->kernel_text) {
        module->has_all_symbols = symbol_table_add_text(table, module->kernel_text) > 0;
        return table;
    }
    const struct elf_file *code = module_code_file(module);
    module->has_all_symbols = symbol_table_add_full(table, code) ||
                              symbol_table_add_full(table, module_debug_file(module));
    if (code && !module->has_all_symbols) {
        symbol_table_add_exported(table, code);
        module->mini_debug = elf_file_mini_debug(code);
        module->has_all_symbols = symbol_table_add_full(table, module->mini_debug);
    }
    symbol_table_add_stubs(table, code);
    return table;
}

static struct debug_info *debug_info_of(struct module *module)
{
    if (module->info_sought)
        return module->info;
    module->info_sought = true;
    const struct elf_file *file = module_code_file(module);
    if (!dwarf_view_has(file, "info"))
        file = module_debug_file(module);
    if (!dwarf_view_has(file, "info"))
        return NULL;
    module->info = debug_info_open(file, module->strings);
    Dwarf *dwarf = debug_info_dwarf(module->info);
    struct elf_file *shared = dwarf ? search_shared_file(&module->search, file, dwarf) : NULL;
    if (shared)
        debug_info_set_shared(module->info, shared);
    return module->info;
}

void module_ignore_debug_data(struct module *module)
{
    module->info_sought = true;
}

const char *module_path(const struct module *module)
{
    return module->identity.path;
}

const char *module_name(const struct module *module)
{
    const char *slash = strrchr(module->identity.path, '/');
    return slash ? slash + 1 : module->identity.path;
}

struct abi module_abi(struct module *module)
{
    const struct elf_file *file = module_layout(module);
    return file ? file->abi : module->identity.abi;
}

static const char *name_of(struct module *module, const struct symbol *symbol)
{
    if (!symbol)
        return NULL;
    char *name = idmap_get(&module->names, (uintptr_t)symbol);
    if (!name) {
        g_autofree char *demangled = symbol_source_name(symbol->name);
        name = g_string_chunk_insert_const(module->strings, demangled);
        idmap_put(&module->names, (uintptr_t)symbol, name);
    }
    return name;
}

const struct symbol *module_function_symbol(struct module *module, uint64_t address)
{
    return symbol_at(&symbols_of(module)->functions, address);
}

const GArray *module_function_symbols(struct module *module)
{
    return symbols_of(module)->functions.symbols;
}

bool module_has_inlined(struct module *module, const char *pattern)
{
    struct debug_info *info = debug_info_of(module);
    g_autofree char *name = g_strndup(pattern, strcspn(pattern, "("));
    const char *last_scope = g_strrstr(name, "::");
    return info && debug_has_inlined(debug_info_dwarf(info), last_scope ? last_scope + 2 : name);
}

const char *module_function(struct module *module, uint64_t address)
{
    return name_of(module, module_function_symbol(module, address));
}

const struct source_frames *module_source(struct module *module, uint64_t address)
{
    struct source_frames *source = idmap_get(&module->sources, address);
    if (source)
        return source;
    g_autoptr(GArray) frames = g_array_new(false, true, sizeof(struct source_frame));
    struct debug_info *info = debug_info_of(module);
    if (info)
        debug_info_frames(info, address, frames);
    g_array_set_size(frames, MAX(frames->len, 1));
    /* The symbol has the class and namespace, which debug data omits for a static function. */
    const struct symbol *symbol = module_function_symbol(module, address);
    struct source_frame *outermost = &g_array_index(frames, struct source_frame, frames->len - 1);
    if (symbol)
        outermost->function = name_of(module, symbol);
    g_autofree char *unit =
        symbol && !outermost->scope ? symbol_unit(&module->symbols, symbol) : NULL;
    if (unit)
        outermost->scope = g_string_chunk_insert_const(module->strings, unit);

    size_t size = frames->len * sizeof(struct source_frame);
    source = g_malloc(sizeof(*source) + size);
    source->count = frames->len;
    memcpy(source->frames, frames->data, size);
    idmap_put(&module->sources, address, source);
    return source;
}

const char *module_variable(struct module *module, uint64_t address, uint64_t *offset)
{
    const struct symbol *symbol = symbol_at(&symbols_of(module)->variables, address);
    if (!symbol)
        return NULL;
    *offset = address - symbol->range.start;
    char *name = idmap_get(&module->variable_names, symbol->range.start);
    if (!name) {
        g_autofree char *plain = symbol_source_name(symbol->name);
        g_autofree char *unit =
            symbol->unit && symbol_variable_has_namesake(&module->symbols, symbol)
                ? symbol_unit(&module->symbols, symbol)
                : NULL;
        g_autofree char *with_unit = unit ? g_strdup_printf("%s (%s)", plain, unit) : NULL;
        name = g_string_chunk_insert_const(module->strings, unit ? with_unit : plain);
        idmap_put(&module->variable_names, symbol->range.start, name);
    }
    return name;
}

bool module_find_symbol(struct module *module, const char *name, uint64_t *address, uint64_t *size)
{
    struct symbol_table *table = symbols_of(module);
    const struct symbol *symbol = symbol_named(&table->variables, name);
    symbol = symbol ? symbol : symbol_named(&table->functions, name);
    if (!symbol)
        return false;
    *address = symbol->range.start;
    if (size)
        *size = symbol->is_label ? 0 : symbol->range.end - symbol->range.start;
    return true;
}

bool module_find_member(struct module *module, const char *type, const char *member,
                        struct member_layout *layout)
{
    struct debug_info *info = debug_info_of(module);
    return info && debug_find_member(debug_info_dwarf(info), type, member, layout);
}

const uint8_t *module_bytes(struct module *module, uint64_t address, size_t *size)
{
    return elf_file_bytes(module_code_file(module), address, size);
}

bool module_code_range(struct module *module, size_t index, uint64_t *address, uint64_t *size)
{
    const struct elf_file *file = module_layout(module);
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; file && (section = elf_nextscn(file->elf, section));) {
        if (gelf_getshdr(section, &header) && header.sh_flags & SHF_EXECINSTR && header.sh_size &&
            index-- == 0) {
            *address = header.sh_addr;
            *size = header.sh_size;
            return true;
        }
    }
    return false;
}

struct module_status module_status(struct module *module)
{
    symbols_of(module);
    const struct file_search *search = &module->search;
    struct module_status status = {
        .file = module->code ? module->code->path : NULL,
        .debug_file = module->debug ? module->debug->path : NULL,
        .notice = module->info ? debug_info_notice(module->info) : NULL,
        .tried = (const char *const *)search->tried->pdata,
    };
    if (module->has_all_symbols) {
        status.state = MODULE_NAMED;
    } else if (module->kernel_text) {
        status.state = MODULE_MISSING;
        status.reason = "the kernel's symbol list has no addresses (see kernel.kptr_restrict)";
    } else if (module->code) {
        g_autofree char *reason =
            g_strconcat("it is stripped, and ",
                        search->reason ? search->reason : "no debug file was found", NULL);
        status.state = MODULE_STRIPPED;
        status.reason = g_string_chunk_insert_const(module->strings, reason);
    } else {
        status.state = search->rejection;
        status.reason = search->reason ? search->reason : "the file was not found";
    }
    return status;
}
