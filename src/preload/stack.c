/* Walks the calling thread's stack and gives it an id, through three caches:
 *
 *   memos  A walk is decided by the words that it read. If the same places hold the same words, the
 *          id is the same; and those loads, unlike a walk's, do not wait for one another.
 *   rules  How to get past each return address.
 *   ids    The stacks that this process has defined, by their hash.
 *
 * Memos are large, so only a thread that keeps allocating under `-e heap` gets them. The others are
 * the process's. No word is read unless the kernel has said that it can be. */
#include "preload/unwind.h"

#include <string.h>

#define FRAMES_MOST 128
#define MEMO_SET_BITS 5
#define MEMO_WAYS 4
#define MEMO_CHECKS 80
#define WALKS_BEFORE_MEMOS 256
#define RULE_BITS_FOR_WAITS 9
#define RULE_BITS_FOR_HEAP 12
#define PAGE_BYTES ((uintptr_t)4096)
/* A step up the stack by more than this is taken for a mistake. */
#define FRAME_MOST_BYTES ((uintptr_t)16 << 20)

/* Ids are in tables of rising size, each mapped when the one before is crowded. So few stacks have
 * short ids and take little memory, also in a program that locks all of its own. */
#define ID_TABLES 7
#define ID_TABLE_SIZE(table) (128U << 2 * (table))
#define ID_PROBES 8
#define ID_LIMIT (2 * ID_TABLE_SIZE(ID_TABLES - 1))

struct memo_key {
    uintptr_t sp, site;
    uint32_t id, check_count;
};

struct memo {
    uint32_t offsets[MEMO_CHECKS]; /* from the key's `sp` */
    uintptr_t words[MEMO_CHECKS];
};

/* Room for one walk's frames. It is not on the stack, which can be small, and not kept by each
 * thread: there are as many as have been needed at once. */
struct frames {
    uint32_t is_in_use;
    struct frames *next;
    uint8_t encoded[FRAMES_MOST * VARINT_MOST];
};

struct stack_memos {
    uint32_t epoch;
    uint32_t next_way;
    int32_t tid;
    struct frames frames;
    struct memo_key keys[MEMO_WAYS << MEMO_SET_BITS];
    struct memo memos[MEMO_WAYS << MEMO_SET_BITS];
};

#define RULE_WORDS (sizeof(struct unwind_rule) / sizeof(uint32_t))

union rule_words {
    struct unwind_rule rule;
    uint32_t words[RULE_WORDS];
};

/* Threads read and write these with no lock or barrier. `check` is the return address mixed with
 * the rule and the epoch, so one that is half written or out of date matches no address. */
struct cached_rule {
    uintptr_t check;
    union rule_words as;
};

struct stack_id {
    uint32_t high, low; /* of the hash; `high` is 0 if unused, and 1 while it is being filled in */
    uint32_t epoch;     /* in which it was last defined */
};

static struct frames *all_frames;
static struct cached_rule *rules;
static struct stack_id *id_tables[ID_TABLES];

struct walk {
    struct preload_thread *thread;
    uint32_t epoch, own_epoch;
    unsigned rule_bits;
    uintptr_t start_sp;
    uintptr_t bases[BASE_COUNT];
    uintptr_t unchecked_at[FRAME_POINTERS]; /* where a frame pointer came from, until it is used */
    struct memo *memo;                      /* or NULL */
    uint32_t check_count;
    uint8_t *encoded, *encoded_end; /* the frames so far */
    uint64_t hash;                  /* of them */
};

static bool can_read_all(uintptr_t low, uintptr_t high)
{
    if (high - low > FRAME_MOST_BYTES)
        return false;
    for (; low < high; low += PAGE_BYTES)
        if (!system_can_read(low))
            return false;
    return true;
}

/* The thread may be deeper than before, or on another stack. */
static void cover_start(struct preload_thread *thread, uintptr_t sp)
{
    uintptr_t page = sp & -PAGE_BYTES;
    if (sp >= thread->readable_low && sp < thread->readable_high)
        return;
    if (sp >= thread->readable_high || thread->readable_low - page > 64 * PAGE_BYTES ||
        !can_read_all(page + PAGE_BYTES, thread->readable_low))
        thread->readable_high = page + PAGE_BYTES;
    thread->readable_low = page;
}

static bool extend_readable(struct preload_thread *thread, uintptr_t address)
{
    uintptr_t high = (address & -PAGE_BYTES) + PAGE_BYTES;
    if (!high || !can_read_all(thread->readable_high, high))
        return false;
    thread->readable_high = high;
    return true;
}

