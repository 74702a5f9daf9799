#include "symbols/elf_file.h"

#include "base/file.h"

#include <elfutils/libdwelf.h>
#include <errno.h>
#include <fcntl.h>
#include <lzma.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

enum {
    REWRITTEN_HEADER_BYTES = 64,
    MAX_MINI_DEBUG_BYTES = 512 << 20
};

int elf_open_regular(const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return -1;
    errno = ENOENT;
    return S_ISREG(status.st_mode) ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
}

/* The lowest number that is free is given out, so it tells how many are taken. */
bool elf_can_hold_open(int fd)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_NOFILE, &limit) != 0 || (rlim_t)fd < limit.rlim_cur / 2;
}

static bool is_at(const struct elf_file *file, const struct stat *status)
{
    return status->st_dev == file->device && status->st_ino == file->inode;
}

/* The file stays mapped. */
static void spare_descriptor(struct elf_file *file)
{
    struct stat status;
    if (elf_can_hold_open(file->fd) || stat(file->path, &status) != 0 || !is_at(file, &status))
        return;
    elf_cntl(file->elf, ELF_C_FDDONE);
    close(file->fd);
    file->fd = -1;
}

static Elf *begin(int fd, GElf_Ehdr *header)
{
    elf_version(EV_CURRENT);
    Elf *elf = elf_begin(fd, ELF_C_READ_MMAP_PRIVATE, NULL);
    if (!gelf_getehdr(elf, header)) {
        elf_end(elf);
        return NULL;
    }
    if (header->e_machine == EM_MIPS) {
        /* Before 0.192 libdw has no MIPS back end and refuses its CFI. All that it wants from one
         * is the default rules, and PowerPC's also leave register 31 unchanged. */
        GElf_Ehdr disguised = *header;
        disguised.e_machine = EM_PPC;
        gelf_update_ehdr(elf, &disguised);
    }
    return elf;
}

Elf *elf_file_begin(const struct elf_file *file, int *opened_fd)
{
    GElf_Ehdr header;
    struct stat status;
    *opened_fd = file->fd < 0 ? elf_open_regular(file->path) : -1;
    if (file->fd >= 0)
        return begin(file->fd, &header);
    return fstat(*opened_fd, &status) == 0 && is_at(file, &status) ? begin(*opened_fd, &header)
                                                                   : NULL;
}

static bool holds(const struct elf_file *file, uint64_t offset, uint64_t size)
{
    return offset <= file->size && size <= file->size - offset;
}

static bool holds_code(const struct elf_file *file)
{
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));)
        if (gelf_getshdr(section, &header) && header.sh_flags & SHF_EXECINSTR && header.sh_size)
            return header.sh_type != SHT_NOBITS;
    return true;
}

static bool read_layout(struct elf_file *file, const GElf_Ehdr *header, struct error *error)
{
    if (!holds(file, header->e_shoff, (uint64_t)header->e_shnum * header->e_shentsize))
        return error_set(error, "is truncated");
    file->has_code = holds_code(file);
    for (int i = 0; i < header->e_phnum; i++) {
        GElf_Phdr segment;
        if (!gelf_getphdr(file->elf, i, &segment))
            return error_set(error, "has damaged program headers");
        if (file->has_code && segment.p_type == PT_LOAD && segment.p_filesz &&
            !holds(file, segment.p_offset, segment.p_filesz))
            return error_set(error, "is truncated");
        g_array_append_val(file->segments, segment);
    }
    return true;
}

struct elf_file *elf_file_from_fd(int fd, const char *path, struct error *error)
{
    struct elf_file *file = g_new0(struct elf_file, 1);
    GElf_Ehdr header;
    struct stat status;
    file->fd = fd;
    file->path = g_strdup(path);
    file->segments = g_array_new(false, false, sizeof(GElf_Phdr));
    file->elf = begin(fd, &header);
    file->bytes = file->elf ? (const uint8_t *)elf_rawfile(file->elf, &file->size) : NULL;
    bool usable =
        file->bytes ? read_layout(file, &header, error) : error_set(error, "is not an ELF file");
    if (!usable) {
        elf_file_free(file);
        return NULL;
    }
    if (fstat(fd, &status) == 0) {
        file->modified_s = status.st_mtime;
        file->device = status.st_dev;
        file->inode = status.st_ino;
        spare_descriptor(file);
    }
    file->header = header;
    file->abi = (struct abi){header.e_machine, header.e_ident[EI_CLASS] == ELFCLASS64 ? 8 : 4,
                             header.e_ident[EI_DATA] == ELFDATA2MSB};
    const void *build_id = NULL;
    ssize_t build_id_size = dwelf_elf_gnu_build_id(file->elf, &build_id);
    file->build_id = build_id;
    file->build_id_size = build_id_size > 0 ? (size_t)build_id_size : 0;
    return file;
}

