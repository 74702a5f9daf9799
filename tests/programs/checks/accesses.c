/* Cases for `-e accesses` and for lost blocks. They keep to what a C library of 2006 has. */
#include "cases.h"

#include <fcntl.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>

struct padded {
    char letter;
    int number;
    char rest[40];
};

struct node {
    struct node *next;
    int value;
};

void *volatile kept;
__thread void *volatile kept_by_thread;
char text[64] = "0123456789abcdefghij";
int ends[2];

/* A case about `block`, which it leaves to be freed. */
#define WITH(expected, name, allocation, action) \
    CASE(expected, name)                         \
    {                                            \
        char *block = hide(allocation);          \
        action;                                  \
        free(hide(block));                       \
    }
#define FREED(name, size, action)            \
    CASE(use_after_free, name)               \
    {                                        \
        char *block = hide(calloc(1, size)); \
        free(hide(block));                   \
        action;                              \
    }
#define INTS ((int *)block)
#define PADDED ((struct padded *)block)
#define FILLED_PIPE() use(pipe(ends) + write(ends[1], text, 20))

/* clang-format off */
WITH(overrun, write_after, malloc(10), block[10] = 1)
WITH(overrun, read_after, calloc(1, 10), use(block[10]))
WITH(overrun, write_before, malloc(10), block[-1] = 1)
WITH(overrun, read_before, calloc(1, 16), use(INTS[-1]))
WITH(overrun, after_whole_words, malloc(64), INTS[16] = 1)
WITH(overrun, word_over_the_end, malloc(6), INTS[1] = 1)
WITH(overrun, some_way_after, malloc(32), block[44] = 1)
WITH(overrun, in_empty_block, malloc(0), block[0] = 1)
WITH(overrun, after_large_block, malloc(1000001), block[1000001] = 1)
WITH(overrun, after_aligned_block, memalign(256, 100), block[100] = 1)
WITH(overrun, after_shrinking, realloc(hide(malloc(100)), 20), block[20] = 1)
WITH(overrun, loop_one_too_far, malloc(40), for (size_t i = 0; i <= NUMBER(10); i++) INTS[i] = i)
WITH(overrun, by_memset, malloc(30), memset(block, 0, 31))
WITH(overrun, by_memcpy_from, calloc(1, 30), memcpy(text, block, 33))
WITH(overrun, by_strcpy, malloc(20), strcpy(block, text))
WITH(overrun, by_strcat, calloc(1, 30), (strcpy(block, text), strcat(block, text + 10)))
WITH(overrun, by_strlen, malloc(4), (memcpy(block, text, 4), use(strlen(hide(block)))))
WITH(overrun, by_sprintf, malloc(8), sprintf(block, "%d", (int)NUMBER(123456789)))
WITH(overrun, by_read, malloc(19), (FILLED_PIPE(), use(read(ends[0], block, 20))))
WITH(overrun, by_structure, calloc(1, 44), *PADDED = *(struct padded *)hide(text))

FREED(read_freed, 16, use(block[3]))
FREED(write_freed, 16, INTS[2] = 1)
FREED(read_large_freed, 500000, use(block[400000]))
FREED(copy_freed, 16, memcpy(text, block, 8))
FREED(measure_freed, 16, use(strlen(block)))
FREED(duplicate_freed, 16, kept = strdup(block))
FREED(print_freed, 16, use(snprintf(text, sizeof text, "%d %s", 1, block)))
FREED(print_freed_last, 16, use(snprintf(text, sizeof text, "%d%lld%*d%c%%%zu%p%s", 1, 2LL, 3, 4, '5', sizeof text, NULL, block)))
FREED(freed_a_while_ago, 16, for (int i = 0; i < 1000; i++) free(hide(malloc(16))); use(*block))
WITH(use_after_free, moved_by_realloc, calloc(1, 8), char *old = hide(block); block = hide(realloc(block, 4000)); use(*old))

