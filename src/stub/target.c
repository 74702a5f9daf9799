#include "stub/target.h"

#include "base/clock.h"
#include "base/cursor.h"
#include "stub/image.h"

#include <inttypes.h>
#include <string.h>

/* GDB's own numbers, which are the same on every system. */
enum {
    SIGNAL_INT = 2,
    SIGNAL_TRAP = 5,
    SIGNAL_STOP = 17,
    SIGNAL_LAST = 151,
};

enum {
    DEFAULT_PACKET_SIZE = 256,
    LEAST_PACKET_SIZE = 64,
    MOST_PACKET_SIZE = 16 * 1024,
    DESCRIPTION_MOST = 4 << 20,
    THREADS_MOST = 1 << 16,
    DESCRIBED_MOST = 256,
    SYMBOLS_MOST = 1024,
};

#define GREETING "qSupported:multiprocess+;xmlRegisters=i386"
#define ACK_PATIENCE_NS NS_PER_S
#define NUDGE_NS (2 * NS_PER_S)
/* A thread that has just exited never reports its stop. One that is merely slow is let go when it
 * does. */
#define THREAD_PATIENCE_NS (100 * NS_PER_MS)

struct thread_text {
    char text[40];
};

static struct thread_text text_of(const struct target *target, struct stub_thread thread)
{
    struct thread_text id;
    if (target->has_pids)
        g_snprintf(id.text, sizeof id.text, "p%" PRIx64 ".%" PRIx64, thread.pid, thread.id);
    else
        g_snprintf(id.text, sizeof id.text, "%" PRIx64, thread.id);
    return id;
}

static struct stub_thread parse_thread(const char *text)
{
    struct stub_thread thread = {0};
    char *end = (char *)text;
    if (*text == 'p')
        thread.pid = g_ascii_strtoull(text + 1, &end, 16);
    thread.id = g_ascii_strtoull(end + (*end == '.'), NULL, 16);
    return thread;
}

static bool is_ok(const char *reply)
{
    return strcmp(reply, "OK") == 0;
}

static bool is_stop(const char *reply)
{
    uint8_t number;
    return *reply && strchr("STWX", *reply) && hex_decode(reply + 1, &number, 1);
}

static struct stub_stop take_stop(struct target *target, const char *reply)
{
    const char *thread = strstr(reply, "thread:");
    struct stub_stop stop = {parse_thread(thread ? thread + strlen("thread:") : "")};
    uint8_t signal = 0;
    hex_decode(reply + 1, &signal, 1);
    if (*reply == 'W' || *reply == 'X')
        target->has_ended = true;
    else if (target->is_process && signal != SIGNAL_TRAP)
        stop.signal = signal;
    return stop;
}

/* Sends vCont with an action for each thread: `t`, or else `c` with its signal. */
static void act_on(struct target *target, const GArray *stops, bool stops_them)
{
    g_autoptr(GString) actions = g_string_new("");
    for (guint i = 0; i < stops->len && !target->has_ended; i++) {
        struct stub_stop stop = g_array_index(stops, struct stub_stop, i);
        if (stop.signal)
            g_string_append_printf(actions, ";C%02x", stop.signal);
        else
            g_string_append(actions, stops_them ? ";t" : ";c");
        g_string_append_printf(actions, ":%s", text_of(target, stop.thread).text);
        if (i + 1 == stops->len || actions->len > target->packet_size / 2) {
            packets_ask(&target->packets, "vCont%s", actions->str);
            g_string_truncate(actions, 0);
        }
    }
}

/* Adds to `held` the stops that a notification announces. */
static void take_notification(struct target *target)
{
    g_autofree char *first = g_queue_pop_head(&target->packets.notifications);
    const char *reply = g_str_has_prefix(first, "Stop:") ? first + strlen("Stop:") : "";
    for (int i = 0; *reply && !is_ok(reply) && *reply != 'E' && i < THREADS_MOST; i++) {
        struct stub_stop stop = take_stop(target, reply);
        if (stop.thread.id)
            g_array_append_val(target->held, stop);
        reply = packets_ask(&target->packets, "vStopped");
    }
}

