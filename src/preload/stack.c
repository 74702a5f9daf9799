/* Walks the calling thread's stack and gives it an id, through three caches:
 *
 *   memos  A walk is decided by the words that it read. If the same places hold the same words, the
 *          id is the same; and those loads, unlike a walk's, do not wait for one another.
 *   rules  How to get past each return address.
 *   ids    The stacks that this process has defined, by their hash.
 *
 * The first two are the thread's own. No word is read unless the kernel has said that it can be. */
#include "preload/unwind.h"

#include <string.h>

#define FRAMES_MOST 128
#define MEMO_SET_BITS 5
#define MEMO_WAYS 4
#define MEMO_CHECKS 80
#define RULE_BITS 10
#define PAGE_BYTES ((uintptr_t)4096)
/* A step up the stack by more than this is taken for a mistake. */
#define FRAME_MOST_BYTES ((uintptr_t)16 << 20)

/* Ids are in tables of rising size, each mapped when the one before is crowded. So few stacks have
 * short ids and take little memory, also in a program that locks all of its own. */
#define ID_TABLES 5
#define ID_TABLE_SIZE(table) (128U << 3 * (table))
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

struct stack_cache {
    uint32_t epoch, own_epoch;
    uint32_t next_way;
    int32_t tid;
    uintptr_t readable_low, readable_high;
    struct memo_key keys[MEMO_WAYS << MEMO_SET_BITS];
    uintptr_t frames[FRAMES_MOST];
    uint8_t encoded[FRAMES_MOST * VARINT_MOST];
    struct cached_rule {
        uintptr_t address;
        struct unwind_rule rule;
    } rules[1 << RULE_BITS];
    struct memo memos[MEMO_WAYS << MEMO_SET_BITS];
};

struct stack_id {
    uint32_t high, low; /* of the hash; `high` is 0 if unused, and 1 while it is being filled in */
    uint32_t epoch;     /* in which it was last defined */
};

static struct stack_id *id_tables[ID_TABLES];
static uint32_t id_table_is_claimed[ID_TABLES];