static inline bool load(struct walk *walk, uintptr_t address, uintptr_t *word)
{
    if (UNLIKELY(address < walk->start_sp || address % sizeof *word) ||
        (UNLIKELY(address >= walk->thread->readable_high) &&
         !extend_readable(walk->thread, address)))
        return false;
    *word = *(const uintptr_t *)address;
    return true;
}

static inline void add_check(struct walk *walk, uintptr_t address, uintptr_t word)
{
    if (walk->memo && walk->check_count < MEMO_CHECKS) {
        walk->memo->offsets[walk->check_count] = (uint32_t)(address - walk->start_sp);
        walk->memo->words[walk->check_count] = word;
    }
    walk->check_count++;
}

/* Code without frame pointers keeps anything in that register, so it is checked only if used. */
static inline uintptr_t base_value(struct walk *walk, unsigned base)
{
    if (base >= BASE_FP && walk->unchecked_at[base - BASE_FP]) {
        add_check(walk, walk->unchecked_at[base - BASE_FP], walk->bases[base]);
        walk->unchecked_at[base - BASE_FP] = 0;
    }
    return walk->bases[base];
}

static inline uintptr_t address_of(struct walk *walk, struct saved_at place)
{
    return base_value(walk, place.base) + (uintptr_t)(intptr_t)place.offset;
}

/* Moves to the caller's frame. Returns false if it cannot; a return address of 0 is the end. */
static inline bool step(struct walk *walk, const struct unwind_rule *rule, uintptr_t *pc)
{
    uintptr_t cfa = base_value(walk, rule->cfa_base) + (uintptr_t)(intptr_t)rule->cfa_offset;
    if (rule->flags & RULE_LOADS_CFA) {
        uintptr_t at = cfa;
        if (!load(walk, at, &cfa))
            return false;
        add_check(walk, at, cfa);
        if (!cfa) {
            *pc = 0;
            return true;
        }
    }
    walk->bases[BASE_CFA] = cfa;
    uintptr_t return_at = address_of(walk, rule->return_address);
    if (cfa <= walk->bases[BASE_SP] || !load(walk, return_at, pc))
        return false;
    add_check(walk, return_at, *pc);
#ifdef __aarch64__
    *pc &= ((uintptr_t)1 << 48) - 1; /* pointer authentication */
#endif
    for (unsigned i = 0; i < FRAME_POINTERS; i++) {
        if (rule->frame_pointer[i].base == BASE_NONE)
            continue;
        uintptr_t at = address_of(walk, rule->frame_pointer[i]);
        if (!load(walk, at, &walk->bases[BASE_FP + i]))
            return false;
        walk->unchecked_at[i] = at;
    }
    walk->bases[BASE_SP] = cfa;
    return true;
}

static inline uintptr_t check_of(uintptr_t address, const union rule_words *rule, uint32_t epoch)
{
    static const uint32_t factors[] = {0x9e3779b1U, 0x85ebca6bU, 0xc2b2ae35U, 0x27d4eb2fU,
                                       0x165667b1U};
    uintptr_t mixed = (uintptr_t)epoch * 0xd3a2646dU;
    for (unsigned i = 0; i < RULE_WORDS; i++)
        mixed += (uintptr_t)rule->words[i] * factors[i];
    return address ^ mixed;
}

static __attribute__((noinline)) void learn_rule(const struct walk *walk, uintptr_t address,
                                                 struct cached_rule *cached, union rule_words *rule)
{
    const struct module *module = modules_find(walk->thread, address - 1);
    memset(rule, 0, sizeof *rule);
    unwind_rule_for(module, address, &rule->rule);
    rule->rule.flags |= module && module->is_ours ? RULE_OURS : 0;
    if (!module) /* it may yet be found */
        return;
    for (unsigned i = 0; i < RULE_WORDS; i++)
        SHARED(cached->as.words[i]) = rule->words[i];
    SHARED(cached->check) = check_of(address, rule, walk->own_epoch);
}

static inline void rule_at(const struct walk *walk, uintptr_t address, union rule_words *rule)
{
    struct cached_rule *cached = &rules[(uint32_t)address * 0x9e3779b1U >> (32 - walk->rule_bits)];
    for (unsigned i = 0; i < RULE_WORDS; i++)
        rule->words[i] = SHARED(cached->as.words[i]);
    if (UNLIKELY(SHARED(cached->check) != check_of(address, rule, walk->own_epoch)))
        learn_rule(walk, address, cached, rule);
}

