/* Records, chunks, durations and histograms, on made-up and random input. */
#include "analysis/histogram.h"
#include "base/duration.h"
#include "base/idmap.h"
#include "format/chunk.h"
#include "format/repeats.h"

#include <glib.h>
#include <setjmp.h>
#include <string.h>

#include <cmocka.h>

/* The checksum that targets link, beside the host's. */
#define format_crc32 target_crc32
#include "format/crc.c"
#undef format_crc32

static uint64_t random_number(GRand *random)
{
    uint64_t bits = (uint64_t)g_rand_int(random) << 32 | g_rand_int(random);
    int shift = g_rand_int_range(random, 0, 80);
    return shift < 64 ? (uint64_t)((int64_t)bits >> shift) : 0;
}

static struct event random_event(GRand *random)
{
    static const char text[] = "some data";
    int kind;
    do
        kind = g_rand_int_range(random, 1, KIND_LIMIT);
    while (!kind_shapes[kind].fields || kind == KIND_CLOCK);
    struct event event =
        event_make(kind, random_number(random), g_rand_int_range(random, -1, CPU_LIMIT),
                   (int32_t)random_number(random));
    event.clock = (uint8_t)g_rand_int_range(random, 0, RAW_CLOCK_LIMIT);
    event_set_data(&event, text, (size_t)g_rand_int_range(random, 0, sizeof text));
    for (int i = 0; i < kind_shapes[kind].fields; i++)
        event.as.field[i] = random_number(random);
    return event;
}

static void assert_same_event(const struct event *given, const struct event *taken)
{
    assert_memory_equal(given, taken, offsetof(struct event, data));
    assert_memory_equal(&given->as, &taken->as, sizeof given->as);
    assert_int_equal(given->size, taken->size);
    assert_memory_equal(given->data, taken->data, given->size);
}

static void any_events_survive_coding(void **state)
{
    enum {
        COUNT = 20000
    };
    static struct event given[COUNT], taken[COUNT + 1];
    static uint8_t records[COUNT * (RECORD_MOST + 16)], times[COUNT * 2 * VARINT_MOST];
    (void)state;
    for (int apart = 0; apart < 2; apart++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(apart);
        struct coder coder;
        uint8_t *end = records;
        uint8_t *times_end = times;
        coder_reset(&coder);
        for (int i = 0; i < COUNT; i++) {
            given[i] = random_event(random);
            end = coder_put(&coder, &given[i], end, apart ? &times_end : NULL);
        }
        struct coded coded = {records, end, apart ? times : NULL, times_end};
        coder_reset(&coder);
        assert_int_equal(coder_get(&coder, &coded, taken, COUNT + 1), COUNT);
        for (int i = 0; i < COUNT; i++)
            assert_same_event(&given[i], &taken[i]);
    }
}

/* Most are copies of a recent switch, wakeup or interrupt, some with one item changed. */
static struct event nearly_repeated(GRand *random, const struct event *earlier, int count)
{
    struct event event = random_event(random);
    int choice = g_rand_int_range(random, 0, 40);
    while (choice && !kind_is_scheduling(event.kind))
        event = random_event(random);
    /* Only the scheduler's events have short forms, so copies of others must not crowd them out. */
    const struct event *model = &earlier[MAX(count - g_rand_int_range(random, 1, 51), 0)];
    if (choice && count > 50 && kind_is_scheduling(model->kind))
        event = *model;
    event.time_ns = 1000 * (uint64_t)count - (uint64_t)g_rand_int_range(random, 0, 3000);
    event.size = choice == 1;
    event.tid ^= choice == 2;
    event.cpu = (int16_t)(event.cpu ^ (choice == 3 && event.cpu >= 0));
    event.clock ^= choice == 4;
    event.as.field[count % kind_shapes[event.kind].fields] += choice == 5;
    return event;
}

static void repeats_come_back_whole(void **state)
{
    enum {
        COUNT = 20000
    };
    static struct event given[COUNT];
    static uint8_t records[COUNT * (RECORD_MOST + 16)];
    static struct repeat_coder coder;
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    uint8_t *end = records;
    int short_forms = 0;
    (void)state;
    repeat_coder_reset(&coder);
    for (int i = 0; i < COUNT; i++) {
        uint8_t *begin = end;
        given[i] = nearly_repeated(random, given, i);
        end = repeat_coder_put(&coder, &given[i], end);
        short_forms += *begin >= REPEAT_FIRST && end - begin <= 3;
    }
    assert_true(short_forms > 1000);

    struct coded coded = {records, end, NULL, NULL};
    struct event taken[7];
    size_t seen = 0;
    repeat_coder_reset(&coder);
    for (size_t count; (count = repeat_coder_get(&coder, &coded, taken, G_N_ELEMENTS(taken)));)
        for (size_t i = 0; i < count; i++)
            assert_same_event(&given[seen++], &taken[i]);
    assert_int_equal(seen, COUNT);

    const uint8_t of_an_empty_slot[] = {REPEAT_FIRST, 0};
    coded = (struct coded){of_an_empty_slot, of_an_empty_slot + 2, NULL, NULL};
    repeat_coder_reset(&coder);
    assert_int_equal(repeat_coder_get(&coder, &coded, taken, 1), 0);
    assert_ptr_equal(coded.records, of_an_empty_slot);
}