struct walk {
    struct preload_thread *thread;
    struct stack_cache *cache;
    uintptr_t start_sp;
    uintptr_t bases[BASE_COUNT];
    uintptr_t unchecked_at[FRAME_POINTERS]; /* where a frame pointer came from, until it is used */
    struct memo *memo;
    uint32_t check_count, frame_count;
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
static void cover_start(struct stack_cache *cache, uintptr_t sp)
{
    uintptr_t page = sp & -PAGE_BYTES;
    if (sp >= cache->readable_low && sp < cache->readable_high)
        return;
    if (sp >= cache->readable_high || cache->readable_low - page > 64 * PAGE_BYTES ||
        !can_read_all(page, cache->readable_low))
        cache->readable_high = page + PAGE_BYTES;
    cache->readable_low = page;
}

static bool extend_readable(struct stack_cache *cache, uintptr_t address)
{
    uintptr_t high = (address & -PAGE_BYTES) + PAGE_BYTES;
    if (!high || !can_read_all(cache->readable_high, high))
        return false;
    cache->readable_high = high;
    return true;
}

static inline bool load(struct walk *walk, uintptr_t address, uintptr_t *word)
{
    if (UNLIKELY(address < walk->start_sp || address % sizeof *word) ||
        (UNLIKELY(address >= walk->cache->readable_high) && !extend_readable(walk->cache, address)))
        return false;
    *word = *(const uintptr_t *)address;
    return true;
}

static inline void add_check(struct walk *walk, uintptr_t address, uintptr_t word)
{
    if (walk->check_count < MEMO_CHECKS) {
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

static __attribute__((noinline)) void learn_rule(struct preload_thread *thread,
                                                 struct cached_rule *cached, uintptr_t address)
{
    const struct module *module = modules_find(thread, address - 1);
    memset(&cached->rule, 0, sizeof cached->rule);
    unwind_rule_for(module, address, &cached->rule);
    cached->rule.flags |= module && module->is_ours ? RULE_OURS : 0;
    cached->address = module ? address : 0; /* it may yet be found */
}

static inline const struct unwind_rule *rule_at(struct walk *walk, uintptr_t address)
{
    struct cached_rule *cached =
        &walk->cache->rules[(address ^ address >> RULE_BITS) % (1 << RULE_BITS)];
    if (UNLIKELY(cached->address != address))
        learn_rule(walk->thread, cached, address);
    return &cached->rule;
}

/* Fills `frames`, and says whether it reached the outermost. */
static bool walk_frames(struct walk *walk, uintptr_t pc)
{
    for (unsigned steps = 0; pc; steps++) {
        const struct unwind_rule *rule = rule_at(walk, pc);
        if (steps == FRAMES_MOST)
            return false;
        if (!(rule->flags & (RULE_OURS | RULE_NOT_A_CALL)))
            walk->cache->frames[walk->frame_count++] = pc;
        if (rule->flags & RULE_OUTERMOST)
            return true;
        if (rule->flags & (RULE_UNKNOWN | RULE_NOT_A_CALL) || !step(walk, rule, &pc))
            return walk->thread->stack_top && walk->bases[BASE_SP] >= walk->thread->stack_top;
    }
    return true;
}

static bool define(struct walk *walk, uint32_t id, bool is_whole)
{
    struct stack_cache *cache = walk->cache;
    uint8_t *end = cache->encoded;
    for (uint32_t i = 0; i < walk->frame_count; i++)
        end = varint_put(end, cache->frames[i]);
    struct event event = preload_event(walk->thread, KIND_RAW_STACK);
    event.time_ns--; /* before another thread's use of it, also on a clock that moves in steps */
    event.as.raw_stack.id = id;
    event.as.raw_stack.flags = is_whole ? 0 : RAW_STACK_CUT;
    event_set_data(&event, cache->encoded, (size_t)(end - cache->encoded));
    return preload_put(walk->thread, &event);
}

/* The stack's entry, or a new one that is still to be filled in; NULL if there is no room. */
static struct stack_id *find_id(uint32_t high, uint32_t low, uint32_t *id)
{
    uint32_t first_id = 1;
    for (unsigned number = 0; number < ID_TABLES; first_id += ID_TABLE_SIZE(number++)) {
        if (!SHARED(id_tables[number]) && shared_replace(&id_table_is_claimed[number], 0, 1))
            SHARED(id_tables[number]) =
                preload_map(ID_TABLE_SIZE(number) * sizeof(struct stack_id));
        struct stack_id *table = SHARED(id_tables[number]);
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
    const struct stack_cache *cache = walk->cache;
    uint64_t hash = is_whole;
    for (uint32_t i = 0; i < walk->frame_count; i++)
        hash = ((hash << 23 | hash >> 41) ^ cache->frames[i]) * 0x9e3779b97f4a7c15U;
    uint32_t high = (uint32_t)(hash >> 32) | 2;
    uint32_t id = ID_LIMIT + (uint32_t)walk->thread->tid;
    struct stack_id *entry = find_id(high, (uint32_t)hash, &id);
    *is_lasting = entry != NULL;
    if (entry && shared_read(&entry->epoch) == cache->epoch)
        return id;
    bool defined = define(walk, id, is_whole);
    if (entry) {
        entry->low = (uint32_t)hash;
        shared_publish(&entry->epoch, defined ? cache->epoch : 0);
        shared_publish(&entry->high, high);
    }
    return defined ? id : 0;
}

static __attribute__((noinline)) uint32_t walk_and_remember(struct preload_thread *thread,
                                                            const struct unwind_start *start,
                                                            uintptr_t site, unsigned set)
{
    struct stack_cache *cache = thread->stack_cache;
    unsigned index = set;
    while (index < set + MEMO_WAYS && cache->keys[index].sp)
        index++;
    if (index == set + MEMO_WAYS)
        index = set + (cache->next_way = cache->next_way * 69069 + 1) / 65536 % MEMO_WAYS;

    struct walk walk = {thread, cache, start->sp, {0}, {0}, &cache->memos[index], 0, 0};
    walk.bases[BASE_SP] = start->sp;
    for (unsigned i = 0; i < FRAME_POINTERS; i++) {
        walk.bases[BASE_FP + i] = start->frame_pointer[i];
        walk.unchecked_at[i] = (uintptr_t)&start->frame_pointer[i];
    }
    cover_start(cache, start->sp);
    bool is_whole = walk_frames(&walk, start->pc) && walk.frame_count;
    if (!walk.frame_count) {
        preload_note_code(thread, site);
        cache->frames[walk.frame_count++] = site;
    }
    bool is_lasting;
    uint32_t id = identify(&walk, is_whole, &is_lasting);
    bool is_kept = id && is_lasting && walk.check_count <= MEMO_CHECKS;
    struct memo_key key = {is_kept ? start->sp : 0, site, id, walk.check_count};
    cache->keys[index] = key;
    return id;
}

/* Brings the cache up to date with the thread that has it, the modules, and the recorder. */
static __attribute__((noinline)) bool refresh_cache(struct preload_thread *thread, uint32_t epoch)
{
    uint32_t own_epoch = SHARED(preload_process.own_epoch);
    struct stack_cache *cache = thread->stack_cache;
    if (!cache && !(cache = thread->stack_cache = preload_map(sizeof *cache)))
        return false;
    if (cache->epoch) {
        memset(cache->keys, 0, sizeof cache->keys);
        if (cache->own_epoch != own_epoch)
            memset(cache->rules, 0, sizeof cache->rules);
    }
    cache->readable_low = cache->readable_high = 0;
    cache->epoch = epoch;
    cache->own_epoch = own_epoch;
    cache->tid = thread->tid;
    return true;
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
    const struct stack_cache *cache = thread->stack_cache;
    if (UNLIKELY(!cache || cache->epoch != epoch || cache->tid != thread->tid)) {
        if (!refresh_cache(thread, epoch))
            return 0;
        cache = thread->stack_cache;
    }
    unsigned set = ((uint32_t)(start->sp ^ site) * 0x9e3779b1U >> (32 - MEMO_SET_BITS)) * MEMO_WAYS;
    for (unsigned i = set; i < set + MEMO_WAYS; i++) {
        const struct memo_key *key = &cache->keys[i];
        if (key->sp == start->sp && key->site == site && still_holds(&cache->memos[i], key))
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
