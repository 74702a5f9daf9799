/* Reaching the memory that the recorder shares (format/area.h), and finding free pages in it.
 *
 * It is mapped a piece at a time, as its pages are needed: mlockall() makes all that is mapped
 * resident, and fails if that is over its limit. */
#include "preload/internal.h"

#define PIECE_PAGES_LEAST 8
/* Where every lock operation, allocation or call is recorded, pages go by the thousand. */
#define PIECE_PAGES_FOR_ALL 32
#define PIECES_IN_GROUP 64
#define GROUPS (AREA_MOST_PAGES / PIECE_PAGES_LEAST / PIECES_IN_GROUP)

/* Where each piece is mapped, or NULL. */
static struct page **groups[GROUPS];
static uint32_t piece_pages;
static uint32_t mapped_limit; /* about where the highest of them ends */

/* The program may have put a file of its own on the descriptor, so it is checked before use. */
static void *map_through(long fd, size_t offset, size_t size)
{
    struct area *area = system_map_shared((int)fd, 0, sizeof *area);
    if (!area)
        return NULL;
    bool is_ours = !system_is_unreadable(area) && area->cookie == area_address.cookie &&
                   area->version == AREA_VERSION;
    if (is_ours && !offset)
        return area;
    system_unmap(area, sizeof *area);
    return is_ours ? system_map_shared((int)fd, offset, size) : NULL;
}

/* For a program whose parent closed the descriptor, or that did so itself. */
static long open_recorders(void)
{
    char path[32];
    char *end = text_put_number(text_put(path, "/proc/"), area_address.recorder_pid);
    *text_put_number(text_put(end, "/fd/"), area_address.fd) = '\0';
    return system_allows(CALL_CLOSE) ? system_call(CALL_OPEN_TO_WRITE, (long)path, 0, 0) : -1;
}

static void *map_by_descriptor(size_t offset, size_t size)
{
    void *mapped = map_through((long)area_address.fd, offset, size);
    long fd = mapped ? -1 : open_recorders();
    if (fd >= 0) {
        mapped = map_through(fd, offset, size);
        system_call(CALL_CLOSE, fd, 0, 0);
    }
    return mapped;
}

bool area_attach(void)
{
    struct area *area = preload_process.area = map_by_descriptor(0, sizeof *area);
    if (!area)
        return false;
    piece_pages = area->classes & ~(unsigned)EVENTS_WAITS ? PIECE_PAGES_FOR_ALL : PIECE_PAGES_LEAST;
    while (piece_pages * AREA_PAGE_BYTES < system_page_size())
        piece_pages *= 2;
    return true;
}

bool area_is_in_reach(void)
{
    struct area *area = map_by_descriptor(0, sizeof *area);
    if (area)
        system_unmap(area, sizeof *area);
    return area != NULL;
}

/* Only the recorder's own user can reach the area through /proc. So a launcher that has closed its
 * descriptors gets this one back as it gives up root, for the program that it will run. */
static void keep_in_reach(void)
{
    long fd = preload_process.area && SHARED(preload_process.area->classes) ? open_recorders() : -1;
    if (fd < 0)
        return;
    struct area *area = map_through(fd, 0, sizeof *area);
    long copy = area ? system_call(CALL_DUPLICATE, fd, (long)area_address.fd, 0) : -1;
    if (area)
        system_unmap(area, sizeof *area);
    if (copy >= 0 && copy != (long)area_address.fd) /* that one is open */
        system_call(CALL_CLOSE, copy, 0, 0);
    system_call(CALL_CLOSE, fd, 0, 0);
}

PRELOAD_EXPORT int setuid(unsigned user)
{
    keep_in_reach();
    return PRELOAD_REAL(setuid)(user);
}

PRELOAD_EXPORT int setreuid(unsigned real, unsigned effective)
{
    keep_in_reach();
    return PRELOAD_REAL(setreuid)(real, effective);
}

PRELOAD_EXPORT int setresuid(unsigned real, unsigned effective, unsigned saved)
{
    keep_in_reach();
    return PRELOAD_REAL(setresuid)(real, effective, saved);
}

void *area_map(size_t offset, size_t size)
{
    void *mapped = system_map_again(preload_process.area, sizeof(struct area), offset, size);
    return mapped ? mapped : map_by_descriptor(offset, size);
}

static struct page *mapped_piece(uint32_t number)
{
    struct page **group = SHARED(groups[number / PIECES_IN_GROUP]);
    return group ? SHARED(group[number % PIECES_IN_GROUP]) : NULL;
}

static struct page *map_piece(uint32_t number)
{
    const size_t size = (size_t)piece_pages * AREA_PAGE_BYTES;
    const size_t offset = AREA_HEADER_BYTES + number * size;
    struct page **group =
        memory_take_once(&groups[number / PIECES_IN_GROUP], PIECES_IN_GROUP * sizeof(void *));
    if (!group)
        return NULL;
    struct page *piece = area_map(offset, size);
    if (!piece)
        return NULL;
    if (!shared_replace_pointer(&group[number % PIECES_IN_GROUP], NULL, piece))
        system_unmap(piece, size);
    if (SHARED(mapped_limit) < (number + 1) * piece_pages)
        SHARED(mapped_limit) = (number + 1) * piece_pages;
    return mapped_piece(number);
}

static struct page *take_lowest(uint32_t limit, bool may_map)
{
    uint32_t *taken = preload_process.area->taken;
    for (uint32_t index = 0; index < limit;) {
        uint32_t bits = SHARED(taken[index / 32]);
        uint32_t free_from_here = ~bits >> index % 32;
        if (!(free_from_here & 1)) {
            index =
                free_from_here ? index + (uint32_t)__builtin_ctz(free_from_here) : (index | 31) + 1;
            continue;
        }
        uint32_t number = index >> __builtin_ctz(piece_pages);
        struct page *piece = mapped_piece(number);
        if (!piece && may_map && !(piece = map_piece(number)))
            return NULL;
        if (!piece)
            index = (index | (piece_pages - 1)) + 1;
        else if (shared_replace(&taken[index / 32], bits, bits | 1U << index % 32))
            return piece + (index & (piece_pages - 1));
    }
    return NULL;
}

/* The lowest, so that little of the pool is ever touched; and first in what is mapped already. */
struct page *area_take_page(uint32_t limit)
{
    const uint32_t count = preload_process.area->page_count;
    const uint32_t mapped = SHARED(mapped_limit);
    limit = limit < count ? limit : count;
    struct page *page = take_lowest(limit < mapped ? limit : mapped, false);
    return page ? page : take_lowest(limit, true);
}
