#include "cli/locks_json.h"

#include "cli/stacks_json.h"
#include "text/escape.h"
#include "text/printer.h"

#include <inttypes.h>

static void put_waits(json_t *row, const struct time_total *waits)
{
    json_put_number(row, "waits", waits->count);
    json_put_number(row, "wait_ns", waits->sum_ns);
    json_put_number_if(row, "worst_wait_ns", waits->worst_ns, waits->count);
    json_put_number_if(row, "worst_wait_begin_ns", waits->worst_begin_ns, waits->count);
    json_object_set_new(row, "worst_waiter", thread_json(waits->worst_thread));
}

static void put_holds(json_t *row, const struct time_total *holds)
{
    json_put_number_if(row, "hold_ns", holds->sum_ns, holds->count);
    json_put_number_if(row, "worst_hold_ns", holds->worst_ns, holds->count);
    json_put_number_if(row, "worst_hold_begin_ns", holds->worst_begin_ns, holds->count);
    json_object_set_new(row, "worst_holder", thread_json(holds->worst_thread));
}

static json_t *wait_sites_json(const struct catalog *catalog, const struct lock_total *total)
{
    json_t *rows = json_array();
    const struct wait_site *site;
    IDMAP_EACH (&total->wait_sites, site) {
        json_t *row = json_pack("{so so so so}", "site", site_json(catalog, site->stack), "stack",
                                stack_json(catalog, site->stack), "other", thread_json(site->other),
                                "other_site", site_json(catalog, site->other_site));
        put_waits(row, &site->waits);
        json_array_append_new(rows, row);
    }
    return json_sort_descending(rows, "wait_ns");
}

static json_t *take_sites_json(const struct catalog *catalog, const struct lock_total *total)
{
    json_t *rows = json_array();
    const struct take_site *site;
    IDMAP_EACH (&total->take_sites, site) {
        if (!site->acquisitions && !site->holds.count)
            continue;
        json_t *row = json_pack("{so}", "site", site_json(catalog, site->site));
        json_put_number(row, "acquisitions", site->acquisitions);
        put_holds(row, &site->holds);
        json_array_append_new(rows, row);
    }
    return json_sort_descending(json_sort_descending(rows, "acquisitions"), "hold_ns");
}

static json_t *total_json(const struct catalog *catalog, const struct lock_total *total)
{
    json_t *row = json_pack("{so ss si so sb}", "name", json_text(total->name), "type",
                            lock_type_name(total->type), "pid", total->process->pid, "process",
                            json_text(total->process->name), "inherits_priority",
                            total->flags & LOCK_INHERITS);
    json_object_set_new(row, "for_work", json_boolean(!lock_total_is_contended(total)));
    json_put_number(row, "instances", total->instances);
    json_put_number(row, "acquisitions", total->acquisitions);
    put_waits(row, &total->waits);
    json_put_number(row, "timeouts", total->timeouts);
    json_put_number_if(row, "signals", total->signals, total->signals);
    put_holds(row, &total->holds);
    json_object_set_new(row, "wait_sites", wait_sites_json(catalog, total));
    json_object_set_new(row, "take_sites", take_sites_json(catalog, total));
    return row;
}

static json_t *lock_ref_json(struct lock_ref lock)
{
    char address[24];
    if (!lock.total)
        return json_null();
    g_snprintf(address, sizeof address, "0x%" PRIx64, lock.address);
    return json_pack("{so ss ss sI}", "name", json_text(lock.total->name), "type",
                     lock_type_name(lock.total->type), "address", address, "instances",
                     (json_int_t)lock.total->instances);
}

static json_t *steps_json(const struct catalog *catalog, const GArray *all)
{
    json_t *steps = json_array();
    for (guint i = 0; i < all->len; i++) {
        const struct finding_step *step = &g_array_index(all, struct finding_step, i);
        json_t *row =
            json_pack("{so so so so so so}", "thread", thread_json(step->thread), "lock",
                      lock_ref_json(step->lock), "stack", stack_json(catalog, step->stack), "other",
                      thread_json(step->other), "held", lock_ref_json(step->held), "held_site",
                      site_json(catalog, step->held_site));
        json_put_number(row, "time_ns", step->time_ns);
        json_array_append_new(steps, row);
    }
    return steps;
}

static json_t *finding_json(const struct catalog *catalog, const struct lock_finding *finding)
{
    return json_pack("{ss sI so}", "kind", finding_kind_name(finding->kind), "count",
                     (json_int_t)finding->count, "steps", steps_json(catalog, finding->steps));
}

static gint most_waited_first(gconstpointer one, gconstpointer other)
{
    const struct lock_total *a = *(struct lock_total *const *)one;
    const struct lock_total *b = *(struct lock_total *const *)other;
    if (lock_total_is_contended(a) != lock_total_is_contended(b))
        return lock_total_is_contended(a) ? -1 : 1;
    if (a->waits.sum_ns != b->waits.sum_ns)
        return a->waits.sum_ns > b->waits.sum_ns ? -1 : 1;
    return (a->acquisitions < b->acquisitions) - (a->acquisitions > b->acquisitions);
}

static GPtrArray *used_locks(const struct locks *locks)
{
    GPtrArray *used = g_ptr_array_new();
    for (guint i = 0; i < locks->totals->len; i++)
        if (lock_total_is_used(locks->totals->pdata[i]))
            g_ptr_array_add(used, locks->totals->pdata[i]);
    g_ptr_array_sort(used, most_waited_first);
    return used;
}

json_t *locks_json(const struct reading *reading, const struct locks *locks)
{
    const struct catalog *catalog = reading->trace->catalog;
    json_t *findings = json_array();
    for (guint i = 0; i < locks->findings->len; i++)
        json_array_append_new(findings, finding_json(catalog, locks->findings->pdata[i]));
    return json_pack("{sI si sb so so}", "lost", (json_int_t)reading->pass.lost, "left_out", 0,
                     "order_search_was_cut", locks->order_search_was_cut, "findings", findings,
                     "open_futex_waits", steps_json(catalog, locks->open_futex_waits));
}

void locks_json_add_rows(const struct reading *reading, const struct locks *locks, size_t most,
                         json_t *result)
{
    g_autoptr(GPtrArray) used = used_locks(locks);
    json_t *rows = json_array();
    size_t listed[2] = {0, 0};
    for (guint i = 0; i < used->len; i++) {
        const struct lock_total *total = used->pdata[i];
        if (!most || listed[lock_total_is_contended(total)]++ < most)
            json_array_append_new(rows, total_json(reading->trace->catalog, total));
    }
    json_put_number(result, "left_out", used->len - json_array_size(rows));
    json_object_set_new(result, "locks", rows);
}

void locks_json_print(const struct reading *reading, const struct locks *locks,
                      const json_t *result)
{
    g_autoptr(GPtrArray) used = used_locks(locks);
    struct printer out = {stdout};
    json_list_begin(&out, result, "locks");
    for (guint i = 0; i < used->len; i++) {
        json_auto_t *row = total_json(reading->trace->catalog, used->pdata[i]);
        json_list_next(&out, i);
        print_json(&out, row);
    }
    json_list_end(&out);
}
