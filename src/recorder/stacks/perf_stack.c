#include "recorder/stacks/perf_stack.h"

#include "base/atomic.h"

#include <errno.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

/* Long enough that the event is off again before a second interrupt is due. */
#define CATCH_AFTER_NS (50 * NS_PER_US)
#define CATCH_RING_BYTES ((size_t)128 << 10)

enum {
    CATCH_PATIENCE_MS = 1
};

void perf_stack_ask(struct perf_event_attr *attr, size_t bytes)
{
    attr->sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
    attr->sample_regs_user = cpu_perf_register_mask();
    attr->sample_stack_user =
        (uint32_t)(bytes < PERF_STACK_BYTES_MOST ? bytes : PERF_STACK_BYTES_MOST);
}

void perf_stack_take(struct cursor *body, struct thread_stack *stack)
{
    uint64_t abi = perf_next_word(body);
    if (abi == PERF_SAMPLE_REGS_ABI_NONE)
        return;
    cpu_take_perf_registers(body, abi == PERF_SAMPLE_REGS_ABI_64, stack);
    uint64_t room = perf_next_word(body);
    stack->bytes = cursor_bytes(body, room);
    uint64_t copied = room ? perf_next_word(body) : 0;
    if (stack->valid && !body->failed && copied <= room)
        stack->size = (size_t)copied;
}

static int open_catcher(int32_t tid)
{
    struct perf_event_attr attr = perf_attr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK, 0);
    perf_stack_ask(&attr, PERF_STACK_BYTES_MOST);
    attr.sample_period = CATCH_AFTER_NS;
    attr.wakeup_events = 1;
    int fd = (int)syscall(SYS_perf_event_open, &attr, tid, -1, -1, 0);
    attr.exclude_kernel = 1;
    return fd < 0 && errno == EACCES ? (int)syscall(SYS_perf_event_open, &attr, tid, -1, -1, 0)
                                     : fd;
}

/* The ring is new, so its first record is at its start and does not wrap. */
static void take_first(const uint8_t *ring, struct thread_stack *stack, struct buffer *bytes)
{
    struct perf_event_header header;
    memcpy(&header, ring, sizeof header);
    if (header.type != PERF_RECORD_SAMPLE)
        return;
    struct cursor body = cursor_over(ring, header.size, native_big_endian());
    cursor_bytes(&body, sizeof header + sizeof(uint64_t)); /* and the time */
    perf_stack_take(&body, stack);
    buffer_append(bytes, stack->bytes, stack->size);
}

bool perf_stack_catch(struct thread_stack *stack, struct buffer *bytes)
{
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    struct pollfd event = {open_catcher(stack->tid), POLLIN, 0};
    if (event.fd < 0)
        return false;
    uint8_t *mapped =
        mmap(NULL, page_bytes + CATCH_RING_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, event.fd, 0);
    bytes->size = 0;
    if (mapped != MAP_FAILED) {
        if (ioctl(event.fd, PERF_EVENT_IOC_REFRESH, 1) == 0 &&
            poll(&event, 1, CATCH_PATIENCE_MS) > 0 &&
            ((volatile struct perf_event_mmap_page *)mapped)->data_head) {
            memory_fence();
            take_first(mapped + page_bytes, stack, bytes);
        }
        munmap(mapped, page_bytes + CATCH_RING_BYTES);
    }
    close(event.fd);
    return bytes->size;
}