WITH(uninitialised_read, fresh_word, malloc(16), use(INTS[1]))
WITH(uninitialised_read, fresh_byte, malloc(16), use(block[5]))
WITH(uninitialised_read, forgotten_field, malloc(sizeof *PADDED), (PADDED->letter = 1, use(((struct padded *)hide(block))->number)))
WITH(uninitialised_read, after_partial_memset, malloc(32), (memset(block, 0, 31), use(hide(block)[31])))
WITH(uninitialised_read, grown_part, realloc(hide(calloc(1, 8)), 64), use(INTS[5]))
WITH(uninitialised_read, kept_by_realloc, realloc(hide(malloc(8)), 64), use(INTS[1]))
WITH(uninitialised_read, reused_block, (free(hide(calloc(1, 24))), malloc(24)), use(INTS[4]))
WITH(uninitialised_read, through_memcpy, calloc(1, 32), (memcpy(block, kept = hide(malloc(32)), 32), use(((int *)hide(block))[2])))
WITH(uninitialised_read, through_assignment, calloc(1, 32), (INTS[0] = *(int *)(kept = hide(malloc(8))), use(*(int *)hide(block))))
WITH(uninitialised_read, after_short_read, malloc(64), (FILLED_PIPE(), use(read(ends[0], block, 64)), use(INTS[8])))
WITH(uninitialised_read, unended_text, malloc(64), (memcpy(block, text, 5), use(strcmp(hide(block), text))))
WITH(uninitialised_read, written_out, malloc(16), use(write(open("/dev/null", O_WRONLY), block, 16)))
WITH(uninitialised_read, far_into_large_block, malloc(1 << 20), use(INTS[260000]))
WITH(uninitialised_read, counted_up, malloc(8), (INTS[1]++, use(((int *)hide(block))[1])))
WITH(uninitialised_read, summed, malloc(8), (*(double *)block += 1.5, use((long)*(double *)hide(block))))

WITH(overlap, memcpy_forwards, calloc(1, 64), memcpy(block + 4, block, NUMBER(20)))
WITH(overlap, memcpy_backwards, calloc(1, 64), memcpy(block, block + 19, NUMBER(20)))
WITH(overlap, strcpy_down, strdup(text), strcpy(block, hide(block + 2)))
WITH(overlap, strncpy_down, strdup(text), strncpy(block, hide(block + 2), NUMBER(8)))
CASE(overlap, in_variable) { memcpy(text + 1, hide(text), NUMBER(10)); }

WITH(double_free, freed_twice, malloc(8), free(hide(block)))
WITH(invalid_free, freed_inside, malloc(64), free(hide(block + 16)))

WITH(clean, first_and_last, malloc(13), (block[0] = block[12] = 1, use(hide(block)[12])))
WITH(clean, zeroed, calloc(5, 7), use(block[34]))
WITH(clean, last_of_large, malloc(1000001), (block[1000000] = 1, use(hide(block)[1000000])))
WITH(clean, aligned, memalign(4096, 10), (block[9] = 1, (size_t)block % 4096 ? abort() : (void)0))
WITH(clean, grown, realloc(hide(strdup(text)), 5000), (use(block[20]), block[4999] = 1))
WITH(clean, usable_size, malloc(21), memset(block, 0, malloc_usable_size(block)))
WITH(clean, exact_strcpy, malloc(21), (strcpy(block, text), use(strlen(hide(block)))))
WITH(clean, text_in_larger_block, malloc(100), (strcpy(block, text), use(!strchr(hide(block), 'z') + strcmp(block, text))))
WITH(clean, bounded_search, malloc(4), (memcpy(block, text, 4), use(strnlen(hide(block), 4) + strncmp(block, text, 4))))
WITH(clean, bounded_print, malloc(4), (memcpy(block, text, 4), use(snprintf(text + 30, 30, "%.4s %.*s", block, 3, block))))
WITH(clean, printed_reals, malloc(64), (snprintf(block, 64, "%s %.1f %lld %s %d %d %d %s", "a", 1.5, 2LL, "b", 3, 4, 5, "c"), strcmp(block, "a 1.5 2 b 3 4 5 c") ? abort() : (void)0))
WITH(clean, padded_by_strncpy, malloc(40), (strncpy(block, text, NUMBER(40)), use(hide(block)[39])))
WITH(clean, moved_over_itself, strdup(text), memmove(block + 2, block, NUMBER(10)))
WITH(clean, copied_beside_itself, calloc(1, 40), memcpy(block + 20, block, NUMBER(20)))
WITH(clean, unwritten_memcpy, malloc(32), memcpy(text, block, NUMBER(32)))
WITH(clean, unwritten_assignment, malloc(32), *(int *)hide(text) = INTS[1])
WITH(clean, unwritten_pair, malloc(32), struct pair { long one; long other; } *to = (void *)hide(text); *to = *(struct pair *)block)
WITH(clean, unwritten_swap, malloc(32), int one = INTS[0]; int two = INTS[5]; hide(block); INTS[0] = two; INTS[5] = one)
WITH(clean, structure_with_padding, malloc(sizeof *PADDED), (PADDED->letter = 1, *(struct padded *)hide(text) = *(struct padded *)hide(block), use(text[0])))
WITH(clean, bit_field, malloc(8), struct bits { unsigned low : 3; unsigned high : 9; } *bits = (void *)block; bits->high = 5; use(((struct bits *)hide(bits))->high))
WITH(clean, set_bit, malloc(8), (INTS[0] |= 4, use(*(int *)hide(block) & 4)))
WITH(clean, written_by_read, malloc(20), (FILLED_PIPE(), use(read(ends[0], block, 20)), use(INTS[4])))
WITH(clean, written_by_stat, malloc(sizeof(struct stat)), (stat("/", (struct stat *)block), use(((struct stat *)block)->st_mode)))
WITH(clean, written_by_pipe, malloc(8), use(pipe(INTS) ? 0 : INTS[1]))
WITH(clean, written_by_snprintf, malloc(64), (snprintf(block, 64, "%d", (int)NUMBER(12345)), use(block[5])))
WITH(clean, written_by_sscanf, malloc(8), use(sscanf("0", "%d", INTS) ? *INTS : 0))
WITH(clean, written_by_gmtime, malloc(sizeof(struct tm)), (gmtime_r(&(time_t){0}, (struct tm *)block), use(((struct tm *)block)->tm_sec)))
WITH(clean, every_value, malloc(1024), for (int i = 0; i < 1024; i++) block[i] = i / 4; for (int i = 0; i < 1024; i++) use(hide(block)[i]))
WITH(clean, many_blocks, NULL, for (size_t i = 1; i < 9000; i++) { char *one = hide(malloc(i % 900 + 1)); one[i % 900] = 1; free(hide(one)); })
WITH(clean, mapped_after_free, NULL, free(hide(malloc(8 << 20))); char *map = mmap(NULL, 8 << 20, 3, MAP_PRIVATE | MAP_ANON, -1, 0); map[100] = 1; use(map[4 << 20]))
WITH(clean, refused, malloc(NUMBER(-4096)), block ? abort() : (void)0)
WITH(clean, refused_growth, calloc(1, 8), (realloc(hide(block), NUMBER(-4096)) ? abort() : use(*block)))