struct elf_file *elf_file_from_bytes(const void *bytes, size_t size, const char *name,
                                     struct error *error)
{
    int fd = memfd_create("stint-image", MFD_CLOEXEC);
    if (fd >= 0 && file_write_all(fd, bytes, size))
        return elf_file_from_fd(fd, name, error);
    error_format_errno(error, "cannot be held in memory");
    if (fd >= 0)
        close(fd);
    return NULL;
}

void elf_file_free(struct elf_file *file)
{
    if (!file)
        return;
    elf_end(file->elf);
    close(file->fd);
    g_array_unref(file->segments);
    g_free(file->path);
    g_free(file);
}

const char *elf_section_name(Elf *elf, const GElf_Shdr *header)
{
    size_t names;
    const char *name =
        elf_getshdrstrndx(elf, &names) == 0 ? elf_strptr(elf, names, header->sh_name) : NULL;
    return name ? name : "";
}

Elf_Scn *elf_file_section(const struct elf_file *file, const char *name)
{
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; file && (section = elf_nextscn(file->elf, section));)
        if (gelf_getshdr(section, &header) && header.sh_type != SHT_NOBITS && header.sh_size &&
            g_str_equal(elf_section_name(file->elf, &header), name))
            return section;
    return NULL;
}

const GElf_Phdr *elf_file_segment(const struct elf_file *file, uint32_t type, uint32_t flags)
{
    for (guint i = 0; i < file->segments->len; i++) {
        const GElf_Phdr *segment = &g_array_index(file->segments, GElf_Phdr, i);
        if (segment->p_type == type && (segment->p_flags & flags) == flags)
            return segment;
    }
    return NULL;
}

const uint8_t *elf_file_bytes(const struct elf_file *file, uint64_t address, size_t *size)
{
    for (guint i = 0; file && file->has_code && i < file->segments->len; i++) {
        const GElf_Phdr *segment = &g_array_index(file->segments, GElf_Phdr, i);
        uint64_t into = address - segment->p_vaddr;
        if (segment->p_type == PT_LOAD && into < segment->p_filesz) {
            *size = segment->p_filesz - into;
            return file->bytes + segment->p_offset + into;
        }
    }
    return NULL;
}

uint32_t elf_file_code_crc(const struct elf_file *file)
{
    const GElf_Phdr *code = elf_file_segment(file, PT_LOAD, PF_X);
    if (!code || !file->has_code)
        return 0;
    uint64_t start = MAX(code->p_offset, REWRITTEN_HEADER_BYTES);
    uint64_t end = code->p_offset + code->p_filesz;
    return start < end ? (uint32_t)crc32_z(0, file->bytes + start, end - start) : 0;
}

struct elf_file *elf_file_mini_debug(const struct elf_file *file)
{
    Elf_Data *packed = elf_rawdata(elf_file_section(file, ".gnu_debugdata"), NULL);
    if (!packed)
        return NULL;
    /* Pages that the decoder does not reach are never touched, and so cost nothing. */
    uint8_t *bytes = g_try_malloc(MAX_MINI_DEBUG_BYTES);
    uint64_t memory_limit = MAX_MINI_DEBUG_BYTES;
    size_t used = 0, size = 0;
    struct elf_file *mini = NULL;
    struct error ignored;
    if (bytes &&
        lzma_stream_buffer_decode(&memory_limit, 0, NULL, packed->d_buf, &used, packed->d_size,
                                  bytes, &size, MAX_MINI_DEBUG_BYTES) == LZMA_OK)
        mini = elf_file_from_bytes(bytes, size, file->path, &ignored);
    g_free(bytes);
    return mini;
}
