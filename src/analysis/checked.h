/* How far the checkers could see into the selected programs. */
#ifndef STINT_ANALYSIS_CHECKED_H
#define STINT_ANALYSIS_CHECKED_H

#include "analysis/pass.h"

struct checked {
    /* These are set when the pass ends. */
    bool has_rebuilt;     /* some program had the hooks of `stint cc` */
    GPtrArray *unrebuilt; /* the names of those that had none, each once; the catalog's */
    unsigned limits;      /* the enum check_note bits that tell of something not checked */
    bool has_unfinished;  /* a rebuilt one was killed or ran on, so its last counts are missing */
};

struct checked *checked_new(struct pass *pass);
void checked_free(struct checked *checked);

#endif
