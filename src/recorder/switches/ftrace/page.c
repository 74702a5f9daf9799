#include "recorder/switches/ftrace/page.h"

#include "base/cursor.h"

/* An entry starts with a word of two bit fields: a type of 5 bits, and 27 of time since the entry
 * before. Types from 1 to 28 are the record's length in words. */
enum {
    WORD = 4,
    TYPE_BITS = 5,
    DELTA_BITS = 27,
    TYPE_LONG_RECORD = 0,
    TYPE_PADDING = 29,
    TYPE_TIME_EXTEND = 30,
    TYPE_TIME_STAMP = 31,
    STAMP_BITS = 59,
    PAGE_MOST_BYTES = 1 << 20,
};

#define COMMIT_FOLLOWS_LOSS UINT32_C(0x80000000)
#define COMMIT_SIZE_MASK UINT32_C(0x3fffffff)

bool ftrace_layout_parse(const char *header_page, struct ftrace_layout *layout)
{
    layout->time = trace_field_find(header_page, "timestamp");
    layout->commit = trace_field_find(header_page, "commit");
    layout->data = trace_field_find(header_page, "data");
    layout->marks_loss = trace_field_find(header_page, "overwrite").size != 0;
    return layout->time.size && layout->commit.size && layout->data.size &&
           layout->data.offset % WORD == 0 && layout->data.offset < PAGE_MOST_BYTES &&
           layout->data.size < PAGE_MOST_BYTES;
}

struct ftrace_page ftrace_page_open(const struct ftrace_layout *layout, const uint8_t *bytes,
                                    size_t size)
{
    struct ftrace_page page = {bytes, bytes, false, 0, NULL, 0};
    uint32_t commit = (uint32_t)trace_field_read(layout->commit, bytes, size);
    if (size < layout->data.offset || size - layout->data.offset < (commit & COMMIT_SIZE_MASK))
        return page;
    page.at = bytes + layout->data.offset;
    page.end = page.at + (commit & COMMIT_SIZE_MASK);
    page.follows_loss = commit & COMMIT_FOLLOWS_LOSS;
    page.ticks = (uint64_t)trace_field_read(layout->time, bytes, size);
    return page;
}

static uint32_t take_word(struct ftrace_page *page)
{
    if (page->end - page->at < WORD) {
        page->at = page->end;
        return 0;
    }
    page->at += WORD;
    return trace_word_at(page->at - WORD);
}

/* Reads the rest of an entry that is no short record. Returns a long record's size, else 0. */
static __attribute__((noinline)) size_t take_other(struct ftrace_page *page, uint32_t type,
                                                   uint32_t delta)
{
    uint32_t word = take_word(page);
    if (type >= TYPE_TIME_EXTEND) {
        uint64_t time = (uint64_t)word << DELTA_BITS | delta;
        page->ticks = type == TYPE_TIME_EXTEND ? page->ticks + time
                                               : page->ticks >> STAMP_BITS << STAMP_BITS | time;
        return 0;
    }
    /* A length in a word of its own counts that word. Padding without time ends the page. */
    size_t size = word - WORD;
    if (size > (size_t)(page->end - page->at) || size % WORD || (type == TYPE_PADDING && !delta))
        page->at = page->end;
    else if (type == TYPE_PADDING)
        page->at += size;
    else
        return size;
    return 0;
}

bool ftrace_page_next(struct ftrace_page *page)
{
    while (page->end - page->at >= WORD) {
        uint32_t header = trace_word_at(page->at);
        uint32_t type = native_big_endian() ? header >> DELTA_BITS : header % (1U << TYPE_BITS);
        uint32_t delta = native_big_endian() ? header % (1U << DELTA_BITS) : header >> TYPE_BITS;
        size_t size = (size_t)type * WORD;
        page->at += WORD;
        if ((type == TYPE_LONG_RECORD || type >= TYPE_PADDING) &&
            !(size = take_other(page, type, delta)))
            continue;
        if (size > (size_t)(page->end - page->at))
            break;
        page->ticks += delta;
        page->record = page->at;
        page->size = size;
        page->at += size;
        return true;
    }
    page->at = page->end;
    page->record = NULL;
    return false;
}
