/* At exit, finds the blocks that the program can no longer reach, as a garbage collector would.
 *
 * The roots are the program's private, writable memory, apart from the allocator's, the library's
 * and the dead parts of stacks. Any word there that looks like a pointer counts as one. */
#include "preload/blocks.h"
#include "preload/heap.h"
#include "preload/internal.h"

#include <fcntl.h>
#include <string.h>

#define PAGE_BYTES ((uintptr_t)4096)
#define WORD sizeof(uintptr_t)
#define RESIDENT_PAGES 4096
/* Such a mapping is a sanitizer's or a virtual machine's, and would take minutes to look through.
 */
#define MAPPING_MOST_BYTES ((uint64_t)1 << 38)
/* As the `reach` of memory that is neither a root nor the program's block. */
#define NOT_A_BLOCK REACH_COUNT
#define LIST_END UINT32_MAX
#define OLD_STACK_BITS 10

struct item {
    uintptr_t start;
    size_t size;
    uint32_t next; /* in the list of those whose contents are still to be looked at */
    uint8_t reach; /* enum block_reach */
    bool is_listed;
};

struct search {
    struct item *items; /* in order of address */
    uint32_t count, room, listed;
    const struct item *leader; /* the lost block whose dependants are being marked */
    const struct object *allocator;
    uintptr_t own_sp, guard_end;
    size_t page_bytes;
    bool has_swapped, has_failed;
    int pipe[2];
    uintptr_t words[PAGE_BYTES / WORD];
    uint8_t resident[RESIDENT_PAGES];
};

uint32_t leaks_are_sought;

/* libc keeps the stacks of ended threads for new ones. These are the tops of those whose threads
 * the library has forgotten. One that loses its place here passes for a root. */
static uintptr_t *old_stacks;

void leaks_note_old_stack(uintptr_t top)
{
    if (top && preload_process.classes & EVENTS_HEAP &&
        memory_take_once(&old_stacks, sizeof top << OLD_STACK_BITS))
        SHARED(old_stacks[(uint32_t)(top / PAGE_BYTES) * 0x9e3779b1U >> (32 - OLD_STACK_BITS)]) =
            top;
}

/* The items. */

static void add_item(struct search *search, uintptr_t start, size_t size, unsigned reach)
{
    if (search->items && search->count < search->room)
        search->items[search->count] = (struct item){start, size, 0, (uint8_t)reach, false};
    search->count++;
}

static void add_own_memory(uintptr_t start, size_t size)
{
    blocks_add(&(struct block){start, size, BLOCK_GUARDED | BLOCK_FREED});
}

static bool can_read(uintptr_t address, uintptr_t *last_page)
{
    const uintptr_t page = address & -PAGE_BYTES;
    if (page != *last_page && !system_can_read(page))
        return false;
    *last_page = page;
    return true;
}

/* A block that was freed unseen may have been unmapped since. */
static void list_items(struct search *search)
{
    struct block block = {0, 0, 0};
    uintptr_t page = 0;
    search->count = 0;
    while (blocks_after(block.start + block.size + !block.size, SIZE_MAX, &block)) {
        if (block.flags & BLOCK_FREED || !search->items)
            add_item(search, block.start, block.size, NOT_A_BLOCK);
        else if (can_read(block.start, &page) &&
                 can_read(block.start + block.size - !!block.size, &page))
            add_item(search, block.start, block.size, REACH_UNKNOWN);
    }
}