CASE(lost, dropped) { hide(malloc(24)); }
CASE(lost, overwritten) { kept = malloc(8); kept = malloc(8); }
CASE(lost, large_dropped) { hide(malloc(1 << 20)); }
CASE(possibly_lost, only_inside) { kept = hide(malloc(64)) + 20; }
CASE(clean, in_variable_at_exit) { kept = malloc(24); }
CASE(clean, in_thread_variable) { kept_by_thread = malloc(24); }
CASE(clean, in_mapping) { *(void *volatile *)mmap(NULL, 4096, 3, MAP_PRIVATE | MAP_ANON, -1, 0) = malloc(24); }
CASE(clean, on_stack_at_exit) { void *volatile local = malloc(24); hide((void *)&local); exit(0); }
/* clang-format on */

static __attribute__((noinline)) struct node *make_list(int count)
{
    struct node *head = NULL;
    while (count--) {
        struct node *node = (struct node *)hide(malloc(sizeof *node));
        node->next = head;
        head = node;
    }
    return head;
}

CASE(clean, kept_list)
{
    kept = make_list(100);
}

CASE(lost, freed_only_the_head)
{
    free(hide(make_list(3)));
}

CASE(lost, ring)
{
    struct node *head = make_list(2);
    head->next->next = head;
    hide(head);
}

static void drop_block(void)
{
    hide(malloc(40));
    wipe_stack();
}

CASE(lost, by_ended_thread)
{
    pthread_join(start(drop_block), NULL);
}

static void free_kept(void)
{
    free(kept);
}

CASE(clean, freed_by_other_thread)
{
    kept = malloc(24);
    pthread_join(start(free_kept), NULL);
}

CASE(use_after_free, used_after_other_thread_freed)
{
    kept = calloc(1, 24);
    pthread_join(start(free_kept), NULL);
    use(*(char *)kept);
}

CASE(clean, freed_at_exit)
{
    kept = malloc(24);
    atexit(free_kept);
}

static int compare(const void *one, const void *other)
{
    return *(const int *)one - *(const int *)other;
}

CASE(clean, sorted_by_library)
{
    int *numbers = malloc(1000 * sizeof *numbers);
    for (int i = 0; i < 1000; i++)
        numbers[i] = i * 7919 % 1000;
    qsort(numbers, 1000, sizeof *numbers, compare);
    free(numbers);
}
