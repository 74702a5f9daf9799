#include "symbols/debug_info.h"

#include "base/idmap.h"
#include "symbols/symbol_table.h"

#include <dwarf.h>
#include <elfutils/libdwfl.h>

struct unit_range {
    struct range range;
    Dwarf_Off unit_offset;
};

struct function_range {
    struct range range;
    Dwarf_Die entry;
};

struct unit {
    Dwarf_Die entry;   /* in the main file, which has the line table even if the unit is split */
    GArray *functions; /* of struct function_range */
    const char *directory;
    struct idmap paths; /* libdw's file name, by its address, to the whole path */
};

struct debug_info {
    const struct elf_file *file;
    struct dwarf_view view, shared_view;
    struct elf_file *shared;
    GStringChunk *strings;
    GArray *unit_ranges;
    bool scanned_units;
    struct idmap units; /* by offset */
    struct idmap names; /* libdw's string, by its address, to the demangled name */
    char *notice;
};

static const char *const needed_sections[] = {"info",     "abbrev",      "str",   "line",
                                              "line_str", "str_offsets", "addr",  "aranges",
                                              "ranges",   "rnglists",    "types", NULL};

/* Linkers leave the debug data of discarded functions in place, at address 0 or 1. Firmware has
 * real code just above, which those ranges would otherwise cover. */
static bool is_live(struct range range)
{
    return range.start > 1 && range.start < range.end;
}

static void index_listed_units(struct debug_info *info)
{
    Dwarf_Aranges *list;
    size_t count;
    if (dwarf_getaranges(info->view.dwarf, &list, &count) != 0)
        return;
    for (size_t i = 0; i < count; i++) {
        struct unit_range item;
        Dwarf_Word size;
        if (dwarf_getarangeinfo(dwarf_onearange(list, i), &item.range.start, &size,
                                &item.unit_offset) != 0)
            continue;
        item.range.end = item.range.start + size;
        if (is_live(item.range))
            g_array_append_val(info->unit_ranges, item);
    }
}

/* Clang lists nothing in .debug_aranges, so a miss there means asking each unit that it omits. */
static void index_other_units(struct debug_info *info)
{
    struct idmap listed = {0};
    for (guint i = 0; i < info->unit_ranges->len; i++)
        idmap_put(&listed, g_array_index(info->unit_ranges, struct unit_range, i).unit_offset,
                  info);
    Dwarf_CU *unit = NULL;
    Dwarf_Die entry;
    while (dwarf_get_units(info->view.dwarf, unit, &unit, NULL, NULL, &entry, NULL) == 0) {
        struct unit_range item = {.unit_offset = entry.addr ? dwarf_dieoffset(&entry) : 0};
        Dwarf_Addr base;
        if (!entry.addr || idmap_get(&listed, item.unit_offset))
            continue;
        for (ptrdiff_t at = 0;
             (at = dwarf_ranges(&entry, at, &base, &item.range.start, &item.range.end)) > 0;)
            if (is_live(item.range))
                g_array_append_val(info->unit_ranges, item);
    }
    idmap_free(&listed, NULL);
    ranges_sort(info->unit_ranges);
    info->scanned_units = true;
}

struct debug_info *debug_info_open(const struct elf_file *file, GStringChunk *strings)
{
    struct debug_info *info = g_new0(struct debug_info, 1);
    info->file = file;
    info->strings = strings;
    info->unit_ranges = g_array_new(false, false, sizeof(struct unit_range));
    if (dwarf_view_open(&info->view, file, needed_sections))
        index_listed_units(info);
    else
        info->notice = g_strdup_printf("no lines: the debug data in %s cannot be read (%s)",
                                       file->path, dwarf_errmsg(-1));
    return info;
}

static void free_unit(void *pointer)
{
    struct unit *unit = pointer;
    g_array_unref(unit->functions);
    idmap_free(&unit->paths, NULL);
    g_free(unit);
}

void debug_info_free(struct debug_info *info)
{
    if (!info)
        return;
    idmap_free(&info->units, free_unit);
    idmap_free(&info->names, NULL);
    g_array_unref(info->unit_ranges);
    dwarf_view_close(&info->view);
    dwarf_view_close(&info->shared_view);
    elf_file_free(info->shared);
    g_free(info->notice);
    g_free(info);
}

Dwarf *debug_info_dwarf(const struct debug_info *info)
{
    return info->view.dwarf;
}

