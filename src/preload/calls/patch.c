/* Patching each object as it is loaded: finding room for its slots, making them, and only then
 * writing the jumps of those functions that nothing branches into. */
#include "preload/calls/cpu.h"

#include <string.h>
#include <sys/mman.h>

/* Few slots are larger, and room that is left over still keeps the others from their functions. */
#define SLOT_BYTES_USUAL 112
#define PLACE_TRIES 64
#define LOWEST_ADDRESS ((uintptr_t)1 << 16)
/* Assembly code jumps into its neighbours, and a short branch reaches about this far. */
#define NEIGHBOUR_BYTES 320
#define FLUSH_GAP_BYTES 4096

/* An object that has been looked at. */
struct known_object {
    struct known_object *next;
    const void *segments; /* NULL once it has been closed */
    uint32_t name_hash;
    bool is_loaded;
    char *slots;
    size_t slot_bytes;
    /* One patch, which would be gone if the file had been closed and opened again. */
    const void *proof_at;
    uint8_t proof[JUMP_BYTES_MOST], proof_bytes;
};

struct scan {
    struct preload_thread *thread;
    unsigned index;
};

static struct known_object *known_objects;
static uint32_t lock_holder; /* a pid, so that a forked child can tell its parent's hold */

static bool try_lock(void)
{
    const uint32_t holder = SHARED(lock_holder), pid = (uint32_t)preload_process.pid;
    return holder != pid && shared_replace(&lock_holder, holder, pid);
}

/* Choosing among candidates. */

static void sift(struct candidate *items, uint32_t at, uint32_t count)
{
    const struct candidate sinking = items[at];
    for (uint32_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && items[child + 1].start > items[child].start;
        if (items[child].start <= sinking.start)
            break;
        items[at] = items[child];
    }
    items[at] = sinking;
}

static void sort(struct candidate *items, uint32_t count)
{
    for (uint32_t at = count / 2; at-- > 0;)
        sift(items, at, count);
    while (count-- > 1) {
        const struct candidate highest = items[0];
        items[0] = items[count];
        items[count] = highest;
        sift(items, 0, count);
    }
}

static void merge_alias(struct candidate *into, const struct candidate *alias)
{
    if (alias->size > into->size)
        into->size = alias->size;
    if (alias->refusal)
        into->refusal = alias->refusal;
    if (alias->deadline_ns) {
        into->deadline_ns = alias->deadline_ns;
        into->name = alias->name;
    }
}

static void sort_and_merge(struct candidates *candidates)
{
    struct candidate *items = candidates->items;
    uint32_t kept = 0;
    sort(items, candidates->count);
    for (uint32_t i = 0; i < candidates->count; i++) {
        if (kept && items[kept - 1].start == items[i].start)
            merge_alias(&items[kept - 1], &items[i]);
        else
            items[kept++] = items[i];
    }
    candidates->count = kept;
}

/* A jump from the function to its own start is a loop, and would count as calls. */
void candidates_note_branch(struct candidates *candidates, uintptr_t from, uintptr_t to)
{
    struct candidate *found = candidates->items;
    if (to < found->start || to >= found[candidates->count - 1].start + JUMP_BYTES_MOST)
        return;
    for (uint32_t count = candidates->count; count > 1; count -= count / 2)
        found += found[count / 2].start <= to ? count / 2 : 0;
    if (!found->refusal && to < found->start + found->jump_bytes &&
        (to > found->start || from - found->start < found->size))
        found->refusal = PATCH_BRANCH_INTO;
}

