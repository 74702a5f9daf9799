/* Which of an object's functions the plan (base/trace_plan.h) asks for: those that the host has
 * listed for it, or else those that its own symbols show. */
#include "preload/calls/cpu.h"
#include "preload/calls/symbols.h"

#include "base/names.h"
#include "base/trace_plan.h"
#include "format/chunk.h"
#include "stint.h"

#include <string.h>

#define CANDIDATES_FIRST 256
#define ELF_HEADER_BYTES 64
#define NOTE_GO_BUILD_ID 4
#define NAME_BYTES 256

static char *patterns;
static bool wants_own;
bool patch_has_patterns;

struct choice {
    const struct object *object;
    struct candidates *candidates;
    char path[CODE_PATH_MOST];
    const uint8_t *build_id;
    size_t build_id_size;
    bool is_go, takes_all;
};

bool choose_read_plan(void)
{
    const struct area *area = preload_process.area;
    struct trace_pattern pattern;
    if (patterns || !area->plan_bytes ||
        !(patterns = area_map(area->plan_offset, area->plan_bytes)))
        return patterns != NULL;
    char *item = patterns;
    while (plan_take_pattern(&item, &pattern))
        patch_has_patterns = true;
    wants_own = *item == PLAN_OWN;
    return true;
}

void candidates_free(struct candidates *candidates)
{
    if (candidates->items)
        system_unmap(candidates->items, candidates->room * sizeof *candidates->items);
}

/* `address` is as in a symbol. */
static void add(const struct choice *choice, uintptr_t address, struct candidate function)
{
    struct candidates *candidates = choice->candidates;
    if (candidates->count == candidates->room) {
        const uint32_t room = candidates->room ? 4 * candidates->room : CANDIDATES_FIRST;
        struct candidate *items = system_map_private(room * sizeof *items);
        if (!items) {
            pages_note_loss(EVENTS_CALLS);
            return;
        }
        for (uint32_t i = 0; i < candidates->count; i++)
            items[i] = candidates->items[i];
        candidates_free(candidates);
        candidates->items = items;
        candidates->room = room;
    }
#ifdef __arm__
    function.is_thumb = address % 2;
#endif
    function.start = choice->object->bias + address - function.is_thumb;
    /* Go's run time walks its stacks, and dies of a return address that it does not know. */
    function.refusal = choice->is_go ? PATCH_GO : function.refusal;
    candidates->items[candidates->count++] = function;
}

static void read_notes(struct choice *choice, const ElfW(Phdr) * segment)
{
    const char *at = (const char *)(choice->object->bias + segment->p_vaddr);
    for (const char *end = at + segment->p_filesz; end - at >= (long)sizeof(ElfW(Nhdr));) {
        const ElfW(Nhdr) *note = (const void *)at;
        const char *name = (const char *)(note + 1);
        if ((uint64_t)note->n_namesz + note->n_descsz > (size_t)(end - name))
            break;
        at = name + ((note->n_namesz + 3) & ~3U);
        choice->is_go |= note->n_type == NOTE_GO_BUILD_ID && memcmp(name, "Go", 3) == 0;
        if (note->n_type == NT_GNU_BUILD_ID && memcmp(name, "GNU", 4) == 0) {
            choice->build_id = (const uint8_t *)at;
            choice->build_id_size = note->n_descsz;
        }
        at += (note->n_descsz + 3) & ~3U;
    }
}

/* The host's lists. */

/* As module_identity.code_crc. */
static uint32_t crc_of_code(const struct object *object)
{
    const ElfW(Phdr) *code = object->segments, *end = code + object->segment_count;
    while (code < end && (code->p_type != PT_LOAD || !(code->p_flags & PF_X)))
        code++;
    if (code == end || code->p_filesz < ELF_HEADER_BYTES)
        return 0;
    const size_t skipped =
        code->p_offset < ELF_HEADER_BYTES ? ELF_HEADER_BYTES - code->p_offset : 0;
    return format_crc32((const uint8_t *)(object->bias + code->p_vaddr) + skipped,
                        code->p_filesz - skipped);
}