/* The bytes are those of the example in docs/format.md, after a record from the future. */
static void unknown_kinds_and_fields_are_skipped(void **state)
{
    /* clang-format off */
    static const uint8_t records[] = {
        127, 0x1c, 0x0a, 7, 9, 2, 'h', 'i',
        1, 0x1b, 0xd0, 0x0f, 1, 8, 18, 3,
        9, 0x88, 0x80, 0x01, 2, 1, 99,
    };
    /* clang-format on */
    struct coded coded = {records, records + sizeof records, NULL, NULL};
    struct coder coder;
    struct event events[3];
    (void)state;
    coder_reset(&coder);
    assert_int_equal(coder_get(&coder, &coded, events, 3), 2);
    assert_ptr_equal(coded.records, coded.records_end);
    assert_int_equal(events[0].kind, KIND_SWITCH);
    assert_int_equal(events[0].time_ns, 1005);
    assert_int_equal(events[0].cpu, 0);
    assert_int_equal(events[0].tid, 7);
    assert_int_equal(events[0].as.sched_switch.next_tid, 9);
    assert_int_equal(events[0].as.sched_switch.prev_state, STATE_SLEEPING);
    assert_int_equal(events[1].kind, KIND_THREAD_EXIT);
    assert_int_equal(events[1].time_ns, 1006);
}

static void any_flipped_bit_costs_only_its_chunk(void **state)
{
    uint8_t stream[2 * (CHUNK_OVERHEAD + 40)] = {0};
    size_t first = chunk_seal(stream, CHUNK_RAW, 0, 40);
    chunk_seal(stream + first, CHUNK_RAW, 1, 40);
    (void)state;
    assert_int_equal(target_crc32((const uint8_t *)"123456789", 9), 0xcbf43926);
    assert_int_equal(target_crc32(stream, sizeof stream), format_crc32(stream, sizeof stream));
    for (size_t bit = 0; bit < first * 8; bit++) {
        struct chunk chunk;
        size_t skipped;
        stream[bit / 8] ^= 1 << bit % 8;
        assert_true(chunk_find(stream, sizeof stream, true, &chunk, &skipped));
        assert_int_equal(skipped, first);
        assert_int_equal(chunk.sequence, 1);
        stream[bit / 8] ^= 1 << bit % 8;
    }
}

static void durations_read_as_people_type_them(void **state)
{
    static const struct {
        const char *text;
        uint64_t ns;
    } good[] = {{"5ms", 5000000},         {"0.5 s", 500000000}, {"250us", 250000},
                {"250µs", 250000},        {"250μs", 250000},    {".25S", 250000000},
                {" 2min ", 120000000000}, {"3", 3000000000},    {"4.118000001s", 4118000001}};
    static const char *const bad[] = {
        "", "ms", "-1s", "1,5s", "5 parsecs", "1e3", "99999999999999s", "."};
    struct error error;
    uint64_t ns;
    (void)state;
    for (size_t i = 0; i < COUNT_OF(good); i++) {
        assert_true(duration_parse(good[i].text, &ns, &error));
        assert_int_equal(ns, good[i].ns);
    }
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(duration_parse(bad[i], &ns, &error));
    assert_string_equal(duration_label(999).text, "999 ns");
    assert_string_equal(duration_label(9996).text, "10.0 us");
    assert_string_equal(duration_label(999600).text, "1.00 ms");
    assert_string_equal(duration_label(51249999).text, "51.2 ms");
    assert_string_equal(duration_label(86400000000000).text, "86400 s");
}

static int by_value(const void *one, const void *other)
{
    return (*(const uint64_t *)one > *(const uint64_t *)other) -
           (*(const uint64_t *)one < *(const uint64_t *)other);
}

static void percentiles_are_within_their_bound(void **state)
{
    static uint64_t values[10000];
    g_autoptr(GRand) random = g_rand_new_with_seed(3);
    struct histogram histogram = {0};
    (void)state;
    for (size_t i = 0; i < COUNT_OF(values); i++)
        histogram_add(&histogram, values[i] = random_number(random) >> 1);
    qsort(values, COUNT_OF(values), sizeof *values, by_value);
    for (int percent = 1; percent <= 100; percent++) {
        uint64_t exact = values[percent * 100 - 1];
        assert_in_range(histogram_percentile(&histogram, percent / 100.0 - 1e-9),
                        exact - exact / 64, exact + exact / 64);
    }
    histogram_free(&histogram);
}

static void idmap_agrees_with_glib(void **state)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(4);
    g_autoptr(GHashTable) truth = g_hash_table_new(NULL, NULL);
    struct idmap map = {0};
    (void)state;
    for (guint step = 1; step < 200000; step++) {
        guint key = (guint)g_rand_int_range(random, 0, 3000);
        assert_ptr_equal(idmap_get(&map, key), g_hash_table_lookup(truth, GUINT_TO_POINTER(key)));
        if (g_rand_boolean(random)) {
            idmap_put(&map, key, GUINT_TO_POINTER(step));
            g_hash_table_insert(truth, GUINT_TO_POINTER(key), GUINT_TO_POINTER(step));
        } else {
            idmap_remove(&map, key);
            g_hash_table_remove(truth, GUINT_TO_POINTER(key));
        }
    }
    assert_int_equal(map.count, g_hash_table_size(truth));
    idmap_free(&map, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_events_survive_coding),
        cmocka_unit_test(repeats_come_back_whole),
        cmocka_unit_test(unknown_kinds_and_fields_are_skipped),
        cmocka_unit_test(any_flipped_bit_costs_only_its_chunk),
        cmocka_unit_test(durations_read_as_people_type_them),
        cmocka_unit_test(percentiles_are_within_their_bound),
        cmocka_unit_test(idmap_agrees_with_glib),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
