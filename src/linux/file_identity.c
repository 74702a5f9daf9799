#include "linux/file_identity.h"

#include "base/cursor.h"
#include "base/memory.h"
#include "format/chunk.h"
#include "format/kinds.h"

#include <elf.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    HEADER_BYTES = 64, /* which strip rewrites, so the CRC leaves them out */
    TABLE_MOST = 4096,
    NOTES_MOST = 1024,
};

struct elf {
    int fd;
    size_t word;
    bool big_endian;
};

struct segment {
    uint32_t type, flags;
    uint64_t offset, size;
};

static struct cursor read_at(const struct elf *elf, uint64_t offset, uint8_t *bytes, size_t size)
{
    ssize_t got = pread(elf->fd, bytes, size, (off_t)offset);
    return cursor_over(bytes, got > 0 ? (size_t)got : 0, elf->big_endian);
}

static struct segment next_segment(const struct elf *elf, struct cursor *table)
{
    struct segment segment;
    segment.type = (uint32_t)cursor_uint(table, 4);
    segment.flags = elf->word == 8 ? (uint32_t)cursor_uint(table, 4) : 0;
    segment.offset = cursor_uint(table, elf->word);
    cursor_bytes(table, 2 * elf->word); /* its addresses */
    segment.size = cursor_uint(table, elf->word);
    cursor_bytes(table, elf->word); /* its size in memory */
    if (elf->word == 4)
        segment.flags = (uint32_t)cursor_uint(table, 4);
    cursor_bytes(table, elf->word); /* its alignment */
    return segment;
}

static void find_build_id(const struct elf *elf, struct segment segment,
                          struct file_identity *identity)
{
    uint8_t bytes[NOTES_MOST];
    struct cursor notes =
        read_at(elf, segment.offset, bytes,
                segment.size < sizeof bytes ? (size_t)segment.size : sizeof bytes);
    while (cursor_left(&notes)) {
        uint64_t name_size = cursor_uint(&notes, 4);
        uint64_t size = cursor_uint(&notes, 4);
        uint64_t type = cursor_uint(&notes, 4);
        const uint8_t *name = cursor_bytes(&notes, (name_size + 3) & ~UINT64_C(3));
        const uint8_t *id = cursor_bytes(&notes, size);
        if (name && id && type == NT_GNU_BUILD_ID && name_size == 4 &&
            memcmp(name, "GNU", 4) == 0 && size <= BUILD_ID_MOST) {
            identity->build_id_size = (size_t)size;
            memcpy(identity->build_id, id, (size_t)size);
        }
        cursor_bytes(&notes, (0 - size) & 3);
    }
}

/* In pieces, for a board's sake. A CRC goes on from an earlier one when that is folded into its
 * first four bytes, so no piece but the first may be shorter than those. */
static uint32_t crc_of_code(const struct elf *elf, struct segment code)
{
    uint8_t bytes[16 * 1024];
    uint64_t end = code.offset + code.size;
    uint32_t crc = 0;
    for (uint64_t at = code.offset > HEADER_BYTES ? code.offset : HEADER_BYTES; at < end;) {
        size_t size = end - at <= sizeof bytes ? (size_t)(end - at) : sizeof bytes - sizeof crc;
        if (pread(elf->fd, bytes, size, (off_t)at) != (ssize_t)size)
            return 0;
        for (size_t i = 0; crc; i++, crc >>= 8)
            bytes[i] ^= (uint8_t)crc;
        crc = format_crc32(bytes, size);
        at += size;
    }
    return crc;
}

bool file_identify(int fd, struct file_identity *identity)
{
    uint8_t bytes[TABLE_MOST];
    struct elf elf = {fd, 0, false};
    struct cursor header = read_at(&elf, 0, bytes, HEADER_BYTES);
    memset(identity, 0, sizeof *identity);
    if (!cursor_bytes(&header, EI_NIDENT) || memcmp(bytes, ELFMAG, SELFMAG) != 0)
        return false;
    elf.word = bytes[EI_CLASS] == ELFCLASS64 ? 8 : 4;
    elf.big_endian = header.big_endian = bytes[EI_DATA] == ELFDATA2MSB;
    cursor_bytes(&header, 2); /* its type */
    identity->abi = (uint32_t)cursor_uint(&header, 2) | (elf.word == 8 ? ABI_64_BIT : 0) |
                    (elf.big_endian ? ABI_BIG_ENDIAN : 0);
    cursor_bytes(&header, 4 + elf.word); /* version and entry */
    uint64_t table_offset = cursor_uint(&header, elf.word);
    cursor_bytes(&header, elf.word + 8); /* section table, flags and two sizes */
    uint64_t count = cursor_uint(&header, 2);

    struct cursor table = read_at(&elf, table_offset, bytes, sizeof bytes);
    struct segment code = {0, 0, 0, 0};
    while (count-- && cursor_left(&table)) {
        struct segment segment = next_segment(&elf, &table);
        if (segment.type == PT_NOTE)
            find_build_id(&elf, segment, identity);
        else if (segment.type == PT_LOAD && segment.flags & PF_X && !code.type)
            code = segment;
    }
    if (!identity->build_id_size)
        identity->code_crc = crc_of_code(&elf, code);
    return true;
}
