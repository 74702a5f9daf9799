#include "preload/checks/accesses.h"

#include <string.h>

#define VALUE_MOST_BYTES 16
#define FOLLOWED_MOST 8
/* A value that has not been stored within so many accesses is taken to have been used. */
#define FOLLOWED_STEPS 16
/* A run of the pattern that is this long is no accident. */
#define CONVINCING_BYTES 4
#define PAGE_BYTES 4096
#define PAIR_MOST_CODE_BYTES 64
#define ALL_LOW_BITS ((uintptr_t)0x5555555555555555U)

/* The hooks do not tell what becomes of a value. So a read of unwritten bytes is reported at once,
 * in case the program crashes on them, and is taken back if they turn up in one of its next stores.
 */
struct copies {
    struct followed {
        uintptr_t address;
        uint8_t size, steps_left;
        bool is_reported;
    } followed[FOLLOWED_MOST];
    uint32_t count;
    struct access store; /* the last access, if it was one; else its size is 0 */
    struct access range; /* the last write of a structure */
};

const union pattern accesses_pattern = {{0x9f, 0xb9, 0xdb, 0x8f}};
struct shadow accesses_shadow;
uint32_t accesses_followers;

bool accesses_start(void)
{
    return shadow_open(&accesses_shadow, SPAN_BYTES / STATES_IN_BYTE);
}

/* States. */

enum sweep {
    SWEEP_FOR_FORBIDDEN,
    SWEEP_FOR_UNWRITTEN,
    SWEEP_WRITING,
    SWEEP_SETTING,
};

/* Does it to those of `*states` that are in `mask`. Returns the low bits of any that are sought. */
ALWAYS_INLINE uintptr_t sweep_step(uintptr_t *states, uintptr_t mask, enum sweep sweep,
                                   enum byte_state state)
{
    const uintptr_t forbidden = *states & *states >> 1 & ALL_LOW_BITS & mask;
    const uintptr_t unwritten = *states & ~(*states >> 1) & ALL_LOW_BITS & mask;
    if (sweep == SWEEP_WRITING)
        *states &= ~unwritten;
    if (sweep == SWEEP_SETTING)
        *states = (*states & ~mask) | (ALL_LOW_BITS * state & mask);
    return sweep == SWEEP_FOR_FORBIDDEN ? forbidden : sweep == SWEEP_FOR_UNWRITTEN ? unwritten : 0;
}

/* Goes through the states of a range, by words where it can. Returns the first address that is
 * sought, or 0. */
ALWAYS_INLINE uintptr_t sweep_range(uintptr_t address, size_t size, enum sweep sweep,
                                    enum byte_state state)
{
    const size_t word_covers = STATES_IN_BYTE * sizeof(uintptr_t);
    for (size_t part; size; address += part, size -= part) {
        part = span_part(address, size);
        uint8_t *chunk =
            state ? shadow_make(&accesses_shadow, address) : shadow_find(&accesses_shadow, address);
        for (size_t at = SPAN_OFFSET(address), end = at + part; chunk && at < end;) {
            uint8_t *place = &chunk[at / STATES_IN_BYTE];
            if (at % word_covers == 0 && end - at >= word_covers) {
                const uintptr_t before = *(uintptr_t *)place;
                uintptr_t states = before;
                if (!sweep_step(&states, UINTPTR_MAX, sweep, state)) {
                    if (states != before)
                        *(uintptr_t *)place = states;
                    at += word_covers;
                    continue;
                }
            }
            const size_t first = at - at % STATES_IN_BYTE;
            const unsigned stop = end - first < STATES_IN_BYTE ? end - first : STATES_IN_BYTE;
            uintptr_t states = *place;
            const unsigned found = (unsigned)sweep_step(
                &states, (1U << 2 * stop) - (1U << 2 * (at - first)), sweep, state);
            if (found)
                return address - SPAN_OFFSET(address) + first + (unsigned)__builtin_ctz(found) / 2;
            if (sweep >= SWEEP_WRITING && states != *place)
                *place = (uint8_t)states;
            at = first + STATES_IN_BYTE;
        }
    }
    return 0;
}

void accesses_set(uintptr_t address, size_t size, enum byte_state state)
{
    sweep_range(address, size, SWEEP_SETTING, state);
}

