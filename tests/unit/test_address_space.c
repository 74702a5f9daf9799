/* Address spaces, and walks that need no file. */
#include "symbols/store.h"
#include "symbols/unwind.h"

#include <elf.h>
#include <glib.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static const struct abi x86_64 = {EM_X86_64, 8, false}, powerpc = {EM_PPC, 4, true};

static void assert_place(struct address_space *space, uint64_t address, struct module *module,
                         uint64_t offset)
{
    struct module_address place = space_locate(space, address);
    assert_ptr_equal(place.module, module);
    assert_int_equal(place.address, offset);
}

static void a_mapping_replaces_part_of_another(void **state)
{
    (void)state;
    struct symbol_store *store = store_new(NULL);
    struct module *outer = store_module(store, &(struct module_identity){.path = "/absent/outer"});
    struct module *inner = store_module(store, &(struct module_identity){.path = "/absent/inner"});
    assert_ptr_equal(outer,
                     store_module(store, &(struct module_identity){.path = "/absent/outer"}));
    struct address_space *parent = space_new();
    space_map(parent, 0x10000, 0x20000, 0x1000, outer);
    struct address_space *child = space_copy(parent);
    space_map(child, 0x14000, 0x15000, 0, inner);
    space_unmap(child, 0x1f000, 0x30000);

    assert_place(parent, 0x14008, outer, 0x5008);
    assert_place(child, 0x13fff, outer, 0x4fff);
    assert_place(child, 0x14008, inner, 8);
    assert_place(child, 0x15000, outer, 0x6000);
    assert_place(child, 0x1f000, NULL, 0x1f000);
    space_free(child);
    space_free(parent);
    store_free(store);
}

/* Walks a JIT's frames, linked by frame pointers, in the first `words` of `stack` at 0x8000. */
static struct unwind_result walk_jit(const uint64_t *stack, size_t words, size_t capacity)
{
    struct address_space *space = space_new();
    struct registers registers = {0};
    struct target_memory memory = {(const uint8_t *)stack, 0x8000, words * sizeof *stack};
    struct unwound_frame frames[8];
    space_map(space, 0x1000, 0x2000, 0, NULL);
    registers_set(&registers, REGISTER_PC, 0x1100);
    registers_set(&registers, (unsigned)abi_register_named(x86_64, "rsp"), 0x8000);
    registers_set(&registers, (unsigned)abi_register_named(x86_64, "rbp"), 0x8000);
    struct abi abi = {EM_X86_64, 8, G_BYTE_ORDER == G_BIG_ENDIAN};
    struct unwind_result result = unwind(abi, space, &registers, &memory, frames, capacity);
    space_free(space);
    return result;
}

static void assert_result(struct unwind_result result, size_t count, enum unwind_end end)
{
    assert_int_equal(result.count, count);
    assert_int_equal(result.end, end);
}

static void every_end_has_its_reason(void **state)
{
    (void)state;
    const uint64_t whole[] = {0x8010, 0x1200, 0, 0x1300};
    assert_result(walk_jit(whole, 4, 8), 3, UNWIND_COMPLETE);
    assert_result(walk_jit(whole, 4, 3), 3, UNWIND_COMPLETE);
    assert_result(walk_jit(whole, 4, 2), 2, UNWIND_TOO_DEEP);
    assert_result(walk_jit(whole, 3, 8), 2, UNWIND_NO_MEMORY);
    assert_result(walk_jit((const uint64_t[]){0x8000, 0x1200}, 2, 8), 2, UNWIND_BAD_FRAME);
    assert_result(walk_jit((const uint64_t[]){0x8010, 0x9999}, 2, 8), 1, UNWIND_BAD_FRAME);
}

static void a_missing_file_cuts_the_stack(void **state)
{
    (void)state;
    struct symbol_store *store = store_new(NULL);
    struct address_space *space = space_new();
    struct registers registers = {0};
    struct unwound_frame frames[4];
    const struct target_memory nothing = {0};
    space_map(space, 0x1000, 0x2000, 0,
              store_module(store, &(struct module_identity){.path = "/absent"}));
    registers_set(&registers, REGISTER_PC, 0x1100);
    assert_result(unwind(powerpc, space, &registers, &nothing, frames, 4), 1, UNWIND_NO_FILE);
    assert_result(unwind((struct abi){EM_SPARC, 4, true}, space, &registers, &nothing, frames, 4),
                  1, UNWIND_UNKNOWN_CPU);
    space_free(space);
    store_free(store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_mapping_replaces_part_of_another),
        cmocka_unit_test(every_end_has_its_reason),
        cmocka_unit_test(a_missing_file_cuts_the_stack),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
