/* Taking pages from the shared pool, and writing records into them. */
#include "preload/internal.h"

#include <string.h>

/* The half of a page of counts that no thread has yet; or NULL. */
static struct lock_counts *spare_counts;

static struct page *fill_header(struct page *page, const struct preload_thread *thread,
                                enum page_use use)
{
    if (!page)
        return NULL;
    page->use = (uint8_t)use;
    page->flags = page->used = 0;
    page->tid = page->last_tid = thread ? thread->tid : 0;
    page->pid = preload_process.pid;
    return page;
}

struct page *page_take(const struct preload_thread *thread, enum page_use use)
{
    struct area *area = preload_process.area;
    if (SHARED(area->shortage) == SHORTAGE_TOTAL || !SHARED(area->classes))
        return NULL;
    struct page *page = area_take_page(area->page_count);
    if (page)
        shared_add(&area->page_limit, 1);
    else
        SHARED(area->shortage) = SHORTAGE_TOTAL;
    return fill_header(page, thread, use);
}

/* The events that are on by default must not make a program late, so they are lost instead. Whoever
 * asks for the others wants every one. */
static struct page *take_in_exchange(struct area *area)
{
    bool may_wait = SHARED(area->classes) & ~(unsigned)EVENTS_WAITS;
    for (uint64_t until_ns = 0; !SHARED(area->shortage) && SHARED(area->classes);) {
        struct page *page = area_take_page(SHARED(area->page_limit));
        if (page)
            return page;
        if (!preload_process.in_namespace && !start_sees_recorder())
            SHARED(area->classes) = 0;
        else if (!may_wait || !system_wait_a_little(&until_ns))
            SHARED(area->shortage) = SHORTAGE_BELOW_LIMIT;
    }
    return NULL;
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

bool pages_turn(struct preload_thread *thread, unsigned flags)
{
    struct area *area = preload_process.area;
    if (thread->page)
        thread->page->last_time = thread->coder.time_ns + 1; /* some are timed a tick early */
    page_add_flags(thread->page, PAGE_CLOSED);
    struct page *page = thread->page =
        thread->has_had_page ? fill_header(take_in_exchange(area), thread, PAGE_RECORDS)
                             : page_take(thread, PAGE_RECORDS);
    if (!page) {
        thread->at = thread->end = NULL;
        if (!SHARED(area->classes))
            SHARED(preload_switch.classes) = PRELOAD_STARTED;
        return false;
    }
    page->flags = flags;
    page->clock = thread->clock;
    page->time = preload_now(thread);
    thread->has_had_page = true;
    thread->at = page->as.records;
    thread->end = page->as.records + PAGE_RECORDS_BYTES;
    block_coder_reset(&thread->coder, thread->tid, thread->clock, page->time);
    memset(thread->is_slot_filled, 0, sizeof thread->is_slot_filled);
    page_publish(page);
    return true;
}

bool pages_take_counts(struct preload_thread *thread)
{
    struct lock_counts *counts = SHARED(spare_counts);
    if (!counts || !shared_replace_pointer(&spare_counts, counts, NULL)) {
        struct page *page = page_take(thread, PAGE_COUNTS);
        if (!page)
            return false;
        counts = page->as.counts;
        for (unsigned slot = 0; slot < BLOCK_SLOTS; slot++)
            counts[0].tallies[slot] = counts[1].tallies[slot] = (struct lock_tally){0};
        page_publish(page);
        shared_replace_pointer(&spare_counts, NULL, &counts[1]);
    }
    thread->counts = counts;
    thread->tallies = counts->tallies;
    return true;
}

void pages_forget(struct preload_thread *thread)
{
    spare_counts = thread->counts = NULL;
    thread->tallies = locks_no_tallies;
    thread->page = NULL;
    thread->at = thread->end = NULL;
    thread->has_had_page = false;
}

void pages_tell_of_program(int32_t pid, enum program_news news, enum absence absence,
                           const char *path)
{
    /* The recorder would take the pid for one of its own namespace. It sees the program's name. A
     * child that goes straight to exec has not learnt yet that it is in another namespace. */
    if (news != PROGRAM_LEFT && news != PROGRAM_KEPT_OUT &&
        (preload_process.in_namespace || !start_sees_recorder()))
        return;
    struct page *page = page_take(NULL, PAGE_PROGRAM);
    if (!page) {
        pages_note_loss(0);
        return;
    }
    char *whole = page->as.program.path;
    const long half = sizeof page->as.program.path / 2;
    long used = *path && *path != '/' ? system_call(CALL_GETCWD, (long)whole, half, 0) : 0;
    if (used > 0)
        whole[used - 1] = '/';
    whole += used > 0 ? used : 0;
    size_t length = strnlen(path, (size_t)half - 1);
    memcpy(whole, path, length);
    whole[length] = '\0';
    page->pid = pid ? pid : preload_process.pid;
    page->as.program.news = news;
    page->as.program.absence = absence;
    page->flags = PAGE_CLOSED;
    page_publish(page);
}

struct event preload_event(const struct preload_thread *thread, enum kind kind)
{
    struct event event = event_make(kind, preload_now(thread), CPU_NONE, thread->tid);
    event.clock = thread->clock;
    return event;
}

static inline bool put(struct preload_thread *thread, const struct event *event, unsigned flags)
{
    if (UNLIKELY((size_t)(thread->end - thread->at) < RECORD_MOST + event->size) &&
        !pages_turn(thread, 0)) {
        pages_note_loss(kind_class(event->kind));
        return false;
    }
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