/* Reads each function, and the code around it, of which the start is soon found in step. */
static void refuse_branch_targets(struct candidates *candidates, uintptr_t start, uintptr_t end)
{
    uintptr_t read_until = start;
    for (uint32_t i = 0; i < candidates->count; i++) {
        const struct candidate *function = &candidates->items[i];
        const uintptr_t next = i + 1 < candidates->count ? function[1].start : end;
        const uintptr_t own_end = function->start + function->size;
        const bool is_thumb = function->is_thumb;
        if (function->start > read_until + NEIGHBOUR_BYTES)
            read_until = function->start - NEIGHBOUR_BYTES;
        cpu_find_branches(candidates, read_until, function->start, is_thumb);
        read_until = own_end + NEIGHBOUR_BYTES < next ? own_end + NEIGHBOUR_BYTES : next;
        read_until = read_until > own_end ? read_until : own_end;
        cpu_find_branches(candidates, function->start, read_until, is_thumb);
        if (!function->refusal && next < function->start + function->jump_bytes)
            candidates->items[i].refusal = PATCH_TOO_SHORT;
    }
    cpu_find_far_branches(candidates, start, end);
}

/* Slots. */

static char *map_within(uintptr_t hint, size_t size, uintptr_t lowest, uintptr_t highest)
{
    char *mapped = system_map_near(hint, size);
    if (mapped && ((uintptr_t)mapped < lowest || (uintptr_t)mapped > highest)) {
        system_unmap(mapped, size);
        return NULL;
    }
    return mapped;
}

/* Just below the object is best: above a program, its heap will grow. */
static char *map_slots(const struct object *object, const struct candidates *candidates,
                       size_t size)
{
    const uintptr_t page = system_page_size(), first = candidates->items[0].start;
    uintptr_t bottom = first;
    bool has_thumb = false;
    char *slots = NULL;
    for (uint32_t i = 0; i < candidates->count; i++)
        has_thumb |= candidates->items[i].is_thumb;
    for (unsigned i = 0; i < object->segment_count; i++)
        if (object->segments[i].p_type == PT_LOAD &&
            object->bias + object->segments[i].p_vaddr < bottom)
            bottom = (object->bias + object->segments[i].p_vaddr) & -page;
    const uintptr_t reach = cpu_reach_bytes(has_thumb), step = reach / PLACE_TRIES & -page;
    const uintptr_t last = candidates->items[candidates->count - 1].start;
    const uintptr_t region = first & -JUMP_REGION_BYTES;
    const uintptr_t floor = region > LOWEST_ADDRESS ? region : LOWEST_ADDRESS;
    const uintptr_t lowest = last > reach + floor ? last - reach : floor;
    const uintptr_t highest = (first + reach - size) & -page;
    for (uintptr_t below = size; !slots && bottom > floor && below < bottom - floor &&
                                 (below == size || bottom - below >= lowest);
         below += step ? step : reach)
        slots = map_within(bottom - below, size, below == size ? bottom - below : lowest, bottom);
    for (uintptr_t hint = highest; !slots && hint > last; hint -= step ? step : reach)
        slots = map_within(hint, size, lowest, highest);
    return slots ? slots : system_map_private(size);
}

/* Returns the end of the slots. */
static char *make_slots(struct candidates *candidates, char *slots, const char *end)
{
    for (uint32_t i = 0; i < candidates->count; i++) {
        struct candidate *function = &candidates->items[i];
        if (!function->refusal && !function->size)
            function->refusal = PATCH_NO_SIZE;
        if (!function->refusal && end - slots < SLOT_BYTES_MOST)
            function->refusal = PATCH_OUT_OF_REACH;
        if (function->refusal)
            continue;
        struct patched *slot = function->slot = (struct patched *)slots;
        struct emitter code = {(uint8_t *)(slot + 1)}, jump = {function->jump};
        const uintptr_t copy = here(&code) + LEAD_BYTES;
        *slot = (struct patched){function->deadline_ns, function->name,
                                 function->start,       copy + function->is_thumb,
                                 function->family,      .glue = (uintptr_t)glue_enter};
        if ((function->refusal = cpu_make_slot(function, &code, &jump)))
            continue;
        function->jump_bytes = (uint8_t)(jump.at - function->jump);
        slot->copy_bytes = (uint16_t)(here(&code) - copy);
        slot->slot_bytes = (uint16_t)((here(&code) - (uintptr_t)slot + 7) & -(uintptr_t)8);
        slots += slot->slot_bytes;
    }
    return slots;
}

