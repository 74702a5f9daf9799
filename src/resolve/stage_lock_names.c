/* Names each lock before its first use: by its variable, else by where it was made, else by where
 * it was first used. */
#include "resolve/spaces.h"
#include "trace/own_code.h"
#include "trace/sites.h"

#include <inttypes.h>

enum {
    /* A process's last counts can follow its exit, so this many are kept after theirs. */
    ENDED_KEPT = 256,
};

/* What is known of a lock fits in a pointer: these bits, and above them a stack. */
enum {
    KNOWN = 1 << 0,
    MADE = 1 << 1,    /* the stack is where it was made */
    GIVEN = 1 << 2,   /* its name came with the records, as firmware's do */
    RENEWED = 1 << 3, /* there has been a LOCK_RENEWED since it was made or first used */
    STACK_SHIFT = 4,
};

struct process_locks {
    struct idmap known;
    struct idmap announced; /* those with a LOCK_NAME, since a library last came or went */
    uint64_t generation;
};

struct lock_names {
    struct stage stage;
    struct spaces *spaces;
    struct idmap processes; /* by pid */
    GQueue ended;           /* pids */
    struct idmap texts;     /* by stack and wording */
    GString *name;
};

static void clear_locks(struct process_locks *locks)
{
    idmap_free(&locks->known, NULL);
    idmap_free(&locks->announced, NULL);
}

static void free_locks(void *locks)
{
    if (locks)
        clear_locks(locks);
    g_free(locks);
}

static struct process_locks *locks_of(struct lock_names *names, const struct process_space *process)
{
    struct process_locks *locks = idmap_get(&names->processes, (uint32_t)process->pid);
    if (!locks)
        idmap_put(&names->processes, (uint32_t)process->pid,
                  locks = g_new0(struct process_locks, 1));
    if (locks->generation != process->generation) {
        locks->generation = process->generation;
        idmap_free(&locks->announced, NULL);
    }
    return locks;
}

static const char *text_for(struct lock_names *names, uintptr_t known, uint64_t type)
{
    static const char *const wordings[] = {"used in ", "made in ", "joined in "};
    unsigned wording = type == LOCK_JOIN ? 2 : (known & MADE) != 0;
    uint64_t key = known >> STACK_SHIFT << 2 | wording;
    char *text = idmap_get(&names->texts, key);
    if (!text) {
        const struct catalog *catalog = resolver_catalog(names->stage.resolver);
        uint32_t stack = site_of_stack(catalog, known >> STACK_SHIFT);
        /* A toolkit waits on the futex, or a C library that is linked into the program does. */
        if (type == LOCK_FUTEX ||
            frame_owner(catalog, catalog_leaf(catalog, stack)) == CODE_OF_SYSTEM)
            stack = own_part_of_stack(catalog, stack);
        /* A library makes all its locks in one place, which would not tell them apart. */
        if (known & MADE)
            stack = caller_outside_library(catalog, stack);
        g_autofree char *site = site_text(catalog, stack);
        idmap_put(&names->texts, key, text = g_strconcat(wordings[wording], site, NULL));
    }
    return text;
}

/* NULL if there is nothing to go by. */
static const char *name_for(struct lock_names *names, struct address_space *space, uint64_t lock,
                            uintptr_t known, uint64_t type)
{
    uint64_t offset;
    const char *variable = type == LOCK_JOIN ? NULL : space_variable(space, lock, &offset);
    if (variable && offset) {
        g_string_printf(names->name, "%s+0x%" PRIx64, variable, offset);
        return names->name->str;
    }
    if (variable)
        return variable;
    return known >> STACK_SHIFT ? text_for(names, known, type) : NULL;
}

/* With a million locks most are only counted. Their counts carry their names, so that no snapshot
 * has to repeat those. */
static void use(struct lock_names *names, struct event *event, uint64_t lock, uint64_t type,
                uint64_t stack)
{
    const struct process_space *process = spaces_process(names->spaces, event->tid);
    struct process_locks *locks = locks_of(names, process);
    if (type != LOCK_JOIN && idmap_get(&locks->announced, lock))
        return;
    uintptr_t known = (uintptr_t)idmap_get(&locks->known, lock);
    if (type == LOCK_JOIN && known >> STACK_SHIFT != stack)
        known = 0;
    else if (known & GIVEN || idmap_get(&locks->announced, lock))
        return;
    if (!(known >> STACK_SHIFT)) {
        known = (known & RENEWED) | KNOWN | (uintptr_t)(uint32_t)stack << STACK_SHIFT;
        idmap_put(&locks->known, lock, (void *)known);
    }
    const char *name = name_for(names, process->space, lock, known, type);
    if (name && event->kind == KIND_LOCK_COUNT) {
        event_set_text(event, name);
    } else if (name) {
        struct event naming = event_make(KIND_LOCK_NAME, event->time_ns, CPU_NONE, event->tid);
        naming.as.lock_name.lock = lock;
        event_set_text(&naming, name);
        stage_pass(&names->stage, &naming);
        idmap_put(&locks->announced, lock, locks);
    }
}

