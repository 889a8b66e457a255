#include "spill_simulator.h"

#include <stdlib.h>

/* What a kernel takes for each byte that is on the card. */
#define ON_THE_CARD 0.001

struct simulator simulator_create(size_t page_bytes, bool moves) {
    struct policy *policy = policy_create(page_bytes);
    if (!policy)
        abort();
    return (struct simulator){policy, page_bytes, moves, .exchange = EXCHANGE};
}

void simulator_destroy(struct simulator *simulator) {
    policy_destroy(simulator->policy);
    map_clear(&simulator->sides);
}

void simulator_place(struct simulator *simulator, uint64_t address, enum side side) {
    uint64_t *entry = map_add(&simulator->sides, address);
    if (!entry)
        abort();
    *entry = side;
    if (side != NO_SIDE) {
        policy_see_page(simulator->policy, address, side, false);
        return;
    }
    policy_forget_sides(simulator->policy);
    for (size_t i = 0; i < simulator->sides.capacity; i++) {
        struct map_entry page = simulator->sides.entries[i];
        if (page.key && page.value != NO_SIDE)
            policy_see_page(simulator->policy, page.key, (enum side)page.value, false);
    }
}

static void move(struct simulator *simulator, uint64_t address, enum side from, enum side to) {
    const uint64_t *side = map_find(&simulator->sides, address);
    if (!side || *side != from)
        abort();
    simulator_place(simulator, address, to);
}

static void carry_out(struct simulator *simulator, struct plan plan) {
    if (!plan.coming_count)
        return;
    for (size_t i = 0; i < plan.coming_count; i++) {
        move(simulator, plan.leaving[i], ON_CARD, ON_HOST);
        move(simulator, plan.coming[i], ON_HOST, ON_CARD);
    }
    uint64_t bytes = plan.coming_count * simulator->page_bytes;
    double taken = BATCH_NANOSECONDS + simulator->exchange * (double)bytes;
    costs_add_exchange(policy_costs(simulator->policy), bytes, taken);
    simulator->nanoseconds += taken;
    simulator->moved_bytes += 2 * bytes;
    simulator->batches++;
}

static bool has_small_operand_on_host(const struct policy *policy, const struct named *named,
                                      size_t count) {
    for (size_t i = 0; i < count; i++)
        if (named[i].bytes < COSTS_LEAST_SAMPLED && policy_bytes_on_host(policy, &named[i], 1))
            return true;
    return false;
}

void simulator_launch(struct simulator *simulator, struct kernel kernel, const struct named *named,
                      size_t count, double price) {
    struct policy *policy = simulator->policy;
    policy_add_launch(policy, kernel, named, count);
    if (simulator->moves)
        carry_out(simulator, policy_plan(policy));
    uint64_t host_bytes = policy_bytes_on_host(policy, named, count);
    double lost = price * (double)host_bytes, base = 0;
    if (has_small_operand_on_host(policy, named, count))
        lost += COSTS_SMALL_OPERAND;
    simulator->nanoseconds += lost;
    for (size_t i = 0; i < count; i++)
        base += ON_THE_CARD * (double)named[i].bytes;
    if (costs_want_sample(policy_costs(policy), kernel, host_bytes))
        costs_add_sample(policy_costs(policy), kernel, host_bytes, base + lost);
}
