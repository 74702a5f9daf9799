#include "recorder/stacks/kernel_names.h"

#include "format/chunk.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define SLICE_NS (2 * NS_PER_MS)
/* A stack can wait this long in its ring. The horizon waits for its names. */
#define BACKDATED_NS (300 * NS_PER_MS)

enum {
    LINE_BYTES = 640,              /* a name has at most 512 */
    LINES_BEFORE_CODE_MOST = 4096, /* x86-64 lists some hundreds of per-CPU variables first */
    LINES_BETWEEN_CLOCKS = 64,
    FUNCTION_BYTES_MOST = 64 * 1024,
    STAND_IN_LIMIT = 1 << 30, /* no kernel lies below this */
};

struct kallsyms_entry {
    uint64_t address;
    uint32_t name; /* in `texts`; 0 for what is not a function, and only ends the one before */
};

static void emit_symbol(struct recorder *recorder, uint64_t start, uint64_t length,
                        const char *name, size_t name_length)
{
    struct event record = event_make(KIND_KERNEL_SYMBOL, recorder->now_ns, CPU_NONE, TID_UNKNOWN);
    record.as.kernel_symbol.start = start;
    record.as.kernel_symbol.length = length;
    event_set_data(&record, name, name_length);
    recorder_emit(recorder, &record);
}

static void send_name(const struct kernel_names *names, struct recorder *recorder, uint64_t address)
{
    const struct kallsyms_entry *symbols = (const void *)names->symbols.bytes;
    size_t count = names->symbols.size / sizeof *symbols;
    size_t after = 0;
    for (size_t last = count; after < last;) {
        size_t middle = (after + last) / 2;
        if (symbols[middle].address <= address)
            after = middle + 1;
        else
            last = middle;
    }
    if (!after || after == count || !symbols[after - 1].name)
        return;
    const struct kallsyms_entry *symbol = &symbols[after - 1];
    const char *name = (const char *)names->texts.bytes + symbol->name;
    uint64_t length = symbols[after].address - symbol->address;
    if (address - symbol->address < FUNCTION_BYTES_MOST)
        emit_symbol(recorder, symbol->address,
                    length < FUNCTION_BYTES_MOST ? length : FUNCTION_BYTES_MOST, name,
                    strlen(name));
}

/* Where the kernel's code begins, which is among the first lines; 0 if its addresses are hidden. */
static uint64_t find_start_of_code(void)
{
    FILE *file = fopen("/proc/kallsyms", "re");
    char line[LINE_BYTES];
    uint64_t address = 0;
    bool found = false;
    for (unsigned left = LINES_BEFORE_CODE_MOST;
         file && !found && left-- && fgets(line, sizeof line, file);)
        found = strstr(line, " _stext\n");
    if (found)
        address = strtoull(line, NULL, 16);
    if (file)
        fclose(file);
    return address;
}

void kernel_names_prepare(struct kernel_names *names, struct recorder *recorder)
{
    uint64_t start = geteuid() == 0 ? find_start_of_code() : 0;
    names->has_read = start && kernel_lookup_open(&names->lookup);
    if (names->has_read)
        recorder_fact(recorder, "kernel_stext=%" PRIu64, start);
}

void kernel_names_want(struct kernel_names *names, struct recorder *recorder, uint64_t address)
{
    if (address < STAND_IN_LIMIT || idmap_get(&names->wanted, address))
        return;
    idmap_put(&names->wanted, address, names);
    struct kernel_function_name found;
    if (names->lookup.is_open && kernel_lookup_find(&names->lookup, address, &found))
        emit_symbol(recorder, found.start, found.length, found.name, strlen(found.name));
    else if (names->has_read)
        send_name(names, recorder, address);
    else if (!names->waiting_from_ns)
        names->waiting_from_ns =
            recorder->now_ns > BACKDATED_NS ? recorder->now_ns - BACKDATED_NS : 1;
}