static void change(struct lock_names *names, const struct event *event)
{
    const struct process_space *process = spaces_process(names->spaces, event->tid);
    struct process_locks *locks = locks_of(names, process);
    uint64_t lock = event->as.field[0];
    uintptr_t before = (uintptr_t)idmap_get(&locks->known, lock);
    uintptr_t known;
    if (event->kind == KIND_LOCK_NAME) {
        known = GIVEN;
    } else if (event->as.lock_life.change == LOCK_CREATED && event->as.lock_life.site) {
        uint64_t stack = event->as.lock_life.stack;
        known =
            (uintptr_t)(uint32_t)(stack ? stack : event->as.lock_life.site) << STACK_SHIFT | MADE;
    } else if (event->as.lock_life.change == LOCK_RENEWED) {
        /* The first may come long after the lock was made: when it is first nested. */
        known = (before & RENEWED ? 0 : before) | RENEWED;
    } else {
        if (event->as.lock_life.change == LOCK_ALL_GONE) {
            clear_locks(locks);
            g_queue_remove_all(&names->ended, GINT_TO_POINTER(process->pid));
        }
        return;
    }
    idmap_put(&locks->known, lock, (void *)(known | KNOWN));
    if ((known ^ before) & ~(uintptr_t)(KNOWN | RENEWED))
        idmap_remove(&locks->announced, lock);
}

static void end_thread(struct lock_names *names, int32_t tid)
{
    if (!idmap_get(&names->processes, (uint32_t)tid))
        return;
    g_queue_push_tail(&names->ended, GINT_TO_POINTER(tid));
    if (names->ended.length > ENDED_KEPT)
        free_locks(
            idmap_remove(&names->processes, GPOINTER_TO_UINT(g_queue_pop_head(&names->ended))));
}

static void push(struct stage *stage, struct event *event)
{
    struct lock_names *names = (struct lock_names *)stage;
    uint64_t lock = event->as.field[0];
    switch (event->kind) {
    case KIND_LOCK_ACQUIRE:
    case KIND_LOCK_COUNT:
    case KIND_LOCK_HELD:
    case KIND_LOCK_SIGNAL: /* all of which begin alike */
        use(names, event, lock, event->as.lock_acquire.type, event->as.lock_acquire.site);
        break;
    case KIND_WAIT_BEGIN:
        /* The holder used it first. */
        use(names, event, lock, event->as.wait_begin.type,
            event->as.wait_begin.holder_site ? event->as.wait_begin.holder_site
                                             : event->as.wait_begin.stack);
        if (event->as.wait_begin.mutex)
            use(names, event, event->as.wait_begin.mutex, LOCK_MUTEX, event->as.wait_begin.stack);
        break;
    case KIND_LOCK_NOTE:
        use(names, event, lock, event->as.lock_note.type,
            event->as.lock_note.holder_site ? event->as.lock_note.holder_site
                                            : event->as.lock_note.stack);
        break;
    case KIND_THREAD_EXIT:
        end_thread(names, event->tid);
        break;
    default:
        change(names, event);
    }
    stage_pass(stage, event);
}

static void init(struct stage *stage)
{
    struct lock_names *names = (struct lock_names *)stage;
    names->spaces = spaces_of(stage->resolver);
    names->name = g_string_new(NULL);
}

static void free_names(struct stage *stage)
{
    struct lock_names *names = (struct lock_names *)stage;
    idmap_free(&names->processes, free_locks);
    idmap_free(&names->texts, g_free);
    g_queue_clear(&names->ended);
    g_string_free(names->name, true);
}

const struct stage_type stage_lock_names = {
    .size = sizeof(struct lock_names),
    .kinds = (const uint8_t[]){KIND_LOCK_ACQUIRE, KIND_LOCK_COUNT, KIND_LOCK_HELD, KIND_LOCK_SIGNAL,
                               KIND_WAIT_BEGIN, KIND_LOCK_NOTE, KIND_LOCK_LIFE, KIND_LOCK_NAME,
                               KIND_THREAD_EXIT, 0},
    .push = push,
    .init = init,
    .free = free_names,
};