/* Waits for a stop, or in non-stop mode for news of any. */
static bool await_stop(struct target *target, uint64_t until_ns)
{
    struct packets *packets = &target->packets;
    do {
        const char *reply = packets_receive(packets, until_ns, target->is_non_stop);
        if (reply && is_stop(reply)) {
            struct stub_stop stop = take_stop(target, reply);
            target->stopped = stop.thread;
            target->signal = stop.signal;
            target->is_running = false;
            return !target->has_ended;
        }
        if (packets->notifications.length) {
            take_notification(target);
            return !target->has_ended;
        }
    } while (!packets->failed && !target->has_ended && clock_now_ns() < until_ns);
    return false;
}

void target_hold(struct target *target, const GArray *threads)
{
    g_autoptr(GArray) stops = g_array_new(false, false, sizeof(struct stub_stop));
    for (guint i = 0; i < threads->len; i++) {
        struct stub_stop stop = {g_array_index(threads, struct stub_thread, i)};
        g_array_append_val(stops, stop);
    }
    act_on(target, stops, true);
    uint64_t until_ns = clock_now_ns() + THREAD_PATIENCE_NS;
    while (target->held->len < threads->len && await_stop(target, until_ns) &&
           clock_now_ns() < until_ns)
        continue;
}

bool target_stop(struct target *target)
{
    struct packets *packets = &target->packets;
    if (!target->is_running)
        return !target->has_ended;
    /* A continue that is yet to be refused would be sent again after the stop. */
    uint64_t until_ns = clock_now_ns() + ACK_PATIENCE_NS;
    while (packets->awaits_ack && !packets->failed && !target->has_ended &&
           clock_now_ns() < until_ns)
        target_run_until(target, clock_now_ns() + NS_PER_MS / 10);
    if (target->has_ended)
        return false;
    packets_interrupt(packets);
    until_ns = clock_now_ns() + PACKET_PATIENCE_NS;
    while (await_stop(target, until_ns) && clock_now_ns() < until_ns) {
        if (!target->signal || target->signal == SIGNAL_INT) {
            target->signal = 0;
            return true;
        }
        /* A signal of its own came first, and ours is still to come. */
        target_resume(target);
    }
    return !target->has_ended && packets_fail(packets, "does not stop the target");
}

void target_resume(struct target *target)
{
    char request[8] = "c";
    if (target->signal)
        g_snprintf(request, sizeof request, "C%02x", target->signal);
    if (target->has_ended)
        return;
    if (target->is_non_stop && target->is_running)
        act_on(target, target->held, false);
    else if (target->is_non_stop)
        packets_ask(&target->packets, "vCont;c");
    else
        packets_send(&target->packets, request);
    g_array_set_size(target->held, 0);
    target->signal = 0;
    target->is_running = true;
}

void target_run_until(struct target *target, uint64_t until_ns)
{
    while (await_stop(target, until_ns)) {
        target_resume(target);
        if (clock_now_ns() >= until_ns)
            break;
    }
}

/* GDB also knows a static member of a class by its name in the source. */
static bool find_symbol(struct module *elf, const char *name, uint64_t *address)
{
    g_auto(GStrv) parts = g_strsplit(name, "::", -1);
    g_autoptr(GString) mangled = g_string_new("_ZN");
    for (char **part = parts; *part; part++)
        g_string_append_printf(mangled, "%zu%s", strlen(*part), *part);
    return module_find_symbol(elf, strstr(name, "::") ? g_string_append_c(mangled, 'E')->str : name,
                              address, NULL);
}

