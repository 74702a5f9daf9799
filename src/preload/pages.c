/* Taking pages from the shared pool, and writing records into them. */
#include "preload/internal.h"

#define NO_PAGE UINT32_MAX

/* The lowest free page, so that little of the pool is ever touched. */
static uint32_t take_lowest(struct area *area)
{
    for (uint32_t word = 0; word < area->page_count / 32; word++)
        for (uint32_t bits; (bits = SHARED(area->taken[word])) != UINT32_MAX;) {
            uint32_t bit = ~bits & (bits + 1);
            if (shared_replace(&area->taken[word], bits, bits | bit))
                return word * 32 + 31 - (uint32_t)__builtin_clz(bit);
        }
    return NO_PAGE;
}

static uint32_t await_page(struct area *area)
{
    for (uint64_t until_ns = 0; SHARED(area->classes);) {
        if (SHARED(area->stalled))
            return NO_PAGE;
        uint32_t index = take_lowest(area);
        if (index != NO_PAGE)
            return index;
        if (!preload_process.in_namespace && !start_sees_recorder())
            break;
        if (system_is_out_of_patience(&until_ns))
            SHARED(area->stalled) = 1;
        system_pause();
    }
    SHARED(preload_switch.classes) = PRELOAD_STARTED;
    return NO_PAGE;
}

struct page *page_take(const struct preload_thread *thread, enum page_use use)
{
    uint32_t index = await_page(preload_process.area);
    if (index == NO_PAGE)
        return NULL;
    struct page *page = area_page(preload_process.area, index);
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

bool preload_turn_page(struct preload_thread *thread, unsigned classes)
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
        !preload_turn_page(thread, block_class_of(event->kind)))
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
