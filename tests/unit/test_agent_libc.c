/* The agent's stand-ins for parts of musl, beside the host's C library. */
#include <ctype.h>
#include <errno.h>
#include <glib.h>
#include <inttypes.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define vfprintf own_vfprintf
#define fputc own_fputc
#define putchar own_putchar
#define puts own_puts
#include "../cmake/toolchain/libc/printf.c"
#define memmem own_memmem
#define strstr own_strstr
#define qsort own_qsort
#include "../cmake/toolchain/libc/search.c"
#undef memmem
#undef strstr
#undef qsort
#define strtoull own_strtoull
#define strtoll own_strtoll
#define strtoul own_strtoul
#define strtol own_strtol
#include "../cmake/toolchain/libc/numbers.c"
#undef strtoull
#undef strtoll
#define memcpy own_memcpy
#include "../cmake/toolchain/libc/copy.c"
#define malloc own_malloc
#define calloc own_calloc
#define realloc own_realloc
#define free own_free
#include "../cmake/toolchain/libc/heap.c"

static __attribute__((format(printf, 1, 2))) void prints_the_same(const char *format, ...)
{
    char expected[256];
    char text[256] = "";
    va_list arguments;
    va_start(arguments, format);
    FILE *file = fmemopen(text, sizeof text, "w");
    int length = own_vfprintf(file, format, arguments);
    fclose(file);
    va_end(arguments);
    va_start(arguments, format);
    assert_int_equal(length, vsnprintf(expected, sizeof expected, format, arguments));
    va_end(arguments);
    assert_string_equal(text, expected);
}

static void formats_give_the_same_text(void **state)
{
    (void)state;
    prints_the_same("plain 100%% %c%s|%.2s|%.*s|%.*s", 'a', "", "three", 0, "none", -1, "all");
    prints_the_same("%-12s|%*s|%*s|%2s|%3c", "left", 4, "", -4, "a", "long", 'c');
    prints_the_same("%d %d %i %u %ld %lu %zu", 0, INT_MIN, -7, UINT_MAX, LONG_MIN, ULONG_MAX,
                    SIZE_MAX);
    prints_the_same("%lld %llu %" PRIx64 " %o", LLONG_MIN, ULLONG_MAX, UINT64_C(1) << 32, 0755);
    prints_the_same("%02u %02u %08x %05d %5d %-5d|", 7, 123, 0xbeef, -42, -42, -42);
}

static void numbers_read_the_same(void **state)
{
    /* clang-format off */
    static const char *const texts[] = {
        "", " ", "-", "+5", " \t\n12 3", "-17x", "0", "0x", "0xg", "0X1f-", "ffG", "9:", "`", "\xff",
        "9223372036854775807", "9223372036854775808", "-9223372036854775808", "-9223372036854775809",
        "18446744073709551615", "18446744073709551616", "ffffffffffffffff", "10000000000000000",
        "-18446744073709551616", "000000000000000000000000000001", "99999999999999999999999999z"};
    /* clang-format on */
    (void)state;
    for (size_t i = 0; i < 4 * G_N_ELEMENTS(texts); i++) {
        const char *text = texts[i / 4];
        int base = i & 1 ? 16 : 10;
        char *ends[2];
        errno = 0;
        uint64_t expected =
            i & 2 ? (uint64_t)strtoll(text, ends, base) : strtoull(text, ends, base);
        bool overflows = errno == ERANGE;
        errno = 0;
        assert_int_equal(expected, i & 2 ? (uint64_t)own_strtoll(text, ends + 1, base)
                                         : own_strtoull(text, ends + 1, base));
        assert_int_equal(errno == ERANGE, overflows);
        assert_ptr_equal(ends[0], ends[1]);
    }
}