static uintptr_t first_forbidden(uintptr_t address, size_t size)
{
    return sweep_range(address, size, SWEEP_FOR_FORBIDDEN, BYTE_PLAIN);
}

static uintptr_t first_unwritten(uintptr_t address, size_t size)
{
    return sweep_range(address, size, SWEEP_FOR_UNWRITTEN, BYTE_PLAIN);
}

static enum byte_state state_of(uintptr_t address)
{
    const uint8_t *chunk = shadow_find(&accesses_shadow, address);
    return chunk ? states_at(chunk, address, 1) >> 2 * (address % STATES_IN_BYTE) : BYTE_PLAIN;
}

bool accesses_is_forbidden(uintptr_t address)
{
    return state_of(address) == BYTE_FORBIDDEN;
}

static bool has_pattern(uintptr_t address)
{
    return *(const volatile uint8_t *)address == accesses_pattern.bytes[address % 4];
}

/* Whether nobody has written these bytes. What was written unseen may match the pattern by chance,
 * so a short run of it counts only if no such data is near. */
static bool is_untouched(uintptr_t address, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if (state_of(address + i) != BYTE_UNWRITTEN || !has_pattern(address + i))
            return false;
    for (int step = -1; step <= 1 && size < CONVINCING_BYTES; step += 2) {
        uintptr_t at = step < 0 ? address : address + size - 1;
        for (size_t run = size; run < CONVINCING_BYTES; run++) {
            const enum byte_state state = state_of(at += (uintptr_t)step);
            if (state == BYTE_WRITTEN_UNSEEN || (state == BYTE_UNWRITTEN && !has_pattern(at)))
                return false;
            if (state != BYTE_UNWRITTEN)
                break;
        }
    }
    return true;
}

/* Notes which of these bytes have been written unseen, so that they need no second look. */
static void note_unseen_writes(uintptr_t address, size_t size)
{
    for (uintptr_t at = address; at < address + size; at++) {
        uint8_t *chunk = shadow_find(&accesses_shadow, at);
        if (state_of(at) == BYTE_UNWRITTEN && !has_pattern(at))
            chunk[SPAN_OFFSET(at) / STATES_IN_BYTE] ^= (BYTE_UNWRITTEN ^ BYTE_WRITTEN_UNSEEN)
                                                       << 2 * (at % STATES_IN_BYTE);
    }
}

/* The first byte of a range that nobody has written; or 0. */
static uintptr_t first_untouched(uintptr_t address, size_t size)
{
    const uintptr_t end = address + size;
    for (uintptr_t at = address; (at = first_unwritten(at, end - at)); at++) {
        if (is_untouched(at, 1))
            return at;
        uintptr_t run_end = at;
        while (run_end < end && !has_pattern(run_end) && state_of(run_end) == BYTE_UNWRITTEN)
            run_end++;
        accesses_set(at, run_end - at, BYTE_WRITTEN_UNSEEN);
        at = run_end > at ? run_end - 1 : at;
    }
    return 0;
}

static void copy_state(uintptr_t to, uintptr_t from)
{
    if (is_untouched(from, 1) && !accesses_is_forbidden(to))
        accesses_set(to, 1, BYTE_UNWRITTEN);
}

/* The pattern goes by the address, so only a copy with the same alignment keeps it. */
void accesses_copy(uintptr_t to, uintptr_t from, size_t size)
{
    const uintptr_t end = from + size;
    const bool overlaps = (to < from ? from - to : to - from) < size;
    if ((to ^ from) % STATES_IN_BYTE || overlaps)
        return;
    for (uintptr_t at = from; (at = first_unwritten(at, end - at));) {
        const uintptr_t first = at - at % STATES_IN_BYTE;
        const uint8_t *chunk = shadow_find(&accesses_shadow, at);
        uintptr_t run_end = first;
        /* Whole words, as long as they are all unwritten or all written unseen. */
        const bool is_whole = first >= from && end - first >= STATES_IN_BYTE;
        const bool is_pattern = is_whole && *(const uint32_t *)first == accesses_pattern.word;
        while (is_whole && end - run_end >= STATES_IN_BYTE &&
               (run_end == first || SPAN_OFFSET(run_end)) &&
               states_at(chunk, run_end, 4) == (uint8_t)STATE_LOW_BITS &&
               (*(const uint32_t *)run_end == accesses_pattern.word) == is_pattern)
            run_end += STATES_IN_BYTE;
        if (run_end == first)
            copy_state(to + (at - from), at);
        else if (is_pattern && !first_forbidden(to + (first - from), run_end - first))
            accesses_set(to + (first - from), run_end - first, BYTE_UNWRITTEN);
        at = run_end == first ? at + 1 : run_end;
    }
}

