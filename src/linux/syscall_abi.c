#include "linux/syscall_abi.h"

#include "base/file.h"

#include <elf.h>

enum syscall_abi syscall_abi_of(int32_t pid)
{
    char path[32];
    char start[EI_CLASS + 2];
    snprintf(path, sizeof path, "/proc/%d/exe", (int)pid);
    bool is_known = file_read_text(path, start, sizeof start) > EI_CLASS;
    return syscall_abi_for(is_known ? start[EI_CLASS] == ELFCLASS64 : sizeof(long) == 8);
}
