/* Which of a device's pages should lie on the host. It is pure arithmetic, and only ever a guess.
 *
 * A page on the host costs each launch that names it, by spill/costs.h. It can stay there, or come
 * to the card for a while, which takes two *exchanges*: one now, and one for the page that it has
 * displaced. So there are two reasons to move:
 *
 *   - for good, if it costs more in each turn of the loop than a page on the card would
 *   - for a while, if it will cost more than two exchanges before the displaced page is needed
 *
 * What small operands lose is not timed but assumed, and so counts only toward the first reason.
 *
 * The coming launches are taken to be those of one period ago. Where there is no loop, a page is
 * judged by what it has cost of late. A *phase* is a long stretch of launches that name nothing on
 * the host. If one ends at a page of an earlier phase, that phase is taken to return. */
#ifndef TENURE_SPILL_POLICY_H
#define TENURE_SPILL_POLICY_H

#include "spill/costs.h"

enum side { NO_SIDE, ON_CARD, ON_HOST };

/* Pages by their addresses. The lists are the policy's, and last until it is next called. */
struct plan {
    const uint64_t *leaving, *coming;
    size_t leaving_count, coming_count;
};

/* NULL for lack of memory. Pages are aligned to their size, which is a power of two. */
struct policy *policy_create(size_t page_bytes);
void policy_destroy(struct policy *policy);
struct costs *policy_costs(struct policy *policy);

/* The first takes each page to be gone, and the second says where one is. For lack of memory it
 * may go unseen. One that is `fixed` cannot move. */
void policy_forget_sides(struct policy *policy);
void policy_see_page(struct policy *policy, uint64_t address, enum side side, bool fixed);

/* A launch is about to be made. */
void policy_add_launch(struct policy *policy, struct kernel kernel, const struct named *named,
                       size_t count);

/* How many of these bytes lie on the host. */
uint64_t policy_bytes_on_host(const struct policy *policy, const struct named *named, size_t count);

/* The exchanges that are worth making before the latest launch. */
struct plan policy_plan(struct policy *policy);

/* Up to so many pages that are best moved off that side, with none going the other way. */
struct plan policy_choose(struct policy *policy, enum side from, size_t most);

/* Any exchanges at all, for tests. */
struct plan policy_guess(struct policy *policy);

#endif