static inline void add_frame(struct walk *walk, uintptr_t pc)
{
    walk->encoded_end = varint_put(walk->encoded_end, pc);
    walk->hash = ((walk->hash << 23 | walk->hash >> 41) ^ pc) * 0x9e3779b97f4a7c15U;
}

/* Adds the frames, and says whether it reached the outermost. */
static bool walk_frames(struct walk *walk, uintptr_t pc)
{
    for (unsigned steps = 0; pc; steps++) {
        union rule_words found;
        const struct unwind_rule *rule = &found.rule;
        if (steps == FRAMES_MOST)
            return false;
        pc = returns_true_address(pc);
        rule_at(walk, pc, &found);
        if (!(rule->flags & (RULE_OURS | RULE_NOT_A_CALL)))
            add_frame(walk, pc);
        if (rule->flags & RULE_OUTERMOST)
            return true;
        if (rule->flags & (RULE_UNKNOWN | RULE_NOT_A_CALL) || !step(walk, rule, &pc))
            return walk->thread->stack_top && walk->bases[BASE_SP] >= walk->thread->stack_top;
    }
    return true;
}

static bool define(const struct walk *walk, uint32_t id, bool is_whole)
{
    struct event event = preload_event(walk->thread, KIND_RAW_STACK);
    event.time_ns--; /* before another thread's use of it, also on a clock that moves in steps */
    event.as.raw_stack.id = id;
    event.as.raw_stack.flags = is_whole ? 0 : RAW_STACK_CUT;
    event_set_data(&event, walk->encoded, (size_t)(walk->encoded_end - walk->encoded));
    return preload_put(walk->thread, &event);
}

/* The stack's entry, or a new one that is still to be filled in; NULL if there is no room. */
static struct stack_id *find_id(uint32_t high, uint32_t low, uint32_t *id)
{
    uint32_t first_id = 1;
    for (unsigned number = 0; number < ID_TABLES; first_id += ID_TABLE_SIZE(number++)) {
        struct stack_id *table =
            memory_take_once(&id_tables[number], ID_TABLE_SIZE(number) * sizeof *table);
        if (!table)
            break;
        for (uint32_t probe = 0; probe < ID_PROBES; probe++) {
            uint32_t index = (high / 4 + probe) & (ID_TABLE_SIZE(number) - 1);
            uint32_t found = shared_read(&table[index].high);
            if (found ? found == high && table[index].low == low
                      : shared_replace(&table[index].high, 0, 1)) {
                *id = first_id + index;
                return &table[index];
            }
        }
    }
    return NULL;
}

/* `*is_lasting` is false for an id that will be given to another stack. */
static uint32_t identify(struct walk *walk, bool is_whole, bool *is_lasting)
{
    uint64_t hash = walk->hash + is_whole;
    uint32_t high = (uint32_t)(hash >> 32) | 2;
    uint32_t id = ID_LIMIT + (uint32_t)walk->thread->tid;
    struct stack_id *entry = find_id(high, (uint32_t)hash, &id);
    *is_lasting = entry != NULL;
    if (entry && shared_read(&entry->epoch) == walk->epoch)
        return id;
    bool defined = define(walk, id, is_whole);
    if (entry) {
        entry->low = (uint32_t)hash;
        shared_publish(&entry->epoch, defined ? walk->epoch : 0);
        shared_publish(&entry->high, high);
    }
    return defined ? id : 0;
}

/* `walk` has its thread, epoch, room for frames and memo. */
static uint32_t walk_from(struct walk *walk, const struct unwind_start *start, uintptr_t site,
                          bool *is_lasting)
{
    walk->own_epoch = SHARED(preload_process.own_epoch);
    walk->rule_bits =
        preload_process.classes & EVENTS_OF_BLOCKS ? RULE_BITS_FOR_HEAP : RULE_BITS_FOR_WAITS;
    walk->encoded_end = walk->encoded;
    walk->start_sp = walk->bases[BASE_SP] = start->sp;
    for (unsigned i = 0; i < FRAME_POINTERS; i++) {
        walk->bases[BASE_FP + i] = start->frame_pointer[i];
        walk->unchecked_at[i] = (uintptr_t)&start->frame_pointer[i];
    }
    cover_start(walk->thread, start->sp);
    bool is_whole =
        memory_take_once(&rules, sizeof *rules << walk->rule_bits) && walk_frames(walk, start->pc);
    if (walk->encoded_end == walk->encoded) {
        is_whole = false;
        preload_note_code(walk->thread, site);
        add_frame(walk, site);
    }
    return identify(walk, is_whole, is_lasting);
}