static void searches_find_the_same(void **state)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    (void)state;
    for (int round = 0; round < 20000; round++) {
        char texts[2][12] = {""};
        for (int which = 0; which < 2; which++)
            for (int left = g_rand_int_range(random, 0, which ? 5 : 12); left--;)
                texts[which][left] = "a\xfe"[g_rand_boolean(random)];
        size_t size = strlen(texts[0]);
        size_t length = strlen(texts[1]) + round % 2;
        assert_ptr_equal(own_strstr(texts[0], texts[1]), strstr(texts[0], texts[1]));
        assert_ptr_equal(own_memmem(texts[0], size, texts[1], length),
                         memmem(texts[0], size, texts[1], length));
    }
}

static int by_bytes(const void *one, const void *other)
{
    return memcmp(one, other, 3);
}

static void sorting_gives_the_same_order(void **state)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    (void)state;
    for (size_t count = 0; count < 1000; count += count / 8 + 1) {
        uint8_t items[2][3 * 1000];
        for (size_t i = 0; i < sizeof items[0]; i++)
            items[0][i] = items[1][i] = (uint8_t)g_rand_int_range(random, 0, 8);
        own_qsort(items[0], count, 3, by_bytes);
        qsort(items[1], count, 3, by_bytes);
        assert_memory_equal(items[0], items[1], sizeof items[0]);
    }
}

static void copies_are_exact_at_any_alignment(void **state)
{
    static _Alignas(16) const char from[64] = "The quick brown fox jumps over the lazy dog";
    (void)state;
    for (size_t i = 0; i < (size_t)9 * 9 * 30; i++) {
        _Alignas(16) char to[2][64] = {""};
        own_memcpy(to[0] + i % 9, from + i / 9 % 9, i / 81);
        memmove(to[1] + i % 9, from + i / 9 % 9, i / 81);
        assert_memory_equal(to[0], to[1], sizeof to[0]);
    }
}

static size_t free_bytes(void)
{
    size_t sum = 0;
    for (const struct block *block = free_blocks; block; block = block->next)
        sum += block->size;
    return sum;
}

static bool is_all(const uint8_t *bytes, size_t size, uint8_t value)
{
    return !size || (*bytes == value && memcmp(bytes, bytes + 1, size - 1) == 0);
}

static void blocks_keep_their_bytes_and_are_used_again(void **state)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    uint8_t *blocks[200] = {NULL};
    size_t sizes[G_N_ELEMENTS(blocks)] = {0};
    (void)state;
    for (int round = 0; round < 50000; round++) {
        uint8_t at = (uint8_t)g_rand_int_range(random, 0, G_N_ELEMENTS(blocks));
        size_t size = g_rand_int(random) % (1U << g_rand_int_range(random, 0, 16));
        assert_true(is_all(blocks[at], sizes[at], at));
        if (round % 2)
            own_free(blocks[at]);
        blocks[at] = round % 2 ? own_calloc(size, 1) : own_realloc(blocks[at], size);
        assert_true(round % 2 ? is_all(blocks[at], size, 0)
                              : is_all(blocks[at], MIN(size, sizes[at]), at));
        assert_int_equal((uintptr_t)blocks[at] % 16, 0);
        memset(blocks[at], at, sizes[at] = size);
    }
    for (size_t at = 0; at < G_N_ELEMENTS(blocks); at++)
        own_free(blocks[at]);
    /* All came back, and it is little more than the 300 KB that were in use at a time. */
    assert_int_equal(free_bytes() % ARENA_BYTES, 0);
    assert_in_range(free_bytes(), ARENA_BYTES, 12 * ARENA_BYTES);
    assert_null(own_calloc(SIZE_MAX / 2, 3));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(formats_give_the_same_text),
        cmocka_unit_test(numbers_read_the_same),
        cmocka_unit_test(searches_find_the_same),
        cmocka_unit_test(sorting_gives_the_same_order),
        cmocka_unit_test(copies_are_exact_at_any_alignment),
        cmocka_unit_test(blocks_keep_their_bytes_and_are_used_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
