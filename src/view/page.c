#include "view/page.h"

#include "analysis/stalls/background.h"
#include "base/clock.h"
#include "base/duration.h"
#include "base/file.h"
#include "text/table.h"
#include "trace/pack.h"
#include "view/content.h"
#include "view/pack.h"

#include <inttypes.h>
#include <string.h>

/* Defines `name` as the text of a file that build.cmake makes. */
#define EMBED(name, file)                                                             \
    __asm__(".pushsection .rodata\n" #name ": .incbin \"" PAGE_FOLDER "/" file "\"\n" \
            ".byte 0\n.popsection");                                                  \
    extern const char name[] __attribute__((visibility("hidden")))

EMBED(page_markup, "index.html");
EMBED(page_style, "style.css");
EMBED(page_script, "main.js");

struct tally {
    struct pass pass;
    uint64_t events;
    uint64_t full_ns; /* of the first event that does not fit */
};

static void count_event(void *self, const struct event *event, const struct thread *thread,
                        bool selected)
{
    (void)thread;
    struct tally *tally = self;
    /* These only say more of blocks that are counted already. */
    if (selected && event->kind != KIND_BLOCK_LOST && ++tally->events == PAGE_MOST_EVENTS + 1) {
        tally->full_ns = event->time_ns;
        tally->pass.stopped = true;
    }
}

bool page_fits(const struct selection *selection, struct error *error)
{
    enum {
        LEAST_EVENT_BYTES = 2
    };
    if (selection->trace->chunks->len < PAGE_MOST_EVENTS / (PACK_RECORDS_FULL / LEAST_EVENT_BYTES))
        return true;
    struct tally tally = {0};
    pass_init(&tally.pass, selection);
    tally.pass.purpose = "counting events";
    pass_add(&tally.pass, (struct visitor){&tally, NULL, count_event});
    pass_run(&tally.pass);
    pass_free(&tally.pass);
    uint64_t origin_ns = selection->trace->begin_ns;
    return tally.events <= PAGE_MOST_EVENTS ||
           error_set(error,
                     "a page holds %d million events, and these %s have more; choose a part, such "
                     "as --from %" PRIu64 "ms --to %" PRIu64 "ms, or a --process",
                     PAGE_MOST_EVENTS / 1000000,
                     duration_label(selection->end_ns - selection->begin_ns).text,
                     (uint64_t)((selection->begin_ns - origin_ns + NS_PER_MS - 1) / NS_PER_MS),
                     (uint64_t)((tally.full_ns - origin_ns - 1) / NS_PER_MS));
}

/* Moves a track's columns into the pack, and returns where they are. */
static json_t *pack_track(struct page_pack *pack, struct track *track)
{
    json_t *columns = json_object();
    for (unsigned i = 0; i < track->column_count; i++) {
        struct track_column *column = &track->columns[i];
        if (!column->most)
            continue;
        uint64_t offset = page_pack_add(pack, column->varints.bytes, column->varints.size);
        buffer_free(&column->varints);
        json_object_set_new(
            columns, track_column_name(track, i),
            json_pack("[II]", (json_int_t)offset, (json_int_t)MIN(column->most, INT64_MAX)));
    }
    return json_pack("{ss si si sI sI so}", "kind", track_kind_name(track->kind), "owner",
                     track->owner, "level", track->level, "rows", (json_int_t)track->rows, "first",
                     (json_int_t)track->first_ns, "columns", columns);
}

static void pack_tracks(struct page_pack *pack, struct content *content)
{
    json_t *entries = json_array();
    struct track *track;
    IDMAP_EACH (&content->tracks.by_key, track) {
        if (track->kind >= TRACK_STACKS)
            json_object_set_new(content->manifest, track_kind_name(track->kind),
                                pack_track(pack, track));
        else if (track->rows)
            json_array_append_new(entries, pack_track(pack, track));
    }
    json_object_set_new(content->manifest, "tracks", entries);
    uint64_t offset = page_pack_add(pack, content->strings->str, content->strings->len);
    json_object_set_new(content->manifest, "strings",
                        json_pack("[II]", (json_int_t)offset, (json_int_t)content->strings->len));
}

void page_write(struct pass *pass, const char *file, FILE *out)
{
    struct content content;
    struct background_stalls *stalls = background_stalls_begin(pass->selection);
    pass->purpose = "making the page";
    content_init(&content, pass);
    gather_schedule(&content);
    gather_program(&content);
    gather_locks(&content);
    gather_heap(&content);
    gather_checks(&content);
    pass_run(pass);
    gather_lock_results(&content);
    gather_heap_results(&content);
    gather_check_results(&content);
    struct page_pack *pack = page_pack_new();
    pack_tracks(pack, &content);

    gather_stalls(&content, background_stalls_result(stalls));
    background_stalls_free(stalls);
    gather_facts(&content, file);
    char *manifest = json_dumps(content.manifest, JSON_COMPACT);
    uint64_t manifest_offset = page_pack_add(pack, manifest, strlen(manifest));
    free(manifest);
    content_free(&content);

    /* The script comes before the data, so that it can tell of a file that is cut short. */
    fprintf(out, "%s<style>%s</style>\n<script type=module>%s</script>\n", page_markup, page_style,
            page_script);
    page_pack_write(pack, manifest_offset, out);
}

bool page_is_at(const char *path)
{
    char start[128];
    return file_read_text(path, start, sizeof start) > 0 &&
           strstr(start, "<meta name=\"generator\" content=\"stint\">");
}
