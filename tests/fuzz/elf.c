/* Any bytes as an ELF image or a kernel's symbol list: names, and a walk from a few of its places.
 */
#include "symbols/store.h"
#include "symbols/unwind.h"

enum {
    PLACES = 16,
    FRAMES = 16
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct symbol_store *store = store_new(NULL);
    struct module *module = store_image(store, "image", data, size);
    struct address_space *space = space_new();
    struct member_layout layout;
    uint64_t start, length, offset;
    space_map_linked(space, module, 0);
    module_find_member(module, "task", "name", &layout);
    for (size_t i = 0; i < PLACES && module_code_range(module, i % 2, &start, &length); i++) {
        struct registers registers = {.valid = (UINT64_C(1) << REGISTER_PC) - 1};
        struct target_memory memory = {data, 0, size};
        struct unwound_frame frames[FRAMES];
        uint64_t pc = start + length / PLACES * i;
        registers_set(&registers, REGISTER_PC, pc);
        module_source(module, pc);
        module_variable(module, pc, &offset);
        module_function_start(module, pc, &offset);
        unwind(module_abi(module), space, &registers, &memory, frames, FRAMES);
    }
    module_function(store_kernel_text(store, (const char *)data, size), 0xc0000000);
    space_free(space);
    store_free(store);
    return 0;
}
