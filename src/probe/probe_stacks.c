/* Sends what has changed of a stack, for the host to unwind; format/probe_notes.h says how. */
#include "stint_probe.h"

#if STINT_PROBE_ON && STINT_PROBE_STACK_WORDS

#include "probe_state.h"

#define TABLE_SIZE ((uint32_t)STINT_PROBE_STACK_WORDS)
#if STINT_PROBE_STACK_WORDS & (STINT_PROBE_STACK_WORDS - 1) || STINT_PROBE_STACK_WORDS < 64 || \
    STINT_PROBE_STACK_WORDS > 2048
#error "stint: STINT_PROBE_STACK_WORDS must be 0, or a power of two from 64 to 2048"
#endif

/* Reads the PC, the stack pointer and the frame pointer at one instruction. Clobbering the link
 * register makes the compiler save it on the stack first. */
#if defined(__thumb__)
#define READ_PLACE(pc, sp, frame)                                          \
    __asm__ volatile("mov %0, pc\n mov %1, sp\n mov %2, r7"                \
                     : "=&l"(pc), "=&l"(sp), "=l"(frame)::"lr", "memory"); \
    (pc) += 1
#elif defined(__arm__)
#define READ_PLACE(pc, sp, frame)                            \
    __asm__ volatile("mov %0, pc\n mov %1, sp\n mov %2, r11" \
                     : "=&r"(pc), "=&r"(sp), "=r"(frame)::"lr", "memory")
#elif defined(__powerpc__)
#define READ_PLACE(pc, sp, frame)                                         \
    __asm__ volatile("bcl 20, 31, 1f\n 1: mflr %0\n mr %1, 1\n mr %2, 31" \
                     : "=&r"(pc), "=&r"(sp), "=r"(frame)::"lr", "memory")
#elif defined(__riscv)
#define READ_PLACE(pc, sp, frame)                          \
    __asm__ volatile("auipc %0, 0\n mv %1, sp\n mv %2, s0" \
                     : "=&r"(pc), "=&r"(sp), "=r"(frame)::"ra", "memory")
#elif defined(__i386__)
#define READ_PLACE(pc, sp, frame)                                        \
    __asm__ volatile("1: movl $1b, %0\n movl %%esp, %1\n movl %%ebp, %2" \
                     : "=&r"(pc), "=&r"(sp), "=r"(frame)::"memory")
#else
#define READ_PLACE(pc, sp, frame) (pc) = (sp) = (frame) = 0
#endif

/* Code is what lies between these, which most linker scripts define; and any 128 MB in which the PC
 * has been seen outside them. */
extern const char _stext[] __attribute__((weak)), _etext[] __attribute__((weak));
#define REGION_BITS 27

/* What the host has been told. */
static struct {
    uint32_t sp, shape, small; /* of the last NOTE_STACK */
    uint32_t text, text_size, code_regions;
    uint32_t begun, life; /* the table is emptied `life` notes after number `begun` */
    /* The words as they were last seen. The host has those whose bit is set, and 0 for the rest. */
    uint32_t table[STINT_PROBE_STACK_WORDS], is_sent[STINT_PROBE_STACK_WORDS / 32];
} stint_stacks;

__attribute__((weak)) uint32_t stint_port_stack_top(uint32_t sp)
{
    (void)sp;
    return 0;
}

void stint_probe_forget_stacks(void)
{
    stint_stacks.life = 0;
}

static __attribute__((noinline)) void put_stack_note(uint32_t head, uint32_t a, uint32_t b)
{
    probe_put(head, a, b);
}

/* The notes that a stack may take before the ring is five eighths full. It is negative beyond that.
 */
static int32_t notes_to_spare(void)
{
    int32_t capacity = (int32_t)stint_probe.shared.capacity;
    if (!stint_probe.write)
        return capacity / 4;
    return (stint_probe.dropped ? 0 : (int32_t)probe_room()) - capacity / 8 * 3;
}

#define FIRST_CODE 64U /* anything less is a number */

static __attribute__((noinline)) void learn_code(uint32_t pc)
{
    uint32_t end = probe_address(_etext);
    stint_stacks.text = _stext ? probe_address(_stext) : end >> REGION_BITS << REGION_BITS;
    stint_stacks.text_size = end > stint_stacks.text ? end - stint_stacks.text : 0;
    uint32_t region = 1U << (pc >> REGION_BITS);
    if (pc - stint_stacks.text >= stint_stacks.text_size && !(stint_stacks.code_regions & region)) {
        stint_stacks.code_regions |= region;
        stint_probe_forget_stacks(); /* words that were of no use may be now */
    }
}

