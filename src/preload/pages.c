/* Taking pages from the shared pool, and writing records into them. */
#include "preload/internal.h"

#include <sys/syscall.h>

/* The area is mapped a piece at a time, as its pages are needed: mlockall() makes all that is
 * mapped resident, and fails if that is over its limit. Each piece reaches into the next, which is
 * mapped from there, by the largest page that a kernel has. */
#define PIECE_BYTES (1U << 20)
#define PIECE_MAPPED_BYTES (PIECE_BYTES + 65536)

static char *pieces[(AREA_HEADER_BYTES + AREA_MOST_PAGES * AREA_PAGE_BYTES) / PIECE_BYTES + 1];

/* The program may have put a file of its own on the descriptor, so it is checked before use. */
struct area *pages_map_area(int fd, uint32_t cookie)
{
    struct area *area = system_map_shared(fd, PIECE_MAPPED_BYTES);
    if (!area)
        return NULL;
    if (system_can_read((uintptr_t)area) && area->cookie == cookie &&
        area->version == AREA_VERSION) {
        pieces[0] = (char *)area;
        return area;
    }
    preload_syscall(SYS_munmap, (long)area, PIECE_MAPPED_BYTES, 0, 0);
    return NULL;
}

/* NULL if it cannot be mapped. Two threads may map the same piece, which only wastes addresses. */
static struct page *page_at(uint32_t index)
{
    uint32_t offset = AREA_HEADER_BYTES + index * AREA_PAGE_BYTES;
    uint32_t wanted = offset / PIECE_BYTES;
    for (uint32_t i = 1; !SHARED(pieces[wanted]); i++) {
        char *piece = SHARED(pieces[i]);
        if (!piece &&
            !(piece = system_map_again(SHARED(pieces[i - 1]) + PIECE_BYTES, PIECE_MAPPED_BYTES)))
            return NULL;
        SHARED(pieces[i]) = piece;
    }
    return (struct page *)(SHARED(pieces[wanted]) + offset % PIECE_BYTES);
}

/* The lowest free page, so that little of the pool is ever touched. */
static struct page *take_lowest(struct area *area)
{
    for (uint32_t word = 0; word < area->page_count / 32; word++)
        for (uint32_t bits; (bits = SHARED(area->taken[word])) != UINT32_MAX;) {
            uint32_t bit = ~bits & (bits + 1);
            struct page *page = page_at(word * 32 + 31 - (uint32_t)__builtin_clz(bit));
            if (!page || shared_replace(&area->taken[word], bits, bits | bit))
                return page;
        }
    return NULL;
}

static struct page *await_page(struct area *area)
{
    for (uint64_t until_ns = 0; SHARED(area->classes);) {
        if (SHARED(area->stalled))
            return NULL;
        struct page *page = take_lowest(area);
        if (page)
            return page;
        if (!preload_process.in_namespace && !start_sees_recorder())
            break;
        if (system_is_out_of_patience(&until_ns))
            SHARED(area->stalled) = 1;
        system_pause();
    }
    SHARED(preload_switch.classes) = PRELOAD_STARTED;
    return NULL;
}

struct page *page_take(const struct preload_thread *thread, enum page_use use)
{
    struct page *page = await_page(preload_process.area);
    if (!page)
        return NULL;
    page->use = (uint8_t)use;
    page->clock = preload_process.clock;
    page->flags = thread->life == LIFE_ENDED ? PAGE_ENDING : 0;
    page->used = 0;
    page->tid = thread->tid;
    page->pid = preload_process.pid;
    page->time = preload_now();
    return page;
}

void page_publish(struct page *page)
{
    uint32_t sequence;
    do
        sequence = shared_add(&preload_process.area->sequence, 1);
    while (!sequence);
    shared_publish(&page->sequence, sequence);
}

void page_add_flags(struct page *page, unsigned flags)
{
    if (page)
        shared_publish(&page->flags, page->flags | flags);
}

void pages_note_loss(unsigned classes)
{
    struct area *area = preload_process.area;
    if (!classes)
        classes = SHARED(area->classes);
    if (classes & ~SHARED(area->lost_classes))
        shared_change_bits(&area->lost_classes, 0, classes);
    shared_add(&area->lost, 1);
}

/* False means a loss of `classes`. */
static bool turn_page(struct preload_thread *thread, unsigned classes)
{
    if (thread->page)
        thread->page->last_time = thread->coder.time_ns + 1; /* some are timed a tick early */
    page_add_flags(thread->page, PAGE_CLOSED);
    struct page *page = thread->page = page_take(thread, PAGE_RECORDS);
    if (!page) {
        thread->at = thread->end = NULL;
        pages_note_loss(classes);
        return false;
    }
    thread->at = page->as.records;
    thread->end = page->as.records + PAGE_RECORDS_BYTES;
    block_coder_reset(&thread->coder, thread->tid, preload_process.clock, page->time);
    page_publish(page);
    thread->page_sequence = page->sequence;
    return true;
}

static inline bool put(struct preload_thread *thread, const struct event *event, unsigned flags)
{
    if (UNLIKELY((size_t)(thread->end - thread->at) < RECORD_MOST + event->size) &&
        !turn_page(thread, kind_class(event->kind)))
        return false;
    if (flags)
        thread->page->flags |= flags;
    preload_commit(thread, coder_put(&thread->coder, event, thread->at, NULL));
    return true;
}

bool preload_put(struct preload_thread *thread, const struct event *event)
{
    return put(thread, event, 0);
}

bool preload_put_watched(struct preload_thread *thread, const struct event *event)
{
    return put(thread, event, PAGE_WATCHED);
}