/* To an unwinder, a slot is the start of its function. */
static void put_slots(struct preload_thread *thread, const struct known_object *known)
{
    for (const char *at = known->slots; at < known->slots + known->slot_bytes;) {
        const struct patched *slot = (const struct patched *)at;
        const bool is_thumb = slot->copy != (uintptr_t)(slot + 1) + LEAD_BYTES;
        preload_note_code(thread, slot->function);
        returns_put_moved(thread, (uintptr_t)(slot + 1), LEAD_BYTES + (size_t)slot->copy_bytes,
                          slot->function + is_thumb, slot->copy_bytes);
        at += slot->slot_bytes;
    }
}

/* Jumps. */

static void write_jumps(struct known_object *known, const struct candidates *candidates)
{
    uintptr_t unflushed = 0, end = 0;
    for (uint32_t i = 0; i < candidates->count; i++) {
        const struct candidate *function = &candidates->items[i];
        if (function->refusal)
            continue;
        if (unflushed && function->start > end + FLUSH_GAP_BYTES) {
            cpu_flush(unflushed, end);
            unflushed = 0;
        }
        known->proof_at = memcpy((void *)function->start, function->jump, function->jump_bytes);
        memcpy(known->proof, function->jump, known->proof_bytes = function->jump_bytes);
        unflushed = unflushed ? unflushed : function->start;
        end = function->start + function->jump_bytes;
    }
    if (unflushed)
        cpu_flush(unflushed, end);
}

static void refuse_all(struct candidates *candidates, enum patch_refusal refusal)
{
    for (uint32_t i = 0; i < candidates->count; i++)
        if (!candidates->items[i].refusal)
            candidates->items[i].refusal = refusal;
}

static size_t in_pages(size_t size)
{
    return (size + system_page_size() - 1) & -system_page_size();
}

static bool protect(uintptr_t start, uintptr_t end, long access)
{
    start &= -system_page_size();
    return system_call(CALL_MPROTECT, (long)start, (long)(end - start), access) == 0;
}

/* The code stays executable throughout, since it may be the C library's. */
static void patch_segment(struct preload_thread *thread, struct known_object *known,
                          const struct object *object, const ElfW(Phdr) * segment,
                          struct candidates *candidates)
{
    const uintptr_t start = object->bias + segment->p_vaddr, end = start + segment->p_memsz;
    const long access = PROT_READ | PROT_EXEC | (segment->p_flags & PF_W ? PROT_WRITE : 0);
    const size_t room = in_pages((size_t)candidates->count * SLOT_BYTES_USUAL + SLOT_BYTES_MOST);
    char *slots = map_slots(object, candidates, room);
    if (!slots) {
        refuse_all(candidates, PATCH_OUT_OF_REACH);
        return;
    }
    known->slots = slots;
    known->slot_bytes = (size_t)(make_slots(candidates, slots, slots + room) - slots);
    const size_t used = in_pages(known->slot_bytes);
    if (used < room)
        system_unmap(slots + used, room - used);
    if (!used)
        return;
    refuse_branch_targets(candidates, start, end);
    if (!protect((uintptr_t)slots, (uintptr_t)slots + used, PROT_READ | PROT_EXEC) ||
        !protect(start, end, access | PROT_WRITE)) {
        refuse_all(candidates, PATCH_READ_ONLY);
        return;
    }
    cpu_flush((uintptr_t)slots, (uintptr_t)slots + known->slot_bytes);
    put_slots(thread, known);
    write_jumps(known, candidates);
    protect(start, end, access);
}

static void put_outcome(struct preload_thread *thread, enum kind kind, uintptr_t function,
                        uint32_t number)
{
    preload_note_code(thread, function);
    struct event event = preload_event(thread, kind);
    event.as.patched.function = PLACE_OF(function);
    event.as.patched.count = number;
    preload_put(thread, &event);
}

