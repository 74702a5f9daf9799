#include "symbols/space.h"

#include "symbols/module_private.h"

struct mapping {
    struct range range;
    uint64_t file_start; /* the address at which the file's first byte would lie */
    struct module *module;
    /* A process's address less the module's own. Needs the file, so it is found on first use. */
    uint64_t bias;
    bool has_bias;
};

struct address_space {
    GArray *mappings; /* sorted and disjoint */
    struct mapping *last_found;
    GTree *moved; /* its keys are struct moved_code; or NULL */
};

struct address_space *space_new(void)
{
    struct address_space *space = g_new0(struct address_space, 1);
    space->mappings = g_array_new(false, false, sizeof(struct mapping));
    return space;
}

/* Ranges that overlap are equal. */
static int compare_moved(const void *one, const void *other, void *unused)
{
    const struct moved_code *a = one, *b = other;
    (void)unused;
    return (a->start >= b->end) - (a->end <= b->start);
}

void space_move(struct address_space *space, const struct moved_code *moved)
{
    if (moved->start >= moved->end)
        return;
    if (!space->moved)
        space->moved = g_tree_new_full(compare_moved, NULL, g_free, NULL);
    while (g_tree_remove(space->moved, moved))
        continue;
    struct moved_code *kept = moved->origin ? g_memdup2(moved, sizeof *moved) : NULL;
    if (kept)
        g_tree_insert(space->moved, kept, kept);
}

const struct moved_code *space_restore(const struct address_space *space, uint64_t *address)
{
    const struct moved_code wanted = {*address, *address + 1};
    const struct moved_code *moved = space->moved ? g_tree_lookup(space->moved, &wanted) : NULL;
    if (moved)
        *address = moved->origin + (MAX(*address, moved->copy_start) - moved->copy_start);
    return moved;
}

static gboolean copy_moved(void *moved, void *unused, void *space)
{
    (void)unused;
    space_move(space, moved);
    return false;
}

struct address_space *space_copy(const struct address_space *space)
{
    struct address_space *copy = space_new();
    g_array_append_vals(copy->mappings, space->mappings->data, space->mappings->len);
    if (space->moved)
        g_tree_foreach(space->moved, copy_moved, copy);
    return copy;
}

void space_free(struct address_space *space)
{
    if (!space)
        return;
    g_array_unref(space->mappings);
    g_clear_pointer(&space->moved, g_tree_unref);
    g_free(space);
}

void space_unmap(struct address_space *space, uint64_t start, uint64_t end)
{
    GArray *mappings = space->mappings;
    space->last_found = NULL;
    for (guint i = start < end ? ranges_count_up_to(mappings, end - 1) : 0; i-- > 0;) {
        struct mapping below = g_array_index(mappings, struct mapping, i), above = below;
        if (below.range.end <= start)
            break;
        g_array_remove_index(mappings, i);
        below.range.end = start;
        above.range.start = end;
        if (above.range.start < above.range.end)
            g_array_insert_val(mappings, i, above);
        if (below.range.start < below.range.end)
            g_array_insert_val(mappings, i, below);
    }
}

static void insert(struct address_space *space, struct mapping mapping)
{
    if (mapping.range.start >= mapping.range.end)
        return;
    space_unmap(space, mapping.range.start, mapping.range.end);
    g_array_insert_val(space->mappings, ranges_count_up_to(space->mappings, mapping.range.start),
                       mapping);
}

void space_map(struct address_space *space, uint64_t start, uint64_t end, uint64_t file_offset,
               struct module *module)
{
    insert(space, (struct mapping){{start, end}, start - file_offset, module, 0, !module});
}

void space_map_linked(struct address_space *space, struct module *module, uint64_t shift)
{
    uint64_t start, size;
    size_t i = 0;
    for (; module_code_range(module, i, &start, &size); i++)
        insert(space,
               (struct mapping){{start + shift, start + shift + size}, 0, module, shift, true});
    if (i == 0) /* a symbol list has no sections */
        insert(space, (struct mapping){{0, UINT64_MAX}, 0, module, shift, true});
}

/*
 * lld lets segments share a page of the file, so a mapping overlaps several: the executable one
 * that it overlaps most is the one that was mapped.
 */
