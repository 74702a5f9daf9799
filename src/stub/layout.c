#include "stub/layout.h"

#include <elf.h>
#include <glib.h>
#include <stdlib.h>
#include <string.h>

enum {
    FILES_MOST = 64,
    REGISTERS_MOST = 1 << 14,
    REGISTER_BYTES_MOST = 1 << 16,
};

struct described {
    unsigned number, size;
    int ours; /* or -1 */
};

struct description {
    struct abi abi;
    layout_reader *read;
    void *context;
    GArray *registers; /* struct described */
    unsigned next_number, files;
};

static void add(struct description *self, const char *name, unsigned size)
{
    struct described described = {self->next_number++, MIN(size, REGISTER_BYTES_MOST),
                                  abi_register_named(self->abi, name)};
    if (self->registers->len < REGISTERS_MOST)
        g_array_append_val(self->registers, described);
}

const char *xml_attribute(const char **names, const char **values, const char *name)
{
    for (; *names; names++, values++)
        if (strcmp(*names, name) == 0)
            return *values;
    return NULL;
}

static void read_file(struct description *self, const char *name);

static void take_element(GMarkupParseContext *parser, const char *element, const char **names,
                         const char **values, gpointer description, GError **error)
{
    struct description *self = description;
    const char *href = xml_attribute(names, values, "href");
    const char *name = xml_attribute(names, values, "name");
    const char *bits = xml_attribute(names, values, "bitsize");
    const char *number = xml_attribute(names, values, "regnum");
    (void)parser;
    (void)error;
    if (strcmp(element, "xi:include") == 0 && href)
        read_file(self, href);
    if (strcmp(element, "reg") != 0 || !name || !bits)
        return;
    if (number)
        self->next_number = (unsigned)strtoul(number, NULL, 0);
    add(self, name, (unsigned)(strtoul(bits, NULL, 0) / 8));
}

/* What precedes a fault in the XML still counts. */
static void read_file(struct description *self, const char *name)
{
    static const GMarkupParser handlers = {.start_element = take_element};
    g_autofree char *text = ++self->files <= FILES_MOST ? self->read(self->context, name) : NULL;
    g_autoptr(GMarkupParseContext) parser = g_markup_parse_context_new(&handlers, 0, self, NULL);
    if (text)
        g_markup_parse_context_parse(parser, text, -1, NULL);
}

/* The order of `g` without a description: "r*16" is r0 to r15, and "/4" a size other than a word.
 */
static const char *customary_order(struct abi abi)
{
    switch (abi.machine) {
    case EM_386:
        return "eax ecx edx ebx esp ebp esi edi eip";
    case EM_X86_64:
        return "rax rbx rcx rdx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15 rip";
    case EM_ARM:
        return "r*13 sp lr pc f*8/12 fps cpsr";
    case EM_AARCH64:
        return "x*31 sp pc";
    case EM_PPC:
        return "r*32 f*32/8 pc msr cr lr";
    case EM_MIPS:
        return "r*32 status lo hi badvaddr cause pc";
    case EM_RISCV:
        return "x*32 pc";
    default:
        return "";
    }
}

static void assume_customary(struct description *self)
{
    g_auto(GStrv) items = g_strsplit(customary_order(self->abi), " ", -1);
    self->next_number = 0;
    for (char **item = items; *item; item++) {
        const char *slash = strchr(*item, '/');
        const char *star = strchr(*item, '*');
        unsigned size = slash ? (unsigned)strtoul(slash + 1, NULL, 10) : self->abi.word_bytes;
        if (!star)
            add(self, *item, size);
        for (unsigned long i = 0; star && i < strtoul(star + 1, NULL, 10); i++) {
            g_autofree char *name = g_strdup_printf("%.*s%lu", (int)(star - *item), *item, i);
            add(self, name, size);
        }
    }
}

static gint by_number(gconstpointer one, gconstpointer other)
{
    unsigned a = ((const struct described *)one)->number;
    unsigned b = ((const struct described *)other)->number;
    return (a > b) - (a < b);
}

bool layout_find(struct layout *layout, struct abi abi, layout_reader *read, void *context,
                 struct error *error)
{
    g_autoptr(GArray) registers = g_array_new(false, false, sizeof(struct described));
    struct description self = {abi, read, context, registers};
    if (!abi_can_unwind(abi))
        return error_set(error, "stint cannot sample its kind of CPU (ELF machine %u)",
                         abi.machine);
    read_file(&self, "target.xml");
    if (!registers->len)
        assume_customary(&self);
    g_array_sort(registers, by_number);

    *layout = (struct layout){0};
    unsigned offset = 0;
    for (guint i = 0; i < registers->len; i++) {
        const struct described *one = &g_array_index(registers, struct described, i);
        if (one->ours >= 0 && one->size <= sizeof(uint64_t) && !layout->places[one->ours].size)
            layout->places[one->ours] = (struct register_place){one->number, offset, one->size};
        offset += one->size;
    }
    return (layout->places[REGISTER_PC].size && layout->places[abi_stack_pointer(abi)].size) ||
           error_set(error, "it is for another kind of CPU than the stub describes");
}