/* To read all of a library's code takes long, so its size is compared first. */
static bool is_list_for(char *item, const struct choice *choice)
{
    const struct object *object = choice->object;
    char *size = item + 1;
    const uint64_t code_bytes = plan_take_number(&size);
    uint32_t crc = 0;
    for (unsigned i = 0; !choice->build_id_size && i < object->segment_count; i++)
        if (object->segments[i].p_type == PT_LOAD && object->segments[i].p_filesz == code_bytes)
            crc = crc_of_code(object);
    return plan_module_is(item, choice->build_id, choice->build_id_size, crc);
}

static bool take_hosts_list(const struct choice *choice)
{
    struct planned_function listed;
    char *item = patterns;
    do
        item = plan_next_module(item);
    while (item && !is_list_for(item, choice));
    const bool is_listed = item != NULL;
    while (item && plan_take_function(patterns, &item, &listed))
        if (listed.is_named || choice->takes_all)
            add(choice, (uintptr_t)listed.address,
                (struct candidate){.size = listed.size,
                                   .family = listed.family,
                                   .refusal = listed.refusal,
                                   .deadline_ns = listed.deadline_ns,
                                   .name = listed.name});
    return is_listed;
}

/* The object's own symbols. */

static const char *keep_name(const char *name)
{
    char *kept = memory_take(STINT_NAME_MOST + 1);
    return kept ? memcpy(kept, name, strnlen(name, STINT_NAME_MOST)) : "";
}

static void take_symbol(void *context, const ElfW(Sym) * symbol, const char *linked_name)
{
    const struct choice *choice = context;
    const unsigned type = ELF32_ST_TYPE(symbol->st_info);
    if ((type != STT_FUNC && type != STT_GNU_IFUNC) || symbol->st_shndx == SHN_UNDEF)
        return;
    struct candidate function = {.size = (uint32_t)symbol->st_size};
    char name[NAME_BYTES] = "";
    if (patch_has_patterns)
        symbols_plain_name(linked_name, name, sizeof name);
    if (!plan_is_entry(linked_name) ||
        (!plan_matches(patterns, choice->path, linked_name, name, &function.deadline_ns) &&
         !choice->takes_all))
        return;
    function.name = function.deadline_ns ? keep_name(name) : NULL;
    function.family = plan_family(linked_name);
    function.refusal = type == STT_GNU_IFUNC ? PATCH_INDIRECT : plan_refusal(linked_name);
#ifdef __mips__
    function.refusal = symbol->st_other & 0x80 ? PATCH_UNMOVABLE : function.refusal; /* MIPS16 */
#endif
    add(choice, symbol->st_value, function);
}

static bool is_named_by_pattern(const char *path)
{
    struct trace_pattern pattern;
    for (char *item = patterns; plan_take_pattern(&item, &pattern);)
        if (module_matches(pattern.module, path))
            return true;
    return false;
}

/* The loader and the vDSO are called by the hooks, and by means that are not calls. */
static bool is_off_limits(const struct object *object)
{
    const char *soname = object_soname(object);
    return text_starts_with(soname, "linux-") || text_starts_with(soname, "ld-linux") ||
           text_starts_with(soname, "ld.so") || text_starts_with(soname, "ld-uClibc") ||
           text_starts_with(soname, "ld64");
}

void choose_functions(const struct object *object, bool is_program, struct candidates *candidates)
{
    static const char own_file[] = "/proc/self/exe";
    struct choice choice = {object, candidates};
    if (is_off_limits(object))
        return;
    if (is_program)
        system_read_link(-1, own_file, choice.path, CODE_PATH_MOST - 1);
    else
        memcpy(choice.path, object->name, strnlen(object->name, CODE_PATH_MOST - 1));
    const bool has_hooks = wants_own && symbols_imports(object, "__cyg_profile_func_enter");
    if (has_hooks && !patch_has_patterns)
        return;
    choice.takes_all = wants_own && (is_program || plan_library_is_own(choice.path));
    for (unsigned i = 0; i < object->segment_count; i++)
        if (object->segments[i].p_type == PT_NOTE)
            read_notes(&choice, &object->segments[i]);
    if (!take_hosts_list(&choice) && (choice.takes_all || is_named_by_pattern(choice.path)))
        symbols_each(object, is_program ? own_file : choice.path, take_symbol, &choice);
}