/* A ring that is only read afterwards must hold the table's beginning, too. */
static void begin_table(void)
{
    volatile uint32_t *table = stint_stacks.table; /* or this would be a call of memset() */
    for (uint32_t slot = 0; slot < TABLE_SIZE; slot++)
        stint_stacks.is_sent[slot / 32] = table[slot] = 0;
    learn_code((uintptr_t)stint_probe_poll);
    stint_stacks.sp = stint_stacks.shape = stint_stacks.small = 0;
    stint_stacks.begun = stint_probe.shared.made;
    stint_stacks.life = stint_probe.write ? UINT32_MAX : stint_probe.shared.capacity / 4;
    put_stack_note(NOTE_STACK_TABLE, 0, TABLE_SIZE);
}

/* A Cortex-M's are odd. */
static inline __attribute__((always_inline)) int may_be_return_address(uint32_t word)
{
    if ((STINT_CPU_CORTEX_M && word % 2 == 0) || word < FIRST_CODE)
        return 0;
    return word - stint_stacks.text < stint_stacks.text_size ||
           stint_stacks.code_regions >> (word >> REGION_BITS) & 1 ||
           (STINT_CPU_CORTEX_M && word >= NOTE_FIRST_EXCEPTION_RETURN);
}

/* What has to be sent of the stack at hand. */
struct stack_update {
    uint32_t sp, size;
    uint32_t run; /* slots so far that the next note is to cover */
    int32_t notes;
};

/* Takes a word that has changed, or follows one that is yet to be sent. A note covers some words of
 * no use, and the word after them. Returns 0 if that needs a note, and there is none to spare. */
static __attribute__((noinline)) int update_slot(struct stack_update *update, uint32_t slot,
                                                 uint32_t word, int is_last)
{
    uint32_t *flags = &stint_stacks.is_sent[slot / 32], flag = 1U << slot % 32;
    int may_be_frame_pointer = word - update->sp <= update->size;
    int is_of_use = may_be_frame_pointer || may_be_return_address(word);
    if (update->run || is_of_use || *flags & flag) {
        if (!update->run && update->notes-- <= 0)
            return 0;
        uint32_t place = slot + TABLE_SIZE * update->run++;
        *flags = is_of_use ? *flags | flag : *flags & ~flag;
        if (may_be_frame_pointer)
            put_stack_note(NOTE_STACK_DATA, NOTE_MOVE(word - stint_stacks.sp), place);
        else if (is_of_use || is_last)
            put_stack_note(NOTE_STACK_CODE, is_of_use ? word : 0, place);
        if (is_of_use)
            update->run = 0;
    }
    stint_stacks.table[slot] = word;
    return 1;
}

/* Brings the slots of so many words up to date, and returns for how many the notes sufficed. */
static __attribute__((noinline)) uint32_t update_table(uint32_t sp, uint32_t words, uint32_t turn,
                                                       int32_t notes)
{
    const uint32_t *stack = (const uint32_t *)(uintptr_t)sp; /* NOLINT(performance-no-int-to-ptr) */
    const uint32_t *at = stack, *end = stack + words;
    struct stack_update update = {sp, 4 * words, 0, notes};
    for (uint32_t slot = NOTE_SLOT(sp, turn, TABLE_SIZE); at != end;
         at++, slot = (slot + 1) % TABLE_SIZE)
        if ((*at ^ stint_stacks.table[slot]) | update.run &&
            !update_slot(&update, slot, *at, at + 1 == end))
            break;
    return (uint32_t)(at - stack);
}