static void put_outcomes(struct preload_thread *thread, const struct candidates *candidates)
{
    uint32_t patched = 0;
    for (uint32_t i = 0; i < candidates->count; i++) {
        const struct candidate *function = &candidates->items[i];
        if (function->refusal)
            put_outcome(thread, KIND_UNPATCHED, function->start, function->refusal);
        patched += !function->refusal;
    }
    put_outcome(thread, KIND_PATCHED, candidates->items[0].start, patched);
}

/* Objects. */

static struct known_object *add_known(const struct object *object, uint32_t name_hash)
{
    struct known_object *known = known_objects;
    while (known && known->segments)
        known = known->next;
    if (!known && (known = memory_take(sizeof *known))) {
        known->next = known_objects;
        known_objects = known;
    }
    if (known)
        *known = (struct known_object){known->next, object->segments, name_hash, true};
    return known;
}

/* Those of the candidates that lie wholly in the segment. */
static struct candidates candidates_in(const struct candidates *all, uintptr_t start, uintptr_t end)
{
    struct candidates part = {all->items};
    const struct candidate *after = all->items + all->count;
    while (part.items < after && part.items->start < start)
        part.items++;
    while (part.items + part.count < after && part.items[part.count].start < end &&
           part.items[part.count].size <= end - part.items[part.count].start)
        part.count++;
    return part;
}

/* Each segment that has patches is a known object of its own. */
static void patch_object(const struct scan *scan, const struct object *object, uint32_t name_hash)
{
    struct known_object *known = add_known(object, name_hash);
    struct candidates all = {0};
    if (known)
        choose_functions(object, scan->index == 0, &all);
    sort_and_merge(&all);
    for (unsigned i = 0; all.count && i < object->segment_count; i++) {
        const ElfW(Phdr) *segment = &object->segments[i];
        const uintptr_t start = object->bias + segment->p_vaddr;
        struct candidates part = candidates_in(&all, start, start + segment->p_memsz);
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X) || !part.count ||
            (known->slots && !(known = add_known(object, name_hash))))
            continue;
        patch_segment(scan->thread, known, object, segment, &part);
        put_outcomes(scan->thread, &part);
    }
    candidates_free(&all);
}

static int take_object(struct dl_phdr_info *info, size_t size, void *context)
{
    struct scan *scan = context;
    const struct object object = object_of(info);
    uint32_t name_hash = 0;
    bool is_known = false;
    (void)size;
    for (const char *at = object.name; *at; at++)
        name_hash = name_hash * 33 + (uint8_t)*at;
    for (struct known_object *known = known_objects; known; known = known->next)
        if (known->segments == object.segments && known->name_hash == name_hash &&
            memcmp(known->proof_at, known->proof, known->proof_bytes) == 0)
            is_known = known->is_loaded = true;
    if (!is_known && !object_is_ours(&object))
        patch_object(scan, &object, name_hash);
    scan->index++;
    return 0;
}

static void forget_closed(struct preload_thread *thread)
{
    for (struct known_object *known = known_objects; known; known = known->next) {
        if (!known->is_loaded && known->segments && known->slot_bytes) {
            returns_put_moved(thread, (uintptr_t)known->slots, known->slot_bytes, 0, 0);
            system_unmap(known->slots, known->slot_bytes);
        }
        if (!known->is_loaded)
            *known = (struct known_object){known->next};
        known->is_loaded = false;
    }
}

void patch_new_objects(void)
{
    struct scan scan = {preload_enter(EVENTS_CALLS), 0};
    if (!scan.thread)
        return;
    bool is_locked;
    for (uint64_t until_ns = 0; !(is_locked = try_lock()) && system_wait_a_little(&until_ns);)
        ;
    if (is_locked && choose_read_plan()) {
        objects_each_loaded(take_object, &scan);
        forget_closed(scan.thread);
    }
    if (is_locked)
        shared_publish(&lock_holder, 0);
    preload_leave(scan.thread);
}

void patch_put_all_moved(struct preload_thread *thread)
{
    if (!try_lock())
        return;
    for (const struct known_object *known = known_objects; known; known = known->next)
        put_slots(thread, known);
    shared_publish(&lock_holder, 0);
}