void debug_info_set_shared(struct debug_info *info, struct elf_file *shared)
{
    info->shared = shared;
    if (dwarf_view_open(&info->shared_view, shared, needed_sections))
        dwarf_setalt(info->view.dwarf, info->shared_view.dwarf);
}

const char *debug_info_notice(const struct debug_info *info)
{
    return info->notice;
}

static const char *string_of(Dwarf_Die *entry, unsigned name)
{
    Dwarf_Attribute attribute;
    return dwarf_formstring(dwarf_attr_integrate(entry, name, &attribute));
}

static uint64_t number_of(Dwarf_Die *entry, unsigned name)
{
    Dwarf_Attribute attribute;
    Dwarf_Word number;
    return dwarf_formudata(dwarf_attr(entry, name, &attribute), &number) == 0 ? number : 0;
}

bool debug_unit_content(Dwarf_CU *unit, Dwarf_Die *content)
{
    uint8_t type;
    Dwarf_Die split;
    if (dwarf_cu_info(unit, NULL, &type, content, &split, NULL, NULL, NULL) != 0)
        return false;
    if (type == DW_UT_skeleton)
        *content = split;
    return content->addr != NULL;
}

static void index_functions(GArray *functions, Dwarf_Die *parent, int depth)
{
    Dwarf_Die child;
    DEBUG_EACH_CHILD(parent, child)
    {
        int tag = dwarf_tag(&child);
        bool has_code = false;
        if (tag == DW_TAG_subprogram) {
            struct function_range item = {.entry = child};
            Dwarf_Addr base;
            for (ptrdiff_t at = 0;
                 (at = dwarf_ranges(&child, at, &base, &item.range.start, &item.range.end)) > 0;)
                if (is_live(item.range))
                    g_array_append_val(functions, item);
            has_code = !dwarf_hasattr(&child, DW_AT_declaration);
        }
        /* GCC defines a lambda or a local class's method inside the function that holds it. */
        if (depth < MAX_DEBUG_DEPTH && (has_code || tag == DW_TAG_namespace ||
                                        tag == DW_TAG_module || tag == DW_TAG_lexical_block ||
                                        tag == DW_TAG_class_type || tag == DW_TAG_structure_type))
            index_functions(functions, &child, depth + 1);
    }
}

static void note_missing_split(struct debug_info *info, Dwarf_Die *skeleton)
{
    if (info->notice)
        return;
    const char *name = string_of(skeleton, DW_AT_dwo_name);
    name = name ? name : string_of(skeleton, DW_AT_GNU_dwo_name);
    g_autofree char *package = g_strconcat(info->file->path, ".dwp", NULL);
    if (g_file_test(package, G_FILE_TEST_EXISTS))
        info->notice = g_strdup_printf("no inlined functions: %s cannot be used; .dwp files need "
                                       "elfutils 0.191, and this is %s",
                                       package, dwfl_version(NULL));
    else
        info->notice =
            g_strdup_printf("no inlined functions: %s was not found", name ? name : "a .dwo file");
}

static struct unit *unit_at(struct debug_info *info, uint64_t address)
{
    struct unit_range *found = ranges_find(info->unit_ranges, address);
    if (!found && !info->scanned_units) {
        index_other_units(info);
        found = ranges_find(info->unit_ranges, address);
    }
    if (!found)
        return NULL;
    struct unit *unit = idmap_get(&info->units, found->unit_offset);
    Dwarf_Die entry, content;
    if (unit || !dwarf_offdie(info->view.dwarf, found->unit_offset, &entry))
        return unit;
    unit = g_new0(struct unit, 1);
    unit->entry = entry;
    unit->directory = string_of(&entry, DW_AT_comp_dir);
    unit->functions = g_array_new(false, false, sizeof(struct function_range));
    if (debug_unit_content(entry.cu, &content))
        index_functions(unit->functions, &content, 0);
    else
        note_missing_split(info, &entry);
    ranges_sort(unit->functions);
    idmap_put(&info->units, found->unit_offset, unit);
    return unit;
}

static const char *whole_path(struct debug_info *info, struct unit *unit, const char *name)
{
    if (!name || !unit->directory || unit->directory[0] != '/')
        return name;
    char *path = idmap_get(&unit->paths, (uintptr_t)name);
    if (!path) {
        g_autofree char *joined = g_canonicalize_filename(name, unit->directory);
        path = g_string_chunk_insert_const(info->strings, joined);
        idmap_put(&unit->paths, (uintptr_t)name, path);
    }
    return path;
}

