/* Puts bytes into a page: cut into pieces, each deflated and written in base64. Other threads do
 * the deflating meanwhile. page/data/unpack.ts reads them back. */
#ifndef STINT_VIEW_PACK_H
#define STINT_VIEW_PACK_H

#include <stdint.h>
#include <stdio.h>

struct page_pack;

struct page_pack *page_pack_new(void);

/* Copies the bytes, and returns their offset in the whole. */
uint64_t page_pack_add(struct page_pack *pack, const void *bytes, size_t size);

/* Writes all as elements of HTML, and frees the pack. */
void page_pack_write(struct page_pack *pack, uint64_t manifest_offset, FILE *out);

#endif
