/* The list of stalls, in the words of `stint why`. */
#include "text/table.h"
#include "view/content.h"
#include "wording/stall_text.h"

enum {
    MOST_KINDS = 50,
    MOST_REPEATS = 100,
};

/* Takes over the text; NULL becomes empty. */
static json_t *sentence(char *text)
{
    g_autofree char *taken = text;
    return json_line(taken ? taken : "");
}

static void put_range(const struct content *content, json_t *object, uint64_t begin_ns,
                      uint64_t end_ns)
{
    json_put_number(object, "begin", content_time(content, begin_ns));
    json_put_number(object, "end", content_time(content, end_ns));
}

static json_t *link_entry(struct content *content, const struct stalls *stalls,
                          const struct stall_link *link)
{
    bool other_ran = link->kind == LINK_PREEMPTED || link->kind == LINK_UNPREEMPTIBLE;
    json_t *entry = json_pack("{si si so so}", "thread", content_thread(content, link->thread),
                              "rival", content_thread(content, other_ran ? link->other : NULL),
                              "text", sentence(link_text(stalls, link)), "lead",
                              sentence(link_lead_text(stalls, link)));
    json_t *pieces = json_array();
    for (unsigned i = 0; i < link->piece_count; i++) {
        json_t *piece = json_object();
        put_range(content, piece, link->pieces[i].begin_ns, link->pieces[i].end_ns);
        json_array_append_new(pieces, piece);
    }
    json_object_set_new(entry, "pieces", pieces);
    json_put_number(entry, "total", link->total_ns);
    put_range(content, entry, link->begin_ns, link->end_ns);
    return entry;
}

/* `group` is NULL unless it is the worst of its kind. */
static json_t *stall_entry(struct content *content, const struct stalls *stalls,
                           const struct stall *stall, const struct stall_group *group)
{
    json_t *chain = json_array();
    for (unsigned at = 0; at < stall->links; at++)
        json_array_append_new(chain, link_entry(content, stalls, &stall->chain[at]));
    json_t *entry = json_pack(
        "{si sI so so so so so so so}", "thread", content_thread(content, stall->thread), "count",
        (json_int_t)(group ? group->count : 0), "cause",
        sentence(g_strdelimit(g_strdup(cause_name(stall->cause)), "-", ' ')), "culprit",
        json_line(stall->culprit == stall->thread ? "" : stall_culprit_name(stall)), "headline",
        sentence(stall_headline(stalls, stall, group)), "symptom",
        sentence(stall_symptom_text(stalls, stall)), "split", sentence(stall_split_text(stall)),
        "remedy", sentence(stall_remedy(stalls, stall)), "chain", chain);
    json_object_set_new(entry, "when", sentence(stall_time_text(stalls, stall->begin_ns)));
    json_put_number(entry, "length", stall_duration_ns(stall));
    put_range(content, entry, stall->begin_ns, stall->end_ns);
    return entry;
}

/* The worst of each kind come first, so that a common kind hides no other. */
void gather_stalls(struct content *content, const struct stalls *stalls)
{
    const struct stall_group *groups = (const struct stall_group *)stalls->groups->data;
    json_t *list = json_array();
    json_t *lacks = json_array();
    for (guint i = 0; i < MIN(stalls->groups->len, MOST_KINDS); i++)
        json_array_append_new(list, stall_entry(content, stalls, groups[i].worst, &groups[i]));
    for (guint i = 0, repeats = 0; i < stalls->list->len && repeats < MOST_REPEATS; i++) {
        const struct stall *stall = stalls->list->pdata[i];
        if (stall->group >= MOST_KINDS || groups[stall->group].worst == stall)
            continue;
        json_array_append_new(list, stall_entry(content, stalls, stall, NULL));
        repeats++;
    }
    g_auto(GStrv) lacking = stalls_lacking(stalls);
    for (char **line = lacking; *line; line++)
        json_array_append_new(lacks, json_line(*line));
    json_object_set_new(content->manifest, "stalls", list);
    json_object_set_new(content->manifest, "lacks", lacks);
    json_object_set_new(content->manifest, "doubt", sentence(doubt_text(stalls)));
    json_put_number(content->manifest, "stall_count", stalls->list->len + stalls->omitted);
}