static const char *function_name(struct debug_info *info, Dwarf_Die *function)
{
    const char *linked = string_of(function, DW_AT_linkage_name);
    linked = linked ? linked : string_of(function, DW_AT_MIPS_linkage_name);
    /* In C a linkage name is an assembler alias, such as glibc's "__GI_abort". */
    if (!linked || !(g_str_has_prefix(linked, "_Z") || g_str_has_prefix(linked, "_R")))
        return string_of(function, DW_AT_name);
    char *name = idmap_get(&info->names, (uintptr_t)linked);
    if (!name) {
        g_autofree char *demangled = symbol_source_name(linked);
        name = g_string_chunk_insert_const(info->strings, demangled);
        idmap_put(&info->names, (uintptr_t)linked, name);
    }
    return name;
}

/* See `scope` in struct source_frame. libdw's dwarf_decl_file() is of no use here: it fails for
 * file 0 of DWARF 5, and for a split unit, whose files are listed with its skeleton. */
static const char *declaring_file(struct debug_info *info, struct unit *unit, Dwarf_Die *function)
{
    Dwarf_Attribute attribute;
    Dwarf_Word index;
    Dwarf_Die declaring_unit;
    Dwarf_Files *files;
    uint8_t type;
    if (dwarf_hasattr_integrate(function, DW_AT_external))
        return "";
    if (dwarf_formudata(dwarf_attr_integrate(function, DW_AT_decl_file, &attribute), &index) != 0 ||
        dwarf_cu_info(attribute.cu, NULL, &type, &declaring_unit, NULL, NULL, NULL, NULL) != 0 ||
        dwarf_getsrcfiles(type == DW_UT_split_compile ? &unit->entry : &declaring_unit, &files,
                          NULL) != 0)
        return NULL;
    const char *name = whole_path(info, unit, dwarf_filesrc(files, index, NULL, NULL));
    if (!name)
        return NULL;
    /* Two units can reach one header by different relative paths. */
    g_autofree char *plain = g_canonicalize_filename(name, "/");
    return g_string_chunk_insert_const(info->strings, plain);
}

static struct source_frame frame_of(struct debug_info *info, struct unit *unit, Dwarf_Die *function)
{
    return (struct source_frame){function_name(info, function),
                                 .scope = declaring_file(info, unit, function)};
}

/* Moves `scope` to the inlined call or block directly inside it that covers `address`. */
static bool enter_scope(Dwarf_Die *scope, uint64_t address)
{
    Dwarf_Die child;
    DEBUG_EACH_CHILD(scope, child)
    {
        int tag = dwarf_tag(&child);
        if ((tag == DW_TAG_inlined_subroutine || tag == DW_TAG_lexical_block) &&
            dwarf_haspc(&child, address) == 1) {
            *scope = child;
            return true;
        }
    }
    return false;
}

void debug_info_frames(struct debug_info *info, uint64_t address, GArray *frames)
{
    struct unit *unit = info->view.dwarf ? unit_at(info, address) : NULL;
    if (!unit)
        return;
    struct function_range *function = ranges_find(unit->functions, address);
    struct source_frame frame = {0};
    Dwarf_Files *files = NULL;
    if (function) {
        Dwarf_Die scope = function->entry;
        frame = frame_of(info, unit, &scope);
        dwarf_getsrcfiles(&unit->entry, &files, NULL);
        for (int depth = 0; depth < MAX_DEBUG_DEPTH && enter_scope(&scope, address); depth++) {
            if (dwarf_tag(&scope) != DW_TAG_inlined_subroutine)
                continue;
            const char *file =
                dwarf_hasattr(&scope, DW_AT_call_file)
                    ? dwarf_filesrc(files, number_of(&scope, DW_AT_call_file), NULL, NULL)
                    : NULL;
            frame.file = whole_path(info, unit, file);
            frame.line = (uint32_t)number_of(&scope, DW_AT_call_line);
            g_array_prepend_val(frames, frame);
            frame = frame_of(info, unit, &scope);
        }
    }
    Dwarf_Line *line = dwarf_getsrc_die(&unit->entry, address);
    int number;
    if (line && dwarf_lineno(line, &number) == 0) {
        frame.file = whole_path(info, unit, dwarf_linesrc(line, NULL, NULL));
        frame.line = (uint32_t)number;
    }
    g_array_prepend_val(frames, frame);
}