/* Findings. */

bool accesses_report(struct access access, uintptr_t address, enum access_fault fault,
                     unsigned flags, const struct block *block)
{
    struct preload_thread *thread = preload_enter(EVENTS_ACCESSES);
    if (!thread)
        return false;
    const uint32_t stack = access.site ? preload_stack(thread, access.site) : 0;
    const uint32_t allocated_at = block ? guards_allocated_at(block) : 0;
    const bool is_new = checks_is_new_finding(stack * ACCESS_FAULTS + fault, allocated_at);
    if (is_new) {
        struct event event = preload_event(thread, KIND_BAD_ACCESS);
        event.as.bad_access.address = address;
        event.as.bad_access.fault = fault;
        event.as.bad_access.how =
            ACCESS_HOW(access.size, flags | (access.use == USE_WRITE ? ACCESS_WRITES : 0));
        event.as.bad_access.stack = stack;
        event.as.bad_access.block = block ? block->start : 0;
        event.as.bad_access.block_size = block ? block->size : 0;
        event.as.bad_access.allocated_at = allocated_at;
        event.as.bad_access.freed_at = block ? guards_freed_at(block) : 0;
        if (access.routine)
            event_set_text(&event, access.routine);
        preload_put(thread, &event);
    }
    preload_leave(thread);
    return is_new;
}

static bool report_at(struct access access, uintptr_t address, enum access_fault fault)
{
    struct block block;
    const bool has_block = guards_find(address, &block);
    if (fault == ACCESS_OVERRUN && has_block && block.flags & BLOCK_FREED)
        fault = ACCESS_AFTER_FREE;
    if (fault <= ACCESS_AFTER_FREE && has_block && access.use == USE_WRITE)
        guards_excuse(&block);
    return accesses_report(access, address, fault, 0, has_block ? &block : NULL);
}

void accesses_check_overlap(struct access to, uintptr_t from, size_t from_size)
{
    if (checks_classes & EVENTS_ACCESSES && to.size && from_size &&
        (to.address - from < from_size || from - to.address < to.size))
        report_at(to, to.address > from ? to.address : from, ACCESS_OVERLAP);
}

/* Following values. */

static bool holds_value(uintptr_t place, const struct followed *followed)
{
    for (size_t i = 0; i < followed->size; i++)
        if (((const volatile uint8_t *)place)[i] !=
            accesses_pattern.bytes[(followed->address + i) % 4])
            return false;
    return true;
}

/* Whether a value that was stored back where it came from has only had some of its bits set, as for
 * a flag or a bit-field. A sum carries upwards from the low bits, or changes most of a real number.
 */
static bool has_had_bits_set(const struct followed *followed)
{
    const bool is_big_endian = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__;
    uint64_t old = 0;
    uint64_t now = 0;
    unsigned changed_bytes = 0;
    for (unsigned i = 0; i < followed->size; i++) {
        const uintptr_t at = followed->address + (is_big_endian ? i : followed->size - 1U - i);
        old = old << 8 | accesses_pattern.bytes[at % 4];
        now = now << 8 | *(const volatile uint8_t *)at;
        changed_bytes += !has_pattern(at);
    }
    if (!(old & ~now) || !(now & ~old))
        return true;
    const bool has_carried = now - old <= UINT16_MAX && (now ^ old) & 0xf;
    return !has_carried && (followed->size <= 2 || 2 * changed_bytes <= followed->size);
}

static void take_back(struct checker *checker, uintptr_t address, bool is_busy)
{
    if (!is_busy && !preload_enter(EVENTS_ACCESSES))
        return;
    struct event event = preload_event(checker->thread, KIND_BAD_ACCESS_UNDONE);
    event.as.bad_access_undone.address = address;
    preload_put(checker->thread, &event);
    if (!is_busy)
        preload_leave(checker->thread);
}

