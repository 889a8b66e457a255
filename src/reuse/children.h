/* Forked children, which share pinned memory with their parent.
 *
 * Each pinned block that is live at a fork gets a fence, which finishes when the child and all of
 * its own children have ended or run another program. Until then the block is not used again. */
#ifndef TENURE_REUSE_CHILDREN_H
#define TENURE_REUSE_CHILDREN_H

/* For both, only outer locks may be held. */

/* Call it before there is pinned memory. */
void children_watch(void);

void children_notice_exits(void);

#endif
