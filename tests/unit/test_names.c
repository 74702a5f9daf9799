#include "base/names.h"

#include <fnmatch.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

/* The `number`th text of those that can be made from `letters`, shortest first. */
static void spell(char *text, unsigned number, const char *letters)
{
    char *end = text;
    for (const size_t base = strlen(letters); number--; number /= base)
        *end++ = letters[number % base];
    *end = '\0';
}

static void agrees_with_fnmatch(void **state)
{
    char wanted[16];
    char name[16];
    (void)state;
    for (unsigned i = 0; i < 1365; i++) {
        for (unsigned j = 0; j < 364; j++) {
            spell(wanted, i, "ab*?");
            spell(name, j, "ab*");
            assert_int_equal(name_matches(wanted, name), fnmatch(wanted, name, 0) == 0);
        }
    }
}

static void brackets_are_letters(void **state)
{
    (void)state;
    assert_true(name_matches("*::operator[]", "std::vector::operator[]"));
    assert_true(name_matches("pool[?]", "pool[3]"));
    assert_false(name_matches("pool[3]", "pool3"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(agrees_with_fnmatch),
                                       cmocka_unit_test(brackets_are_letters)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
