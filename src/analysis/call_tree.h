/* A profile as a tree of functions. */
#ifndef STINT_ANALYSIS_CALL_TREE_H
#define STINT_ANALYSIS_CALL_TREE_H

#include "analysis/functions.h"

enum tree_direction {
    TREE_CALLEES, /* from the threads' entries to what they call */
    TREE_CALLERS, /* from the innermost functions to what calls them */
};

struct call_node {
    const struct frame *frame; /* one of its function's; NULL in the root */
    struct cost self;          /* of the stacks that end here */
    struct cost total;
    struct call_node **children; /* most total weight first */
    size_t child_count;
    struct idmap by_function;
};

/* Stacks are followed for at most this many frames. */
#define CALL_TREE_DEPTH_MOST 1000

struct call_node *call_tree_of(struct profile_part part, enum tree_direction direction);
void call_tree_free(struct call_node *root);

#endif