/* The last store has been made by now. Each part of it stands for one value at most. */
static void take_step(struct checker *checker, bool is_last, bool is_busy)
{
    struct copies *copies = checker->copies;
    struct access store = copies->store;
    uint32_t kept = 0;
    size_t offset = 0;
    for (uint32_t i = 0; i < copies->count; i++) {
        struct followed followed = copies->followed[i];
        size_t at = offset;
        if (store.address == followed.address && store.size == followed.size) {
            if (followed.is_reported && has_had_bits_set(&followed))
                take_back(checker, followed.address, is_busy);
            continue;
        }
        while (at + followed.size <= store.size && !holds_value(store.address + at, &followed))
            at += followed.size;
        if (at + followed.size > store.size) {
            if (!is_last && --followed.steps_left)
                copies->followed[kept++] = followed;
            continue;
        }
        offset = at + followed.size;
        if (followed.is_reported)
            take_back(checker, followed.address, is_busy);
        if (!first_forbidden(store.address + at, followed.size))
            accesses_set(store.address + at, followed.size, BYTE_UNWRITTEN);
    }
    copies->store.size = 0;
    if (!(copies->count = kept))
        shared_add(&accesses_followers, (uint32_t)-1);
}

static bool is_following(const struct checker *checker)
{
    return checker->copies && checker->copies->count;
}

void accesses_settle(struct checker *checker)
{
    checker->store_site = 0;
    if (is_following(checker))
        take_step(checker, true, false);
}

void accesses_settle_busy(struct checker *checker)
{
    if (is_following(checker))
        take_step(checker, true, true);
}

static void follow(struct checker *checker, struct access access)
{
    const bool is_reported = report_at(access, access.address, ACCESS_UNINITIALISED);
    struct copies *copies = memory_take_once(&checker->copies, sizeof *copies);
    if (!copies || copies->count == FOLLOWED_MOST)
        return;
    if (!copies->count)
        shared_add(&accesses_followers, 1);
    copies->followed[copies->count++] =
        (struct followed){access.address, (uint8_t)access.size, FOLLOWED_STEPS, is_reported};
    /* For a small structure, GCC tells of the store before the read. */
    if (access.site - checker->store_site < PAIR_MOST_CODE_BYTES &&
        checker->stored_at != access.address &&
        checker->stored_at % PAGE_BYTES + access.size <= PAGE_BYTES)
        copies->store = (struct access){checker->stored_at, access.size, 0, NULL, USE_WRITE};
}

/* Checking. */

static void check_read(struct checker *checker, struct access access)
{
    if (access.routine) {
        const uintptr_t untouched = first_untouched(access.address, access.size);
        if (untouched)
            report_at(access, untouched, ACCESS_UNINITIALISED);
    } else if (is_untouched(access.address, access.size)) {
        follow(checker, access);
    } else {
        /* One that is only partly written may be a structure with padding, or bit-fields. */
        note_unseen_writes(access.address, access.size);
    }
}

void accesses_check(struct checker *checker, struct access access)
{
    if (UNLIKELY(is_following(checker))) {
        take_step(checker, false, false);
        if (is_following(checker) && access.use == USE_WRITE && !access.routine &&
            access.size <= VALUE_MOST_BYTES)
            checker->copies->store = access;
    }
    const uintptr_t forbidden = first_forbidden(access.address, access.size);
    if (UNLIKELY(forbidden))
        report_at(access, forbidden, ACCESS_OVERRUN);
    if (access.use == USE_WRITE) {
        sweep_range(access.address, access.size, SWEEP_WRITING, BYTE_PLAIN);
        checker->stored_at = access.address;
        checker->store_site = access.routine ? 0 : access.site;
    } else if (access.use == USE_READ && !forbidden &&
               first_unwritten(access.address, access.size)) {
        check_read(checker, access);
    }
}

void accesses_check_slowly(uintptr_t address, uintptr_t site, size_t size, enum use use)
{
    struct checker *checker = checker_own();
    if (checker)
        accesses_check(checker, (struct access){address, size, site, NULL, use});
}

void accesses_pair_ranges(struct checker *checker, struct access access)
{
    struct copies *copies = memory_take_once(&checker->copies, sizeof *copies);
    if (!copies)
        return;
    if (access.use != USE_WRITE && access.size == copies->range.size &&
        access.site - copies->range.site < PAIR_MOST_CODE_BYTES)
        accesses_copy(copies->range.address, access.address, access.size);
    copies->range = access;
    if (access.use != USE_WRITE)
        copies->range.size = 0;
}