/* The last that starts at or before `address`; or NULL. */
static struct item *item_before(const struct search *search, uintptr_t address)
{
    uint32_t low = 0;
    for (uint32_t high = search->count; low < high;) {
        const uint32_t middle = low + (high - low) / 2;
        if (search->items[middle].start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low ? &search->items[low - 1] : NULL;
}

/* Marking. */

/* new[] puts a count before its elements, glibc one before its list of a thread's variables, and
 * GCC's older std::string a header before its text. */
static bool is_as_good_as_start(const struct item *item, uintptr_t offset)
{
    const uintptr_t *words = (const uintptr_t *)item->start;
    return !offset || (offset == WORD && words[0] && (item->size - WORD) % words[0] == 0) ||
           (offset == 2 * WORD && (words[0] + 2) * 2 * WORD == item->size) ||
           (offset == 3 * WORD && words[1] + 3 * WORD + 1 == item->size);
}

/* `reach` is that of the memory which has the word. */
static void follow(struct search *search, uintptr_t word, unsigned reach, bool only_starts)
{
    struct item *item = word < search->items->start ? NULL : item_before(search, word);
    const uintptr_t offset = item ? word - item->start : 0;
    if (!item || item->reach == NOT_A_BLOCK || item == search->leader ||
        (offset && (only_starts || offset >= item->size)))
        return;
    if (reach == REACH_REACHABLE && !is_as_good_as_start(item, offset))
        reach = REACH_POSSIBLY_LOST;
    if (item->reach >= reach)
        return;
    item->reach = (uint8_t)reach;
    if (!item->is_listed) {
        item->is_listed = true;
        item->next = search->listed;
        search->listed = (uint32_t)(item - search->items);
    }
}

/* The program may have made whole pages of a block unreadable, as a stack's guard. */
static void follow_contents(struct search *search, const struct item *item, unsigned reach)
{
    for (uintptr_t at = item->start; at + WORD <= item->start + item->size; at += WORD) {
        if (at % PAGE_BYTES == 0 && item->start + item->size - at >= PAGE_BYTES &&
            !system_can_read(at))
            at += PAGE_BYTES - WORD;
        else
            follow(search, *(const uintptr_t *)at, reach, false);
    }
}

static void follow_listed(struct search *search)
{
    while (search->listed != LIST_END) {
        struct item *item = &search->items[search->listed];
        search->listed = item->next;
        item->is_listed = false;
        follow_contents(search, item, item->reach);
    }
}

/* The roots. */

static const struct object *object_with(uintptr_t address)
{
    for (uint32_t i = 0; i < objects_count(); i++)
        if (object_has(objects_at(i), address))
            return objects_at(i);
    return NULL;
}

static bool is_allocators(const struct search *search, uintptr_t page)
{
    const struct item *item = item_before(search, page + PAGE_BYTES - 1);
    return (item && item->start + item->size > page) || blocks_have_been_in(page, PAGE_BYTES) ||
           page + PAGE_BYTES - (uintptr_t)search->items <= search->room * sizeof *item + PAGE_BYTES;
}

/* Another thread may unmap it at any moment, so the kernel does the reading. */
static bool copy_page(struct search *search, uintptr_t page)
{
    return system_call(CALL_WRITE, search->pipe[1], (long)page, PAGE_BYTES) == PAGE_BYTES &&
           system_call(CALL_READ, search->pipe[0], (long)search->words, PAGE_BYTES) == PAGE_BYTES;
}

/* From `from` to the end of its page, which variables may share with the heap. */
static void follow_page(struct search *search, uintptr_t from, bool is_heap)
{
    const uintptr_t page = from & -PAGE_BYTES;
    const struct object *object = object_with(page);
    if (!object)
        object = object_with(page + PAGE_BYTES - 1);
    is_heap = is_heap || is_allocators(search, page) || page - (uintptr_t)search < sizeof *search;
    if ((object ? object == objects_ours() : is_heap) || !copy_page(search, page))
        return;
    /* glibc's allocator points at headers, which lie in the last word of the block before. */
    for (uintptr_t at = from; at - page < PAGE_BYTES; at += WORD)
        if (!is_heap || object_has(object, at))
            follow(search, search->words[(at - page) / WORD], REACH_REACHABLE,
                   object && object == search->allocator);
}

/* Where the part of a mapping starts that is not a stack's dead frames. */
static uintptr_t live_start(const struct search *search, const struct code_mapping *mapping)
{
    uintptr_t start = mapping->start;
    const bool is_stack = mapping->start == search->guard_end || *mapping->path == '[';
    if (is_stack && search->own_sp - start < mapping->end - start)
        return search->own_sp;
    for (uint32_t i = 0; is_stack && !*mapping->path && old_stacks && i < 1U << OLD_STACK_BITS; i++)
        if (old_stacks[i] - mapping->start < mapping->end - mapping->start)
            start = old_stacks[i] & -WORD;
    for (uint32_t i = 0; is_stack && i < threads_count(); i++) {
        const struct preload_thread *thread = threads_at(i);
        if (!thread || thread->stack_top - mapping->start >= mapping->end - mapping->start)
            continue;
        if (SHARED(thread->life) < LIFE_ENDED)
            return mapping->start;
        start = thread->stack_top & -WORD;
    }
    return start;
}

static bool follow_mapping(void *pointer, const struct code_mapping *mapping, const char access[4],
                           uint32_t file)
{
    struct search *search = pointer;
    const bool is_device =
        strncmp(mapping->path, "/dev/", 5) == 0 && strncmp(mapping->path, "/dev/zero", 9) != 0;
    const bool is_heap = strncmp(mapping->path, "[heap]", 6) == 0;
    if (access[0] != 'r')
        search->guard_end = mapping->end;
    if (access[0] != 'r' || access[1] != 'w' || access[3] != 'p' || is_device)
        return true;
    if ((search->has_failed = (uint64_t)(mapping->end - mapping->start) > MAPPING_MOST_BYTES))
        return false;
    /* Pages that were never touched, as most of a stack is, are passed over. */
    const size_t batch = RESIDENT_PAGES * search->page_bytes;
    uintptr_t at = live_start(search, mapping);
    while (at < mapping->end) {
        const uintptr_t first = at & -(uintptr_t)search->page_bytes;
        const size_t size = mapping->end - first < batch ? mapping->end - first : batch;
        const bool is_known =
            !file && !search->has_swapped &&
            system_call(CALL_MINCORE, (long)first, (long)size, (long)search->resident) == 0;
        for (; at - first < size; at = (at | (PAGE_BYTES - 1)) + 1)
            if (!is_known || search->resident[(at - first) / search->page_bytes] & 1)
                follow_page(search, at, is_heap);
    }
    return true;
}

/* Before 2.6.34 it cannot be told for the process alone. */
static bool may_have_swapped(struct search *search)
{
    char *text = (char *)search->words;
    const long size = system_read_start("/proc/swaps", text, sizeof search->words);
    const char *heading_end = size > 0 ? memchr(text, '\n', (size_t)size) : NULL;
    return heading_end && heading_end + 1 < text + size;
}

static bool mark_all(struct search *search)
{
    search->listed = LIST_END;
    search->page_bytes = system_page_size();
    search->has_swapped = may_have_swapped(search);
    search->allocator = heap_allocator();
    if (!system_allows(CALL_WRITE) || !system_allows(CALL_READ) || !system_allows(CALL_CLOSE) ||
        system_call(CALL_PIPE, (long)search->pipe, O_CLOEXEC, 0) != 0)
        return false;
    const bool has_read = maps_each(follow_mapping, search);
    system_call(CALL_CLOSE, search->pipe[0], 0, 0);
    system_call(CALL_CLOSE, search->pipe[1], 0, 0);
    if (!has_read || search->has_failed)
        return false;
    follow_listed(search);
    for (struct item *item = search->items; item < search->items + search->count; item++) {
        if (item->reach != REACH_UNKNOWN)
            continue;
        item->reach = REACH_LOST;
        search->leader = item;
        follow_contents(search, item, REACH_INDIRECTLY_LOST);
        follow_listed(search);
    }
    return true;
}

static void report(struct preload_thread *thread, const struct search *search)
{
    for (const struct item *item = search->items; item < search->items + search->count; item++) {
        if (item->reach >= REACH_REACHABLE)
            continue;
        struct event event = preload_event(thread, KIND_BLOCK_LOST);
        event.as.block_lost.address = item->start;
        event.as.block_lost.reach = item->reach;
        preload_put(thread, &event);
    }
    struct event event = preload_event(thread, KIND_BLOCKS_SEARCHED);
    preload_put(thread, &event);
}

static void search_with(struct preload_thread *thread, struct search *search)
{
    /* Twice, since the first makes shadow of its own. */
    memory_each(add_own_memory);
    memory_each(add_own_memory);
    list_items(search);
    /* Other threads may still be allocating. */
    search->room = search->count + search->count / 8 + 1024;
    const size_t bytes = search->room * sizeof *search->items;
    if (!(search->items = system_map_private(bytes)))
        return;
    list_items(search);
    if (search->count <= search->room && !blocks_are_missing && mark_all(search))
        report(thread, search);
    system_unmap(search->items, bytes);
}

void leaks_seek(uintptr_t sp)
{
    struct preload_thread *thread = preload_enter(EVENTS_HEAP);
    if (!thread)
        return;
    struct search *search = blocks_are_kept() ? system_map_private(sizeof *search) : NULL;
    if (search) {
        search->own_sp = sp & -WORD;
        shared_add(&leaks_are_sought, 1);
        search_with(thread, search);
        shared_add(&leaks_are_sought, (uint32_t)-1);
        system_unmap(search, sizeof *search);
    }
    preload_leave(thread);
}