uint64_t kernel_names_stand_in(struct kernel_names *names, struct recorder *recorder,
                               const char *name, size_t length)
{
    uint64_t key = (uint64_t)length << 32 | format_crc32((const uint8_t *)name, length);
    uintptr_t address = (uintptr_t)idmap_get(&names->stand_ins, key);
    if (!address) {
        address = names->stand_ins.count + 1;
        idmap_put(&names->stand_ins, key, (void *)address); /* NOLINT(*-int-to-ptr) */
    }
    if (!idmap_get(&names->wanted, address)) {
        idmap_put(&names->wanted, address, names);
        emit_symbol(recorder, address, 1, name, length);
    }
    return address;
}

/* "c0008000 T _stext", and for a module a tab and "[name]". */
static void take_line(struct kernel_names *names, struct recorder *recorder, char *line)
{
    char *at;
    struct kallsyms_entry symbol = {strtoull(line, &at, 16), 0};
    if (!symbol.address || strnlen(at, 4) < 4)
        return;
    char *name = at + 3;
    name[strcspn(name, "\t\n")] = '\0';
    if (*name == '$' || strncmp(name, "__pfx_", 6) == 0)
        return; /* ARM's marks for kinds of code, and x86's padding */
    if (strcmp(name, "_stext") == 0)
        recorder_fact(recorder, "kernel_stext=%" PRIu64, symbol.address);
    if (strchr("tTwW", at[1]) && strcmp(name, "_etext") != 0) {
        symbol.name = (uint32_t)names->texts.size;
        buffer_append(&names->texts, name, strlen(name) + 1);
    }
    buffer_append(&names->symbols, &symbol, sizeof symbol);
}

static int by_address(const void *one, const void *other)
{
    const struct kallsyms_entry *a = one;
    const struct kallsyms_entry *b = other;
    if (a->address != b->address)
        return a->address < b->address ? -1 : 1;
    return (a->name > b->name) - (a->name < b->name);
}

static void finish_reading(struct kernel_names *names, struct recorder *recorder)
{
    struct kallsyms_entry *symbols = (void *)names->symbols.bytes;
    size_t count = names->symbols.size / sizeof *symbols;
    size_t sorted = 1;
    /* The kernel's own come in order, and without modules there are no others. */
    while (sorted < count && symbols[sorted - 1].address <= symbols[sorted].address)
        sorted++;
    if (sorted < count)
        qsort(symbols, count, sizeof *symbols, by_address);
    if (names->file)
        fclose(names->file);
    names->file = NULL;
    names->has_read = true;
    names->waiting_from_ns = 0;
    for (size_t i = 0; i < names->wanted.capacity; i++)
        if (names->wanted.slots[i].value && names->wanted.slots[i].key >= STAND_IN_LIMIT)
            send_name(names, recorder, names->wanted.slots[i].key);
}

uint64_t kernel_names_step(struct kernel_names *names, struct recorder *recorder)
{
    char line[LINE_BYTES];
    if (!names->waiting_from_ns)
        return NEVER_NS;
    if (!names->file) {
        names->file = fopen("/proc/kallsyms", "re");
        buffer_append(&names->texts, "", 1);
    }
    uint64_t until_ns = clock_now_ns() + SLICE_NS;
    for (unsigned lines = 1; names->file && fgets(line, sizeof line, names->file); lines++) {
        take_line(names, recorder, line);
        if (lines % LINES_BETWEEN_CLOCKS == 0 && clock_now_ns() >= until_ns)
            return until_ns + 3 * SLICE_NS;
    }
    finish_reading(names, recorder);
    return NEVER_NS;
}

uint64_t kernel_names_settled_ns(const struct kernel_names *names, uint64_t settled_ns)
{
    return names->waiting_from_ns && names->waiting_from_ns < settled_ns ? names->waiting_from_ns
                                                                         : settled_ns;
}

void kernel_names_forget_sent(struct kernel_names *names)
{
    if (!names->waiting_from_ns)
        idmap_free(&names->wanted, NULL);
}

void kernel_names_free(struct kernel_names *names)
{
    if (names->file)
        fclose(names->file);
    kernel_lookup_close(&names->lookup);
    buffer_free(&names->symbols);
    buffer_free(&names->texts);
    idmap_free(&names->wanted, NULL);
    idmap_free(&names->stand_ins, NULL);
}
