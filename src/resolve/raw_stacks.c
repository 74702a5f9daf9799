#include "resolve/raw_stacks.h"

#include "format/varint.h"

/* The key is the flags, then the record's data. */
static void make_key(GByteArray *key, const struct unwound_frame *frames,
                     struct unwind_result result)
{
    g_byte_array_set_size(key, (guint)(1 + result.count * VARINT_MOST));
    uint8_t *out = key->data;
    *out++ = (frames[0].interrupted ? RAW_STACK_STARTS_AT_PC : 0) |
             (result.end == UNWIND_COMPLETE ? 0 : RAW_STACK_CUT);
    for (size_t i = 0; i < result.count; i++) {
        /* Further out, a PC must pass for a return address, which is named by what precedes it. */
        bool is_pc = i > 0 && frames[i].interrupted;
        unsigned past = frames[i].pc % 2 ? 1 : 2;
        if (!frames[i].trampoline || i == 0)
            out = varint_put(out, frames[i].pc + (is_pc ? past : 0));
    }
    g_byte_array_set_size(key, (guint)(out - key->data));
}

void raw_stacks_name(struct raw_stacks *stacks, const struct unwound_frame *frames,
                     struct unwind_result result, struct event *sample, struct event_sink sink)
{
    if (!stacks->ids) {
        stacks->ids =
            g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, NULL);
        stacks->key = g_byte_array_new();
    }
    make_key(stacks->key, frames, result);
    g_autoptr(GBytes) key = g_bytes_new(stacks->key->data, stacks->key->len);
    guint id = GPOINTER_TO_UINT(g_hash_table_lookup(stacks->ids, key));
    if (!id) {
        id = g_hash_table_size(stacks->ids) + 1;
        g_hash_table_insert(stacks->ids, g_bytes_ref(key), GUINT_TO_POINTER(id));
        struct event record = event_make(KIND_RAW_STACK, sample->time_ns, sample->cpu, sample->tid);
        record.as.raw_stack.id = id;
        record.as.raw_stack.flags = stacks->key->data[0];
        event_set_data(&record, stacks->key->data + 1, stacks->key->len - 1);
        sink.put(sink.self, &record);
    }
    sample->as.sample.stack = id;
}

void raw_stacks_free(struct raw_stacks *stacks)
{
    g_clear_pointer(&stacks->ids, g_hash_table_unref);
    g_clear_pointer(&stacks->key, g_byte_array_unref);
}
