#include "symbols/dwarf_view.h"

#include <libdeflate.h>
#include <string.h>
#include <unistd.h>
#include <zstd.h>

enum {
    COMPRESS_ZSTD = 2
}; /* ELFCOMPRESS_ZSTD, which older headers lack */

/* "info" for .debug_info or .zdebug_info; NULL for a section without debug data. */
static const char *kind_of(Elf *elf, Elf_Scn *section)
{
    GElf_Shdr header;
    if (!gelf_getshdr(section, &header) || header.sh_type == SHT_NOBITS || !header.sh_size)
        return NULL;
    const char *name = elf_section_name(elf, &header);
    bool is_debug = g_str_has_prefix(name, ".debug_") || g_str_has_prefix(name, ".zdebug_");
    return is_debug ? strchr(name, '_') + 1 : NULL;
}

static Elf_Scn *find_section(Elf *elf, const char *kind)
{
    Elf_Scn *section = NULL;
    while ((section = elf_nextscn(elf, section)) && g_strcmp0(kind_of(elf, section), kind) != 0)
        continue;
    return section;
}

bool dwarf_view_has(const struct elf_file *file, const char *kind)
{
    return file && find_section(file->elf, kind);
}

static bool unpack(unsigned method, const void *packed, size_t packed_size, void *bytes,
                   size_t size)
{
    if (method == COMPRESS_ZSTD)
        return ZSTD_decompress(bytes, size, packed, packed_size) == size;
    struct libdeflate_decompressor *inflater = libdeflate_alloc_decompressor();
    bool is_whole = inflater && libdeflate_zlib_decompress(inflater, packed, packed_size, bytes,
                                                           size, NULL) == LIBDEFLATE_SUCCESS;
    libdeflate_free_decompressor(inflater);
    return is_whole;
}

/* libelf learnt zstd in 0.189, and its zlib takes over twice as long as libdeflate. */
static void inflate_section(struct dwarf_view *view, Elf_Scn *section, GElf_Shdr *header)
{
    GElf_Chdr packing;
    if (!gelf_getchdr(section, &packing) ||
        (packing.ch_type != COMPRESS_ZSTD && packing.ch_type != ELFCOMPRESS_ZLIB))
        return;
    Elf_Data *data = elf_getdata(section, NULL);
    size_t skip = gelf_fsize(view->elf, ELF_T_CHDR, 1, EV_CURRENT);
    void *bytes = packing.ch_size <= UINT32_MAX ? g_try_malloc(packing.ch_size) : NULL;
    view->inflated = g_slist_prepend(view->inflated, bytes);
    if (!bytes || !unpack(packing.ch_type, (char *)data->d_buf + skip, data->d_size - skip, bytes,
                          packing.ch_size))
        return;
    data->d_buf = bytes;
    data->d_size = packing.ch_size;
    data->d_type = ELF_T_BYTE;
    header->sh_flags &= ~(GElf_Xword)SHF_COMPRESSED;
}

bool dwarf_view_open(struct dwarf_view *view, const struct elf_file *file, const char *const *kinds)
{
    int opened_fd;
    *view = (struct dwarf_view){.elf = elf_file_begin(file, &opened_fd)};
    for (Elf_Scn *section = NULL; (section = elf_nextscn(view->elf, section));) {
        const char *kind = kind_of(view->elf, section);
        GElf_Shdr header;
        if (!kind || !gelf_getshdr(section, &header))
            continue;
        if (g_strv_contains(kinds, kind))
            inflate_section(view, section, &header);
        else
            header.sh_type = SHT_NOBITS;
        gelf_update_shdr(section, &header);
    }
    view->dwarf = view->elf ? dwarf_begin_elf(view->elf, DWARF_C_READ, NULL) : NULL;
    if (opened_fd >= 0) {
        elf_cntl(view->elf, ELF_C_FDDONE);
        close(opened_fd);
    }
    return view->dwarf != NULL;
}

Elf_Data *dwarf_view_data(const struct dwarf_view *view, const char *kind)
{
    return elf_getdata(find_section(view->elf, kind), NULL);
}

void dwarf_view_close(struct dwarf_view *view)
{
    dwarf_end(view->dwarf);
    elf_end(view->elf);
    g_slist_free_full(view->inflated, g_free);
    *view = (struct dwarf_view){0};
}