/* Interrupts are off, and there is room for a note. */
static void put_stack(uint32_t pc, uint32_t sp, uint32_t frame, int32_t notes)
{
    uint32_t top = sp && sp % 4 == 0 ? stint_port_stack_top(sp) : 0;
    uint32_t words = top > sp ? (top - sp) / 4 : 0;
    uint32_t end = NOTE_STACK_WHOLE;
    if (words > TABLE_SIZE) {
        words = TABLE_SIZE;
        end = NOTE_STACK_TOO_DEEP;
    }
    learn_code(pc);
    if (words && notes > 0 && stint_probe.shared.made - stint_stacks.begun >= stint_stacks.life)
        begin_table();
    /* Stacks are often all of one size, a power of two, and would then want the same slots. */
    uint32_t turn = top * 0x9e3779b1U >> (32 - NOTE_TURN_BITS);

    /* A stack that has not changed is free, but saying which one it is takes a note. */
    uint32_t sent = notes > -(int32_t)stint_probe.shared.capacity / 8
                        ? update_table(sp, words, turn, notes)
                        : 0;
    if (sent < words)
        end = NOTE_STACK_SHED;
    if (!sent)
        sp = stint_stacks.sp;
    uint32_t shape = NOTE_SHAPE(sent, sent && frame - sp <= 4 * sent ? (frame - sp) / 4 + 1 : 0);
    uint32_t small = end << NOTE_TURN_BITS | (sent ? turn : 0);
    if (sp == stint_stacks.sp && shape == stint_stacks.shape && small == stint_stacks.small)
        return;
    put_stack_note(NOTE_STACK | small << 8, NOTE_MOVE((int32_t)(sp - stint_stacks.sp) / 4), shape);
    stint_stacks.sp = sp;
    stint_stacks.shape = shape;
    stint_stacks.small = small;
}

void stint_probe_sample_stack(const struct stint_probe_registers *registers)
{
    if (!probe_records(STINT_PROBE_SAMPLES))
        return;
    uint32_t lock = stint_port_lock();
    int32_t notes = notes_to_spare();
    /* From seven eighths on, the sample itself is shed. */
    if (notes > -(int32_t)stint_probe.shared.capacity / 4)
        put_stack(registers->pc, registers->sp, registers->frame, notes);
    stint_probe_note(registers->pc, 0, registers->link, NOTE_OF(STINT_PROBE_SAMPLES, NOTE_SAMPLE));
    stint_port_unlock(lock);
}

void stint_probe_sample(uint32_t pc, uint32_t link)
{
    if (stint_stacks.shape) { /* the host would take it for this sample's */
        const struct stint_probe_registers registers = {pc, link, 0, 0};
        stint_probe_sample_stack(&registers);
    } else {
        stint_probe_note(pc, 0, link, NOTE_OF(STINT_PROBE_SAMPLES, NOTE_SAMPLE));
    }
}

__attribute__((noinline)) void stint_probe_here(uint32_t classes)
{
    int32_t notes = probe_records(classes) ? notes_to_spare() : 0;
    uint32_t pc, sp, frame;
    if (notes <= 0)
        return;
    READ_PLACE(pc, sp, frame);
    put_stack(pc, sp, frame, notes);
    put_stack_note(NOTE_HERE, pc, 0);
}

static __attribute__((noinline)) void stint_probe_heap(const void *block, size_t size,
                                                       uint32_t what)
{
    if (!block || !probe_records(STINT_PROBE_HEAP))
        return;
    uint32_t lock = stint_port_lock();
    stint_probe_here(STINT_PROBE_HEAP);
    stint_probe_note(probe_address(block), 0, size, what);
    stint_port_unlock(lock);
}

void stint_probe_alloc(const void *block, size_t size)
{
    stint_probe_heap(block, size, NOTE_OF(STINT_PROBE_HEAP, NOTE_ALLOC));
}

void stint_probe_free(const void *block)
{
    stint_probe_heap(block, 0, NOTE_OF(STINT_PROBE_HEAP, NOTE_FREE));
}

void stint_probe_stack_use(const void *task, const void *lowest, size_t size, uint32_t fill)
{
    const uint8_t *end = (const uint8_t *)lowest + size;
    const uint32_t *word = (const uint32_t *)((const uint8_t *)lowest + -(uintptr_t)lowest % 4);
    while ((const uint8_t *)(word + 1) <= end && *word == fill)
        word++;
    uint32_t lock = stint_port_lock();
    stint_probe_note(size, 0, 0, NOTE_ALWAYS(NOTE_WIDE));
    stint_probe_note(probe_address(task), 0, (uint32_t)(end - (const uint8_t *)word),
                     NOTE_ALWAYS(NOTE_STACK_USE));
    stint_port_unlock(lock);
}

#endif
