/* The one table of record kinds, gathered from a file for each family.
 *
 * A row is K(NAME, member, number, class, keep, fields): the kind is KIND_NAME and its fields are
 * `event.as.member.field`. A new row takes any free number below KIND_LIMIT. Once released, a row's
 * number and the order of its fields never change; fields may be added at the end. Put the fields
 * that are seldom zero first.
 *
 * `class` is an enum event_class without its EVENTS_: what `-e` calls the record, and what is
 * reported as lost if it is dropped.
 *
 * Field types:
 *   U  an unsigned number
 *   I  a signed number
 *   A  an address, stored as its distance from the last address in the same block of 16 kinds
 *   S  a stack. Raw: the id of a RAW_STACK of the thread's process. Resolved: a catalog stack
 *   P  a place in the code. Raw: a return address. Resolved: a catalog stack
 *
 * `keep` says what a snapshot repeats:
 *   NONE    nothing
 *   OPEN    the record, until one of kind number + 1 has the same thread and first field
 *   LATEST  the last record for each process and first field
 *   RAW     nothing, and the kind does not outlive resolving */
#ifndef STINT_FORMAT_KINDS_H
#define STINT_FORMAT_KINDS_H

#include "format/kinds/catalog.h"
#include "format/kinds/causes.h"
#include "format/kinds/checks.h"
#include "format/kinds/heap.h"
#include "format/kinds/locks.h"
#include "format/kinds/poll.h"
#include "format/kinds/probe.h"
#include "format/kinds/sched.h"
#include "format/kinds/stacks.h"

#define KINDS(K)    \
    KINDS_SCHED(K)  \
    KINDS_CAUSES(K) \
    KINDS_STACKS(K) \
    KINDS_LOCKS(K)  \
    KINDS_HEAP(K)   \
    KINDS_POLL(K)   \
    KINDS_PROBE(K)  \
    KINDS_CHECKS(K) \
    KINDS_CATALOG(K)

#define KIND_LIMIT 128

#define KIND_NUMBER(NAME, member, number, class, keep, fields) KIND_##NAME = (number),
enum kind {
    KINDS(KIND_NUMBER)
};
#undef KIND_NUMBER

#endif
