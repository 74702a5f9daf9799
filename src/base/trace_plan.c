#include "base/trace_plan.h"

#include "base/names.h"

char *plan_next_item(const char *item)
{
    while (*item++)
        ;
    return (char *)item;
}

uint64_t plan_take_number(char **at)
{
    uint64_t number = 0;
    for (; **at && **at != ' '; ++*at)
        number = number << 4 | (unsigned)(**at <= '9' ? **at - '0' : **at - 'a' + 10);
    *at += **at == ' ';
    return number;
}

bool plan_take_pattern(char **item, struct trace_pattern *pattern)
{
    char *at = *item;
    if (*at != PLAN_PATTERN && *at != PLAN_MATCHED_PATTERN)
        return false;
    pattern->letter = at++;
    pattern->deadline_ns = plan_take_number(&at);
    pattern->module = at;
    pattern->name = plan_next_item(at);
    *item = plan_next_item(pattern->name);
    return true;
}

bool plan_matches(char *plan, const char *path, const char *linked_name, const char *plain_name,
                  uint64_t *deadline_ns)
{
    struct trace_pattern pattern;
    bool matches = false;
    while (plan_take_pattern(&plan, &pattern)) {
        if ((name_matches(pattern.name, plain_name) || name_matches(pattern.name, linked_name)) &&
            module_matches(pattern.module, path)) {
            matches = true;
            *pattern.letter = PLAN_MATCHED_PATTERN;
            *deadline_ns = pattern.deadline_ns ? pattern.deadline_ns : *deadline_ns;
        }
    }
    return matches;
}

char *plan_next_module(char *item)
{
    struct trace_pattern pattern;
    if (*item == PLAN_MODULE)
        item = plan_next_item(item);
    while (*item && *item != PLAN_MODULE)
        if (!plan_take_pattern(&item, &pattern))
            item = plan_next_item(item);
    return *item ? item : NULL;
}

bool plan_module_is(char *item, const uint8_t *build_id, size_t build_id_size, uint32_t code_crc)
{
    static const char digits[] = "0123456789abcdef";
    item++;
    plan_take_number(&item); /* the size */
    const uint64_t listed_crc = plan_take_number(&item);
    for (size_t i = 0; i < build_id_size; i++, item += 2)
        if (item[0] != digits[build_id[i] >> 4] || item[1] != digits[build_id[i] & 15])
            return false;
    return !*item && (build_id_size || listed_crc == code_crc);
}

bool plan_take_function(char *plan, char **item, struct planned_function *function)
{
    struct trace_pattern pattern;
    while (*(*item = plan_next_item(*item)) && **item != PLAN_MODULE) {
        char *at = *item + 1;
        uint64_t first = plan_take_number(&at);
        if (**item != PLAN_MATCH) {
            function->address = first;
            function->size = (uint32_t)plan_take_number(&at);
            function->family = (uint32_t)plan_take_number(&at);
            function->refusal = (uint8_t)plan_take_number(&at);
            function->deadline_ns = plan_take_number(&at);
            function->is_named = **item == PLAN_FUNCTION;
            function->name = at;
            return true;
        }
        for (at = plan; plan_take_pattern(&at, &pattern);)
            if (first-- == 0)
                *pattern.letter = PLAN_MATCHED_PATTERN;
    }
    return false;
}

bool text_starts_with(const char *text, const char *start)
{
    while (*start && *text == *start) {
        text++;
        start++;
    }
    return !*start;
}

/* A list is texts that each end with a NUL, and then an empty one. */
static bool starts_with_any(const char *text, const char *list)
{
    while (*list && !text_starts_with(text, list))
        list = plan_next_item(list);
    return *list;
}

static bool has_part(const char *name, const char *dot_and_word)
{
    while (*name && (*name != '.' || !text_starts_with(name, dot_and_word)))
        name++;
    return *name;
}

bool plan_library_is_own(const char *path)
{
    static const char folders[] = "/lib\0/usr/\0/system/\0/apex/\0";
    static const char runtimes[] = "libc.so\0libc-\0libm.so\0libm-\0libpthread\0libdl\0librt.\0"
                                   "librt-\0libuClibc\0libgcc_s\0libstdc++\0libc++\0";
    const char *name = path;
    for (const char *at = path; *at; at++)
        name = *at == '/' ? at + 1 : name;
    return !starts_with_any(name, runtimes) &&
           (!starts_with_any(path, folders) || text_starts_with(path, "/usr/local/") ||
            text_starts_with(path, "/usr/src/"));
}

bool plan_is_entry(const char *linked_name)
{
    /* After the entry points come the helpers that compilers and linkers call unasked. */
    static const char whole[] = "_start\0__start\0_start_c\0_init\0_fini\0__thread_start\0"
                                "thread_start\0__start_context\0__startcontext\0__restore\0"
                                "__restore_rt\0__default_sa_restorer\0__default_rt_sa_restorer\0"
                                "call_weak_fn\0load_gp\0call_gmon_start\0frame_dummy\0"
                                "register_tm_clones\0deregister_tm_clones\0"
                                "__do_global_ctors_aux\0__do_global_dtors_aux\0";
    static const char starts[] = "__x86.get_pc_thunk\0__i686.get_pc_thunk\0__x86_indirect_\0"
                                 "__x86_return_\0__llvm_retpoline\0OUTLINED_FUNCTION_\0_savegpr\0"
                                 "_restgpr\0_savefpr\0_restfpr\0_save32gpr\0_rest32gpr\0"
                                 "_save64gpr\0_rest64gpr\0__riscv_save_\0__riscv_restore_\0"
                                 "__gnu_thumb1_case_\0__aeabi_read_tp\0.pic.\0__mips16_\0"
                                 "__CortexA53843419_\0e843419@\0";
    for (const char *name = whole; *name; name = plan_next_item(name))
        if (text_starts_with(linked_name, name) && !linked_name[__builtin_strlen(name)])
            return false;
    return *linked_name && !starts_with_any(linked_name, starts) && !has_part(linked_name, ".cold");
}

enum patch_refusal plan_refusal(const char *linked_name)
{
    /* These read their return address, or return elsewhere or twice; pthread_self() is called by
     * the hooks themselves. */
    static const char starts[] = "Unwind_\0gnu_Unwind\0uw_\0unw_\0libunwind\0restore_core_regs\0"
                                 "setjmp\0sigsetjmp\0sigjmp_save\0getcontext\0setcontext\0"
                                 "swapcontext\0vfork\0libc_vfork\0dlopen\0dlmopen\0dlsym\0dlvsym\0"
                                 "dl_iterate_phdr\0mcount\0gnu_mcount\0fentry__\0morestack\0"
                                 "pthread_self\0";
    const char *bare = linked_name;
    while (*bare == '_')
        bare++;
    bare += text_starts_with(bare, "GI_") ? 3 : 0; /* glibc's names for its own use */
    while (*bare == '_')
        bare++;
    bool is_backtrace = text_starts_with(bare, "backtrace") && !bare[sizeof "backtrace" - 1];
    return is_backtrace || starts_with_any(bare, starts) ? PATCH_UNUSUAL_CALL : PATCH_POSSIBLE;
}

uint32_t plan_family(const char *linked_name)
{
    uint32_t hash = 2166136261U;
    for (const char *at = linked_name; *at && *at != '.'; at++)
        hash = (hash ^ (uint8_t)*at) * 16777619U;
    return (hash & ~FAMILY_PART) | (has_part(linked_name, ".part.") ? FAMILY_PART : 0);
}
