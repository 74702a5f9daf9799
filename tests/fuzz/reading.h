/* What the fuzzers of traces share: every analysis and export, run on whatever was read. */
#ifndef STINT_TESTS_FUZZ_READING_H
#define STINT_TESTS_FUZZ_READING_H

#include "analysis/checked.h"
#include "analysis/comparison.h"
#include "analysis/locks.h"
#include "analysis/races.h"
#include "analysis/stalls.h"
#include "analysis/syscalls.h"
#include "analysis/usage.h"
#include "export/export.h"
#include "view/page.h"

#include <sys/mman.h>
#include <unistd.h>

static void analyse(const struct selection *selection)
{
    struct pass pass;
    pass_init(&pass, selection);
    struct usage *usage = usage_new(&pass);
    struct syscalls *syscalls = syscalls_new(&pass);
    struct locks *locks = locks_new(&pass);
    struct races *races = races_new(&pass);
    struct checked *checked = checked_new(&pass);
    struct measures *measures = measures_take(&pass);
    for (enum measure measure = 0; measure < MEASURES; measure++) {
        g_autoptr(GArray) differences = measures_compare(measures, measures, measure);
        (void)differences;
    }
    measures_free(measures);
    checked_free(checked);
    races_free(races);
    locks_free(locks);
    syscalls_free(syscalls);
    usage_free(usage);
    pass_free(&pass);
    stalls_free(stalls_find(selection, 0, true));
}

/* One export for each input, chosen by `choice`, keeps the fuzzer quick. */
static void export_one(const struct selection *selection, size_t choice)
{
    static struct printer nowhere;
    size_t formats = 1;
    size_t profiles = 1;
    while (exporters[formats])
        formats++;
    while (weights_types[profiles].name)
        profiles++;
    const struct exporter *exporter = exporters[choice % formats];
    struct pass pass;
    struct export_job job = {.pass = &pass, .catalog = selection->catalog, .out = &nowhere};
    if (exporter->files)
        return;
    pass_init(&pass, selection);
    if (exporter->is_profile)
        job.weights = weights_types[choice / formats % profiles].collect(&pass);
    exporter->write(&job);
    g_clear_pointer(&job.weights.entries, g_array_unref);
    g_clear_pointer(&job.weights.more, g_array_unref);
    pass_free(&pass);
}

static void make_page(const struct selection *selection)
{
    struct pass pass;
    FILE *nowhere = fopen("/dev/null", "w");
    pass_init(&pass, selection);
    page_write(&pass, "trace.stint", nowhere);
    pass_free(&pass);
    fclose(nowhere);
}

/* Takes over `fd`, which holds a resolved trace. */
static void read_every_way(int fd, size_t choice)
{
    struct error error;
    struct selection selection;
    struct trace *trace = trace_open_fd(fd, &error);
    if (trace &&
        selection_init(&selection, trace, &(struct filter){.from_ns = choice % 2}, &error)) {
        analyse(&selection);
        export_one(&selection, choice / 2);
        if (choice / 2 % 8 == 0)
            make_page(&selection);
        selection_free(&selection);
    }
    trace_close(trace);
}

#endif
