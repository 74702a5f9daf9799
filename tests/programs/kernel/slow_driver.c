// SPDX-License-Identifier: MIT OR GPL-2.0
/* A driver for the guests that is slow on request. Each ioctl of /proc/slow_driver takes a length
 * in microseconds; the requests are those of plant.c. */
#include <linux/delay.h>
#include <linux/hrtimer.h>
#include <linux/interrupt.h>
#include <linux/irq.h>
#include <linux/module.h>
#include <linux/proc_fs.h>
#include <linux/wait.h>

enum driver_request {
    DRIVER_WAIT = 0x5701,
    DRIVER_SLEEP,
    DRIVER_THREADED_IRQ,
    DRIVER_HARD_IRQ,
};

static DECLARE_WAIT_QUEUE_HEAD(frames);
static struct hrtimer device;
static unsigned int request;
static ktime_t until;
static int line;

static irqreturn_t work(int irq, void *unused)
{
    while (ktime_before(ktime_get(), until))
        cpu_relax();
    return IRQ_HANDLED;
}

static irqreturn_t handle(int irq, void *unused)
{
    if (request == DRIVER_WAIT)
        wake_up_interruptible(&frames);
    if (request == DRIVER_HARD_IRQ)
        work(irq, unused);
    return request == DRIVER_THREADED_IRQ ? IRQ_WAKE_THREAD : IRQ_HANDLED;
}

/* A timer plays the device, and raises the line. */
static enum hrtimer_restart raise_line(struct hrtimer *timer)
{
    generic_handle_irq(line);
    return HRTIMER_NORESTART;
}

static noinline long slow_wait_for_frame(void)
{
    hrtimer_start(&device, until, HRTIMER_MODE_ABS_HARD);
    return wait_event_interruptible(frames, !ktime_before(ktime_get(), until));
}

static noinline long slow_reset_sensor(unsigned long length_us)
{
    usleep_range(length_us, length_us + 1);
    return 0;
}

static long take_request(struct file *file, unsigned int command, unsigned long length_us)
{
    request = command;
    until = ktime_add_us(ktime_get(), length_us);
    if (request == DRIVER_WAIT)
        return slow_wait_for_frame();
    if (request == DRIVER_SLEEP)
        return slow_reset_sensor(length_us);
    hrtimer_start(&device, ms_to_ktime(1), HRTIMER_MODE_REL_HARD);
    return 0;
}

static const struct proc_ops operations = {.proc_ioctl = take_request};

static int __init start(void)
{
    line = irq_alloc_desc(0);
    if (line < 0)
        return line;
    irq_set_chip_and_handler(line, &dummy_irq_chip, handle_simple_irq);
    irq_clear_status_flags(line, IRQ_NOREQUEST | IRQ_NOPROBE);
    hrtimer_init(&device, CLOCK_MONOTONIC, HRTIMER_MODE_ABS_HARD);
    device.function = raise_line;
    proc_create("slow_driver", 0400, NULL, &operations);
    return request_threaded_irq(line, handle, work, 0, "sensor", NULL);
}

module_init(start);
MODULE_LICENSE("Dual MIT/GPL");
