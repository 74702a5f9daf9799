#include "view/pack.h"

#include <glib.h>
#include <inttypes.h>
#include <libdeflate.h>
#include <stdbool.h>

enum {
    PIECE_BYTES = 2 << 20,
    /* Most of the bytes are durations, on which a higher level gains little. */
    DEFLATE_LEVEL = 1,
};

struct page_part {
    GByteArray *bytes;
    char *text; /* replaces the bytes */
};

struct page_pack {
    GThreadPool *workers;
    GPtrArray *pieces;
    struct page_part *filling;
    uint64_t size;
};

static void encode(gpointer self, gpointer unused)
{
    (void)unused;
    struct page_part *piece = self;
    struct libdeflate_compressor *compressor = libdeflate_alloc_compressor(DEFLATE_LEVEL);
    g_assert(compressor);
    size_t room = libdeflate_zlib_compress_bound(compressor, piece->bytes->len);
    g_autofree uint8_t *deflated = g_malloc(room);
    size_t size =
        libdeflate_zlib_compress(compressor, piece->bytes->data, piece->bytes->len, deflated, room);
    libdeflate_free_compressor(compressor);
    g_byte_array_unref(piece->bytes);
    piece->text = g_base64_encode(deflated, size);
}

struct page_pack *page_pack_new(void)
{
    struct page_pack *pack = g_new0(struct page_pack, 1);
    pack->workers = g_thread_pool_new(encode, NULL, (gint)g_get_num_processors(), true, NULL);
    pack->pieces = g_ptr_array_new_with_free_func(g_free);
    return pack;
}

static void hand_over(struct page_pack *pack)
{
    g_ptr_array_add(pack->pieces, pack->filling);
    g_thread_pool_push(pack->workers, g_steal_pointer(&pack->filling), NULL);
}

uint64_t page_pack_add(struct page_pack *pack, const void *bytes, size_t size)
{
    uint64_t offset = pack->size;
    for (size_t done = 0, part; done < size; done += part) {
        if (!pack->filling) {
            pack->filling = g_new0(struct page_part, 1);
            pack->filling->bytes = g_byte_array_sized_new(PIECE_BYTES);
        }
        part = MIN(size - done, PIECE_BYTES - pack->filling->bytes->len);
        g_byte_array_append(pack->filling->bytes, (const uint8_t *)bytes + done, (guint)part);
        if (pack->filling->bytes->len == PIECE_BYTES)
            hand_over(pack);
    }
    pack->size += size;
    return offset;
}

void page_pack_write(struct page_pack *pack, uint64_t manifest_offset, FILE *out)
{
    if (pack->filling)
        hand_over(pack);
    g_thread_pool_free(pack->workers, false, true);
    for (guint i = 0; i < pack->pieces->len; i++) {
        const struct page_part *piece = pack->pieces->pdata[i];
        fprintf(out, "<script type=text/plain class=piece data-offset=%" PRIu64 ">%s</script>\n",
                (uint64_t)i * PIECE_BYTES, piece->text);
        g_free(piece->text);
    }
    fprintf(out, "<div hidden id=sizes data-total=%" PRIu64 " data-manifest=%" PRIu64 "></div>\n",
            pack->size, manifest_offset);
    g_ptr_array_unref(pack->pieces);
    g_free(pack);
}