static const GElf_Phdr *mapped_segment(const struct elf_file *file, const struct mapping *mapping)
{
    uint64_t start = mapping->range.start - mapping->file_start;
    uint64_t end = mapping->range.end - mapping->file_start;
    const GElf_Phdr *best = NULL;
    uint64_t best_overlap = 0;
    for (guint i = 0; i < file->segments->len; i++) {
        const GElf_Phdr *segment = &g_array_index(file->segments, GElf_Phdr, i);
        uint64_t low = MAX(start, segment->p_offset);
        uint64_t high = MIN(end, segment->p_offset + segment->p_filesz);
        if (segment->p_type != PT_LOAD || low >= high)
            continue;
        uint64_t overlap = segment->p_flags & PF_X ? high - low + 1 : 1;
        if (overlap > best_overlap) {
            best = segment;
            best_overlap = overlap;
        }
    }
    return best;
}

/* A debug file keeps its segments' addresses but not their offsets, so only a mapping of the whole
 * code segment can be placed. */
static bool bias_from_debug_file(const struct elf_file *file, struct mapping *mapping)
{
    const GElf_Phdr *code = elf_file_segment(file, PT_LOAD, PF_X);
    for (uint64_t page = 4096; code && page <= 65536; page *= 4) {
        uint64_t start = code->p_vaddr & -page;
        uint64_t end = (code->p_vaddr + code->p_memsz + page - 1) & -page;
        if (end - start == mapping->range.end - mapping->range.start) {
            mapping->bias = mapping->range.start - start;
            return true;
        }
    }
    return false;
}

static void find_bias(struct mapping *mapping)
{
    const struct elf_file *file = module_layout(mapping->module);
    const GElf_Phdr *segment = file && file->has_code ? mapped_segment(file, mapping) : NULL;
    mapping->has_bias = true;
    mapping->bias = mapping->file_start;
    if (segment)
        mapping->bias += segment->p_offset - segment->p_vaddr;
    else if (file && !bias_from_debug_file(file, mapping))
        mapping->module = NULL; /* any name would be a guess */
    if (!mapping->module)
        mapping->bias = 0;
}

static struct mapping *mapping_at(struct address_space *space, uint64_t address)
{
    struct mapping *last = space->last_found;
    if (!last || address < last->range.start || address >= last->range.end)
        space->last_found = ranges_find(space->mappings, address);
    return space->last_found;
}

static struct module_address locate_in(struct mapping *mapping, uint64_t address)
{
    if (!mapping->has_bias)
        find_bias(mapping);
    return (struct module_address){mapping->module, address - mapping->bias};
}

struct module_address space_locate(struct address_space *space, uint64_t address)
{
    struct mapping *mapping = mapping_at(space, address);
    return mapping ? locate_in(mapping, address) : (struct module_address){NULL, address};
}

bool space_contains(struct address_space *space, uint64_t address)
{
    return mapping_at(space, address) != NULL;
}

static bool starts_file(const struct mapping *mapping)
{
    return mapping->file_start == mapping->range.start;
}

/* Before ARMv6 data is executable too, so a module comes as several mappings, which can share pages
 * of its file, even its first page. Only the first mapping is then sure to give the right bias. */
static struct module_address locate_data(struct address_space *space, guint index, uint64_t address)
{
    struct mapping *mapping = &g_array_index(space->mappings, struct mapping, index);
    const struct mapping *first = mapping;
    while (index-- > 0 && first[-1].module == mapping->module &&
           (!starts_file(first) || starts_file(first - 1)))
        first--;
    const struct elf_file *file = mapping->module ? module_layout(mapping->module) : NULL;
    const GElf_Phdr *load = file ? elf_file_segment(file, PT_LOAD, 0) : NULL;
    if (first != mapping && starts_file(first) && load && !load->p_offset)
        return (struct module_address){mapping->module,
                                       address - first->range.start + load->p_vaddr};
    return locate_in(mapping, address);
}

const char *space_variable(struct address_space *space, uint64_t address, uint64_t *offset)
{
    /* Data follows its code, though what is left of a mapping whose end nobody reported may lie
     * between. Only firmware may have its RAM below, as the next mapping up. */
    guint below = ranges_count_up_to(space->mappings, address);
    const guint candidates[] = {below - 1, below, below - 2};
    for (size_t i = 0; i < G_N_ELEMENTS(candidates); i++) {
        if (candidates[i] >= space->mappings->len)
            continue;
        struct module_address place = locate_data(space, candidates[i], address);
        const char *name =
            place.module ? module_variable(place.module, place.address, offset) : NULL;
        if (name)
            return name;
    }
    return NULL;
}