void target_offer_symbols(struct target *target, struct module *elf)
{
    const char *reply = packets_ask(&target->packets, "qSymbol::");
    for (int i = 0; g_str_has_prefix(reply, "qSymbol:") && i < SYMBOLS_MOST; i++) {
        char name[DESCRIBED_MOST + 1] = "";
        uint64_t address;
        const char *digits = reply + strlen("qSymbol:");
        int length = 2 * (int)hex_decode(digits, (uint8_t *)name, DESCRIBED_MOST);
        /* pyOCD takes no fewer than eight digits. */
        if (find_symbol(elf, name, &address))
            reply = packets_ask(&target->packets, "qSymbol:%08" PRIx64 ":%.*s", address, length,
                                digits);
        else
            reply = packets_ask(&target->packets, "qSymbol::%.*s", length, digits);
    }
}

/* Returns a text that the stub keeps, for g_free(), or NULL. */
static char *read_object(struct target *target, const char *object, const char *name)
{
    const GString *reply = target->packets.reply;
    g_autoptr(GString) text = g_string_new("");
    do {
        packets_ask(&target->packets, "qXfer:%s:read:%s:%zx,%zx", object, name, text->len,
                    target->packet_size / 2);
        if (reply->str[0] != 'm' && reply->str[0] != 'l')
            return NULL;
        g_string_append_len(text, reply->str + 1, (gssize)reply->len - 1);
    } while (reply->str[0] == 'm' && reply->len > 1 && text->len < DESCRIPTION_MOST);
    return g_string_free(g_steal_pointer(&text), false);
}

struct xml_listing {
    GArray *threads;
    GHashTable *names;
};

static void take_xml_thread(GMarkupParseContext *parser, const char *element, const char **names,
                            const char **values, gpointer context, GError **error)
{
    const struct xml_listing *listing = context;
    const char *id = xml_attribute(names, values, "id");
    const char *name = xml_attribute(names, values, "name");
    (void)parser;
    (void)error;
    if (strcmp(element, "thread") != 0 || !id || listing->threads->len >= THREADS_MOST)
        return;
    struct stub_thread thread = parse_thread(id);
    g_array_append_val(listing->threads, thread);
    if (name)
        g_hash_table_insert(listing->names, g_memdup2(&thread.id, sizeof thread.id),
                            g_strdup(name));
}

static void list_from_xml(struct target *target, GArray *threads)
{
    static const GMarkupParser handlers = {.start_element = take_xml_thread};
    struct xml_listing listing = {threads, target->listed_names};
    g_autofree char *text = read_object(target, "threads", "");
    g_autoptr(GMarkupParseContext) parser =
        g_markup_parse_context_new(&handlers, 0, &listing, NULL);
    g_hash_table_remove_all(target->listed_names);
    if (text)
        g_markup_parse_context_parse(parser, text, -1, NULL);
}

GArray *target_threads(struct target *target)
{
    GArray *threads = g_array_new(false, false, sizeof(struct stub_thread));
    const char *reply = packets_ask(&target->packets, "qfThreadInfo");
    /* pyOCD has only the newer way, and others are slower at it. */
    if (!*reply && target->lists_in_xml) {
        list_from_xml(target, threads);
        return threads;
    }
    for (; *reply == 'm' && threads->len < THREADS_MOST;
         reply = packets_ask(&target->packets, "qsThreadInfo")) {
        for (; reply; reply = strchr(reply, ',')) {
            struct stub_thread thread = parse_thread(++reply);
            g_array_append_val(threads, thread);
        }
    }
    return threads;
}

char *target_describe(struct target *target, struct stub_thread thread)
{
    const char *name = g_hash_table_lookup(target->listed_names, &thread.id);
    if (name)
        return g_strdup(name);
    char *text = g_malloc0(DESCRIBED_MOST + 1);
    const char *reply =
        packets_ask(&target->packets, "qThreadExtraInfo,%s", text_of(target, thread).text);
    if (strlen(reply) % 2 == 0) /* an error has three characters */
        hex_decode(reply, (uint8_t *)text, DESCRIBED_MOST);
    return text;
}

static void take_register(const struct target *target, const char *digits, unsigned ours,
                          struct registers *registers)
{
    uint8_t bytes[sizeof(uint64_t)];
    size_t size = target->layout.places[ours].size;
    if (hex_decode(digits, bytes, size) != size)
        return;
    struct cursor cursor = cursor_over(bytes, size, target->abi.big_endian);
    uint64_t value = cursor_uint(&cursor, size);
    registers_set(registers, ours, target->abi.word_bytes == 4 ? (uint32_t)value : value);
}

