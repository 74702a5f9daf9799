/* How a program that `stint cc` has built reaches the checkers.
 *
 * Programs outlive the stint that built them, so the table never changes: a different one needs a
 * different HOOKS_HANDSHAKE. */
#ifndef STINT_PRELOAD_REBUILT_HOOK_TABLE_H
#define STINT_PRELOAD_REBUILT_HOOK_TABLE_H

/* As in stint.h: fpathconf(-1, this) gives a hooks_attach, where libc would give -1. */
#define HOOKS_HANDSHAKE 0x53544831
/* Of 1, 2, 4, 8 and 16 bytes. */
#define HOOK_SIZES 5

/* `site` is where the program called the hook. An `order` is one of __ATOMIC_RELAXED and its kin. A
 * size of 0 stands for no access, only the order. */
struct hook_table {
    void (*read[HOOK_SIZES])(unsigned long address, unsigned long site);
    void (*write[HOOK_SIZES])(unsigned long address, unsigned long site);
    void (*range)(unsigned long address, unsigned long size, int writes, unsigned long site);
    /* Before an atomic operation that may store. */
    void (*atomic_store)(unsigned long address, unsigned long size, int order, unsigned long site);
    /* After one that has loaded. */
    void (*atomic_load)(unsigned long address, unsigned long size, int order, unsigned long site);
    void (*fence)(int order);
};

/* Fills in the table of the program or library that has code at `code`. */
typedef void hooks_attach(struct hook_table *table, unsigned long code);

#endif
