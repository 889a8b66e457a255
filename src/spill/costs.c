#include "spill/costs.h"

/* Two crossings at 50 GB/s, until one has been timed. */
#define FIRST_EXCHANGE 0.04

/* Of the old value that a new sample leaves. */
#define KEPT 0.75

/* A page that is in use must look dearer than one that is not. It is a share of an exchange. */
#define LEAST_COST (1.0 / 32)

#define FULL_EXCHANGE (512 * MIB)

enum { FIRST_SAMPLES = 2, LAUNCHES_PER_SAMPLE = 32 };

static size_t place_of(struct kernel kernel) {
    return scatter(kernel.function + scatter(kernel.shape)) % COSTS_KERNELS;
}

static bool is_for(const struct cost *cost, struct kernel kernel) {
    return cost->kernel.function == kernel.function && cost->kernel.shape == kernel.shape;
}

/* It takes the place of another kernel's. */
static struct cost *open_cost(struct costs *costs, struct kernel kernel) {
    struct cost *cost = &costs->kernels[place_of(kernel)];
    if (!is_for(cost, kernel))
        *cost = (struct cost){.kernel = kernel};
    return cost;
}

/* Its record holds the latest result of any shape. */
static struct kernel family_of(struct kernel kernel) {
    return (struct kernel){kernel.function, UINT64_MAX};
}

void costs_init(struct costs *costs) {
    costs->exchange = FIRST_EXCHANGE;
}

double costs_of_byte(const struct costs *costs, struct kernel kernel) {
    const struct cost *cost = &costs->kernels[place_of(kernel)];
    if (!is_for(cost, kernel) || !cost->slow_samples) {
        cost = &costs->kernels[place_of(kernel = family_of(kernel))];
        if (!is_for(cost, kernel))
            return costs->exchange / 2;
    }
    double lost = (cost->slow - cost->weight * cost->base) / cost->bytes;
    return lost > LEAST_COST * costs->exchange ? lost : LEAST_COST * costs->exchange;
}

bool costs_want_sample(struct costs *costs, struct kernel kernel, uint64_t host_bytes) {
    struct cost *cost = open_cost(costs, kernel);
    if (!host_bytes)
        return cost->base_samples < FIRST_SAMPLES;
    return host_bytes >= COSTS_LEAST_SAMPLED &&
           (cost->slow_samples < FIRST_SAMPLES || ++cost->launches % LAUNCHES_PER_SAMPLE == 0);
}

void costs_add_sample(struct costs *costs, struct kernel kernel, uint64_t host_bytes,
                      double nanoseconds) {
    struct cost *cost = open_cost(costs, kernel);
    if (host_bytes) {
        cost->slow_samples++;
        cost->slow = KEPT * cost->slow + nanoseconds;
        cost->bytes = KEPT * cost->bytes + (double)host_bytes;
        cost->weight = KEPT * cost->weight + 1;
    } else if (!cost->base_samples++ || nanoseconds < cost->base) {
        cost->base = nanoseconds;
    }
    if (cost->slow_samples) {
        struct cost latest = *cost;
        latest.kernel = family_of(kernel);
        costs->kernels[place_of(latest.kernel)] = latest;
    }
}

/* One that was held up by something else must not stop all later ones. A small one is mostly the
 * time of its start, and so counts for less. */
void costs_add_exchange(struct costs *costs, uint64_t bytes, double nanoseconds) {
    double seen = nanoseconds / (double)bytes, most = 2 * costs->exchange;
    double weight = (1 - KEPT) * (double)smaller(bytes, FULL_EXCHANGE) / FULL_EXCHANGE;
    costs->exchange += weight * ((seen < most ? seen : most) - costs->exchange);
}