bool target_registers(struct target *target, struct stub_thread thread, struct registers *registers)
{
    struct packets *packets = &target->packets;
    *registers = (struct registers){0};
    if (thread.id && *packets_ask(packets, "Hg%s", text_of(target, thread).text) == 'E')
        return false;
    const char *reply = packets_ask(packets, "g");
    size_t size = strlen(reply) / 2;
    uint64_t left_out = 0;
    for (unsigned ours = 0; ours < REGISTER_COUNT && size > 1; ours++) {
        const struct register_place *place = &target->layout.places[ours];
        if (place->size && place->offset + place->size <= size)
            take_register(target, reply + 2 * (size_t)place->offset, ours, registers);
        else if (place->size)
            left_out |= UINT64_C(1) << ours;
    }
    for (; left_out; left_out &= left_out - 1) {
        unsigned ours = (unsigned)__builtin_ctzll(left_out);
        take_register(target, packets_ask(packets, "p%x", target->layout.places[ours].number), ours,
                      registers);
    }
    return registers_has(registers, REGISTER_PC);
}

bool target_read(struct target *target, uint64_t address, void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        size_t wanted = MIN(size - done, target->packet_size / 2 - 8);
        const char *reply =
            packets_ask(&target->packets, "m%" PRIx64 ",%zx", address + done, wanted);
        size_t got = strlen(reply) % 2 ? 0 : hex_decode(reply, (uint8_t *)bytes + done, wanted);
        if (!got)
            return false;
        done += got;
    }
    return true;
}

bool target_read_number(struct target *target, uint64_t address, size_t size, uint64_t *value)
{
    uint8_t bytes[sizeof *value];
    if (size > sizeof bytes || !target_read(target, address, bytes, size))
        return false;
    struct cursor cursor = cursor_over(bytes, size, target->abi.big_endian);
    *value = cursor_uint(&cursor, size);
    return true;
}

static char *read_description(void *target, const char *name)
{
    return name[strcspn(name, "$#}*:")] ? NULL : read_object(target, "features", name);
}

/* Returns the stub's features. QEMU sends a stop before them, unasked; and a stub inside running
 * firmware hears nothing until it has been interrupted. */
static char *greet(struct target *target)
{
    struct packets *packets = &target->packets;
    uint64_t give_up_ns = clock_now_ns() + PACKET_PATIENCE_NS;
    uint64_t nudge_ns = clock_now_ns() + NUDGE_NS;
    bool is_nudged = false;
    packets_send(packets, GREETING);
    while (!packets->failed && clock_now_ns() < give_up_ns) {
        const char *reply = packets_receive(packets, is_nudged ? give_up_ns : nudge_ns, false);
        if (reply && !is_stop(reply) && *reply != 'O')
            return g_strdup(reply);
        if (reply && is_nudged && is_stop(reply)) {
            /* One that was merely slow is about to answer the first greeting. */
            if ((reply = packets_receive(packets, clock_now_ns() + NUDGE_NS, false)))
                return g_strdup(reply);
            packets_send(packets, GREETING);
        } else if (!reply && !is_nudged) {
            packets_interrupt(packets);
            is_nudged = true;
        }
    }
    packets_fail(packets, "does not answer; is it a GDB stub, and is no debugger connected to it?");
    return g_strdup("");
}

/* Signals then reach the program without a round trip. */
static void pass_signals(struct target *target)
{
    g_autoptr(GString) list = g_string_new("");
    for (unsigned signal = 1; signal <= SIGNAL_LAST; signal++)
        if (signal != SIGNAL_TRAP && signal != SIGNAL_STOP &&
            (signal != SIGNAL_INT || target->is_non_stop))
            g_string_append_printf(list, "%s%x", list->len ? ";" : "", signal);
    packets_ask(&target->packets, "QPassSignals:%s", list->str);
}