static struct frames *claim_frames(void)
{
    struct frames *frames = SHARED(all_frames);
    while (frames && !shared_replace(&frames->is_in_use, 0, 1))
        frames = frames->next;
    if (!frames && (frames = memory_take(sizeof *frames))) {
        frames->is_in_use = 1;
        do
            frames->next = SHARED(all_frames);
        while (!shared_replace_pointer(&all_frames, frames->next, frames));
    }
    return frames;
}

static __attribute__((noinline)) uint32_t walk_plainly(struct preload_thread *thread,
                                                       const struct unwind_start *start,
                                                       uintptr_t site, uint32_t epoch)
{
    struct frames *frames = claim_frames();
    bool is_lasting;
    if (!frames)
        return 0;
    struct walk walk = {.thread = thread, .epoch = epoch, .encoded = frames->encoded};
    uint32_t id = walk_from(&walk, start, site, &is_lasting);
    shared_publish(&frames->is_in_use, 0);
    if (preload_process.classes & EVENTS_OF_BLOCKS && ++thread->walks == WALKS_BEFORE_MEMOS)
        thread->memos = memory_take(sizeof *thread->memos);
    return id;
}

static __attribute__((noinline)) uint32_t walk_and_remember(struct preload_thread *thread,
                                                            const struct unwind_start *start,
                                                            uintptr_t site, unsigned set)
{
    struct stack_memos *memos = thread->memos;
    unsigned index = set;
    while (index < set + MEMO_WAYS && memos->keys[index].sp)
        index++;
    if (index == set + MEMO_WAYS)
        index = set + (memos->next_way = memos->next_way * 69069 + 1) / 65536 % MEMO_WAYS;

    struct walk walk = {.thread = thread,
                        .epoch = memos->epoch,
                        .memo = &memos->memos[index],
                        .encoded = memos->frames.encoded};
    bool is_lasting;
    uint32_t id = walk_from(&walk, start, site, &is_lasting);
    bool is_kept = id && is_lasting && walk.check_count <= MEMO_CHECKS;
    struct memo_key key = {is_kept ? start->sp : 0, site, id, walk.check_count};
    memos->keys[index] = key;
    return id;
}

/* They are of another thread, or from before the modules or the recorder changed. */
static __attribute__((noinline)) void forget_memos(struct preload_thread *thread, uint32_t epoch)
{
    struct stack_memos *memos = thread->memos;
    for (unsigned i = 0; i < MEMO_WAYS << MEMO_SET_BITS; i++)
        memos->keys[i].sp = 0;
    memos->epoch = epoch;
    memos->tid = thread->tid;
}

/* In the walk's order, so that each place is one that the walk would read. */
static inline bool still_holds(const struct memo *memo, const struct memo_key *key)
{
    for (uint32_t i = 0; i < key->check_count; i++)
        if (*(const uintptr_t *)(key->sp + memo->offsets[i]) != memo->words[i])
            return false;
    return true;
}

static __attribute__((noinline)) uint32_t
find_stack(struct preload_thread *thread, const struct unwind_start *start, uintptr_t site)
{
    uint32_t epoch = SHARED(preload_process.own_epoch) + SHARED(preload_process.area->epoch);
    const struct stack_memos *memos = thread->memos;
    if (UNLIKELY(!memos))
        return walk_plainly(thread, start, site, epoch);
    if (UNLIKELY(memos->epoch != epoch || memos->tid != thread->tid))
        forget_memos(thread, epoch);
    unsigned set = ((uint32_t)(start->sp ^ site) * 0x9e3779b1U >> (32 - MEMO_SET_BITS)) * MEMO_WAYS;
    for (unsigned i = set; i < set + MEMO_WAYS; i++) {
        const struct memo_key *key = &memos->keys[i];
        if (key->sp == start->sp && key->site == site && still_holds(&memos->memos[i], key))
            return key->id;
    }
    return walk_and_remember(thread, start, site, set);
}

__attribute__((noinline)) uint32_t preload_stack(struct preload_thread *thread, uintptr_t site)
{
    struct unwind_start start = {0, 0, {0}};
    UNWIND_START(&start);
    return find_stack(thread, &start, site);
}