static void agree(struct target *target, const char *features)
{
    struct packets *packets = &target->packets;
    const char *size = strstr(features, "PacketSize=");
    uint64_t packet_size =
        size ? g_ascii_strtoull(size + strlen("PacketSize="), NULL, 16) : DEFAULT_PACKET_SIZE;
    target->packet_size = CLAMP(packet_size, LEAST_PACKET_SIZE, MOST_PACKET_SIZE);
    target->has_pids = strstr(features, "multiprocess+");
    target->is_process = strstr(features, "QPassSignals+") || strstr(features, "qXfer:auxv:read+");
    target->offers_non_stop = strstr(features, "QNonStop+");
    target->lists_in_xml = strstr(features, "qXfer:threads:read+");
    /* On a serial line, acknowledgements are what repairs a damaged packet. */
    if (strstr(features, "QStartNoAckMode+") && !isatty(link_fd(packets->link)) &&
        is_ok(packets_ask(packets, "QStartNoAckMode")))
        packets->acknowledges = false;
    target->is_non_stop =
        target->is_process && target->offers_non_stop && is_ok(packets_ask(packets, "QNonStop:1"));
    packets->has_notifications = target->is_non_stop;
    if (target->is_process)
        pass_signals(target);
}

bool target_open(struct target *target, struct link *link, struct module *elf, struct error *error)
{
    struct packets *packets = &target->packets;
    *target = (struct target){.abi = module_abi(elf)};
    target->held = g_array_new(false, false, sizeof(struct stub_stop));
    target->listed_names = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, g_free);
    packets_init(packets, link);
    g_autofree char *features = greet(target);
    agree(target, features);
    const char *reply = packets_ask(packets, "?");
    if (is_stop(reply))
        target->stopped = take_stop(target, reply).thread;
    for (int i = 0; target->is_non_stop && is_stop(reply) && i < THREADS_MOST; i++)
        reply = packets_ask(packets, "vStopped");
    if (target->has_ended)
        packets_fail(packets, "has no program to sample");
    if (target->is_non_stop && target->stopped.id)
        packets_ask(packets, "Hg%s", text_of(target, target->stopped).text);

    struct error why;
    bool is_known = layout_find(&target->layout, target->abi, read_description, target, &why);
    if (packets->failed)
        *error = packets->error;
    else if (!is_known)
        image_mismatch(elf, error, "%s", why.text);
    return is_known && !packets->failed;
}

/* After a plain continue, pyOCD waits for the next stop and for nothing else, even if the link is
 * closed. In non-stop mode it goes on listening, and can be told that the session is over. */
static bool detach_running(struct target *target)
{
    struct packets *packets = &target->packets;
    if (!target->offers_non_stop || packets->failed || !target_stop(target) ||
        !is_ok(packets_ask(packets, "QNonStop:1")))
        return false;
    packets->has_notifications = true;
    if (!is_ok(packets_ask(packets, "vCont;c")))
        return false;
    packets_ask(packets, "D");
    return true;
}

/* Any other machine is simply left running: after a detach, OpenOCD would keep it halted, and the
 * stub of eCos would reset it. */
void target_close(struct target *target)
{
    struct packets *packets = &target->packets;
    if (target->is_process && !target->has_ended) {
        if (!target->is_non_stop)
            target_stop(target);
        if (target->has_pids)
            packets_ask(packets, "D;%" PRIx64, target->stopped.pid);
        else
            packets_ask(packets, "D");
    } else if (!detach_running(target) && (!target->is_running || packets->failed)) {
        packets->failed = false; /* a stub that was only slow or noisy may still hear this */
        target_resume(target);
    }
    /* Closing a socket with unread input resets it, and the stub may then lose our last packet. */
    for (int i = 0; i < 100 && packets->awaits_ack && !packets->failed; i++)
        packets_receive(packets, clock_now_ns() + 10 * NS_PER_MS, false);
    packets_settle(packets);
    packets_free(packets);
    g_array_unref(target->held);
    g_hash_table_unref(target->listed_names);
}
