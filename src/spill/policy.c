#include "spill/policy.h"

#include "base/map.h"

#include <stdlib.h>

/* A move for good has to pay for itself in so many turns of the loop. */
enum { TURNS_TO_PAY = 4 };

/* Each batch waits for the device, so it also brings what is needed next: this share of the card.
 */
enum { AHEAD_SHARE = 32 };

/* The nanoseconds that a plan takes: for a batch's wait, for each page, and for each use of one. */
enum { PLAN_BASE = 200000, PLAN_PER_PAGE = 200, PLAN_PER_TOUCH = 20 };

/* Launches have to lose that time on pages that may be worth fetching, or this often on any. */
enum { LOSSES_PER_PLAN = 32 };

/* That doubles while plans keep coming out empty. */
enum { PLANS_PER_DOUBLING = 16, MOST_DOUBLINGS = 3 };

/* So many launches in a row that name nothing on the host are a phase, and a page that they name
 * this often has a part in it. */
enum { PHASE_LAUNCHES = 1024, PHASE_USES = 8 };

/* A page's heat halves each time that launches have named all memory twice. */
#define FADING 0.35
#define LARGEST_UNIT 1e30

#define NEVER UINT32_MAX

struct guessed_page {
    uint64_t address;
    enum side side;
    bool fixed;
    double heat;      /* what it has cost or would have, in the policy's unit */
    double turn;      /* what it would cost in a turn of the loop, as of the last plan */
    uint64_t stretch; /* the latest in which it was named, */
    uint32_t uses;    /* and how often */
    uint32_t phases;  /* a bit for each that it had a part in, with the latest lowest */

    /* These are a plan's. */
    uint32_t next; /* how many launches come before its next use */
    double worth;  /* what being on the card saves it in a turn */
    double soon;   /* the same up to the horizon */
    double small;  /* what its small operands would lose up to the horizon */
    double rank;
};

struct policy {
    size_t page_bytes;
    struct map numbers; /* of the pages, by address */
    struct guessed_page *pages, **cards, **hosts;
    uint64_t *leaving, *coming;
    size_t count, capacity, present;
    double unit;          /* it grows, which fades all heat at once */
    double debt;          /* nanoseconds that count toward the next plan */
    uint64_t touches;     /* that the last plan has looked at */
    uint64_t empty_plans; /* in a row */
    uint64_t stretch;     /* the number of the launch that last named a page on the host */
    uint32_t returning;   /* the bit of the phase that the latest launch seems to take up again */
    uint64_t random;
    struct costs costs;
    struct history history;
};

struct policy *policy_create(size_t page_bytes) {
    struct policy *policy = calloc(1, sizeof *policy);
    if (policy) {
        policy->page_bytes = page_bytes;
        policy->unit = 1;
        costs_init(&policy->costs);
    }
    return policy;
}

void policy_destroy(struct policy *policy) {
    map_clear(&policy->numbers);
    free(policy->pages);
    free((void *)policy->cards);
    free(policy->leaving);
    free(policy);
}

struct costs *policy_costs(struct policy *policy) {
    return &policy->costs;
}

/* ---- Pages ---------------------------------------------------------------------------------- */

void policy_forget_sides(struct policy *policy) {
    for (size_t i = 0; i < policy->count; i++)
        policy->pages[i].side = NO_SIDE;
    policy->present = 0;
}

static bool make_room(struct policy *policy) {
    size_t capacity = 2 * policy->capacity + 64;
    struct guessed_page *pages = realloc(policy->pages, capacity * sizeof *pages);
    policy->pages = pages ? pages : policy->pages;
    struct guessed_page **lists = (struct guessed_page **)malloc(2 * capacity * sizeof(void *));
    uint64_t *moves = malloc(2 * capacity * sizeof *moves);
    bool all = pages && lists && moves;
    free((void *)(all ? policy->cards : lists));
    free(all ? policy->leaving : moves);
    if (all) {
        policy->capacity = capacity;
        policy->cards = lists;
        policy->hosts = lists + capacity;
        policy->leaving = moves;
        policy->coming = moves + capacity;
    }
    return all;
}

static struct guessed_page *page_at(const struct policy *policy, uint64_t address) {
    const uint64_t *number = map_find(&policy->numbers, address);
    return number ? &policy->pages[*number] : NULL;
}

void policy_see_page(struct policy *policy, uint64_t address, enum side side, bool fixed) {
    struct guessed_page *page = page_at(policy, address);
    if (!page) {
        uint64_t *number = policy->count < policy->capacity || make_room(policy)
                               ? map_add(&policy->numbers, address)
                               : NULL;
        if (!number)
            return;
        page = &policy->pages[ *number = policy->count++];
        *page = (struct guessed_page){.address = address};
    }
    policy->present += page->side == NO_SIDE;
    page->side = side;
    page->fixed = fixed;
}

/* ---- Launches ------------------------------------------------------------------------------- */

/* A walk over the pages that a launch names. It starts zeroed. */
struct touch {
    uint32_t index;
    uint64_t offset;
    struct guessed_page *page;
    double bytes;
    double small; /* what it would lose on the host for being a small operand */
};

static bool next_touch_in(const struct policy *policy, const struct named *named,
                          struct touch *touch) {
    while (touch->offset < named->bytes) {
        uint64_t address = named->start + touch->offset;
        uint64_t start = round_down(address, policy->page_bytes);
        uint64_t bytes =
            smaller(start + policy->page_bytes - address, named->bytes - touch->offset);
        touch->offset += bytes;
        touch->bytes = (double)bytes * named->times;
        touch->small = named->bytes < COSTS_LEAST_SAMPLED ? COSTS_SMALL_OPERAND * named->times : 0;
        if ((touch->page = page_at(policy, start)))
            return true;
    }
    return false;
}

static bool next_touch(const struct policy *policy, const struct launch *launch,
                       struct touch *touch) {
    for (; touch->index < launch->count; touch->index++, touch->offset = 0)
        if (next_touch_in(policy, history_named(&policy->history, launch, touch->index), touch))
            return true;
    return false;
}

#define FOR_EACH_TOUCH(touch, policy, launch)                                                      \
    for (struct touch touch = {0}; next_touch(policy, launch, &(touch));)

static double one_exchange(const struct policy *policy) {
    return policy->costs.exchange * (double)policy->page_bytes;
}

/* No page need cost more, since it could be fetched each time instead. */
static double capped(const struct policy *policy, double cost) {
    return cost < 2 * one_exchange(policy) ? cost : 2 * one_exchange(policy);
}

static void fade(struct policy *policy, double named_bytes) {
    double share = named_bytes / (double)(larger(policy->present, 1) * policy->page_bytes);
    policy->unit *= 1 + FADING * (share < 1 ? share : 1);
    if (policy->unit < LARGEST_UNIT)
        return;
    for (size_t i = 0; i < policy->count; i++)
        policy->pages[i].heat /= policy->unit;
    policy->unit = 1;
}

/* The latest launch names this page on the host. */
static void end_stretch(struct policy *policy, const struct guessed_page *named) {
    uint64_t now = policy->history.launch_count;
    if (now - policy->stretch > PHASE_LAUNCHES) {
        for (struct guessed_page *page = policy->pages; page < policy->pages + policy->count;
             page++)
            page->phases =
                page->phases << 1 | (page->stretch == policy->stretch && page->uses >= PHASE_USES);
        policy->returning = named->phases & -named->phases;
    }
    policy->stretch = now;
}

static void count_use(struct policy *policy, struct guessed_page *page) {
    if (page->side == ON_HOST)
        end_stretch(policy, page);
    page->uses = page->stretch == policy->stretch ? page->uses + (page->uses < PHASE_USES) : 1;
    page->stretch = policy->stretch;
}

void policy_add_launch(struct policy *policy, struct kernel kernel, const struct named *named,
                       size_t count) {
    history_add(&policy->history, kernel, named, count);
    double price = costs_of_byte(&policy->costs, kernel), named_bytes = 0;
    policy->returning = 0;
    FOR_EACH_TOUCH (touch, policy, history_launch(&policy->history, 0)) {
        count_use(policy, touch.page);
        touch.page->heat += (capped(policy, price * touch.bytes) + touch.small) * policy->unit;
        double loss = touch.page->side == ON_HOST ? price * touch.bytes : 0;
        policy->debt +=
            loss + touch.page->turn > 2 * one_exchange(policy) ? loss : loss / LOSSES_PER_PLAN;
        policy->debt += touch.page->side == ON_HOST ? touch.small / LOSSES_PER_PLAN : 0;
        named_bytes += touch.bytes;
    }
    fade(policy, named_bytes);
}

uint64_t policy_bytes_on_host(const struct policy *policy, const struct named *named,
                              size_t count) {
    double bytes = 0;
    for (size_t i = 0; i < count; i++)
        for (struct touch touch = {0}; next_touch_in(policy, &named[i], &touch);)
            bytes += touch.page->side == ON_HOST ? touch.bytes : 0;
    return (uint64_t)bytes;
}

/* ---- Plans ---------------------------------------------------------------------------------- */

struct survey {
    struct policy *policy;
    uint32_t period;
    bool is_steady;                /* the loop has gone round, and so says what pages are worth */
    size_t card_count, host_count; /* in the policy's lists, which have the pages that can move */
    size_t exchanges;              /* so many at the start of both lists are in the plan */
};

static double next_random(struct policy *policy) {
    policy->random += GOLDEN_RATIO;
    return scatter(policy->random ^ policy->random >> 31) / (double)UINT32_MAX;
}

/* Sets each page's `next`, and its `soon` to the cost of so many launches from the latest on. */
static void look_ahead(const struct survey *survey, uint32_t launches) {
    struct policy *policy = survey->policy;
    for (size_t i = 0; i < policy->count; i++) {
        policy->pages[i].soon = policy->pages[i].small = 0;
        policy->pages[i].next = NEVER;
    }
    for (uint32_t ahead = 0; ahead < launches && policy->history.launch_count; ahead++) {
        const struct launch *launch =
            history_launch(&policy->history, ahead ? survey->period - ahead : 0);
        double price = costs_of_byte(&policy->costs, launch->kernel);
        FOR_EACH_TOUCH (touch, policy, launch) {
            policy->touches++;
            touch.page->soon += price * touch.bytes;
            touch.page->small += touch.small;
            touch.page->next = (uint32_t)smaller(touch.page->next, ahead);
        }
    }
}

static struct survey begin_survey(struct policy *policy) {
    struct survey survey = {.policy = policy, .period = history_find_period(&policy->history)};
    survey.is_steady = history_has_gone_round(&policy->history, survey.period);
    policy->touches = 0;
    look_ahead(&survey, (uint32_t)larger(survey.period, 1));
    for (struct guessed_page *page = policy->pages; page < policy->pages + policy->count; page++) {
        page->turn = page->soon;
        page->worth =
            survey.is_steady ? capped(policy, page->soon) + page->small : page->heat / policy->unit;
        if (page->side == ON_CARD && !page->fixed)
            policy->cards[survey.card_count++] = page;
        else if (page->side == ON_HOST && !page->fixed)
            policy->hosts[survey.host_count++] = page;
    }
    return survey;
}

static int by_rank(const void *left, const void *right) {
    const struct guessed_page *a = *(struct guessed_page *const *)left;
    const struct guessed_page *b = *(struct guessed_page *const *)right;
    return a->rank != b->rank ? (a->rank > b->rank) - (a->rank < b->rank)
                              : (a->address > b->address) - (a->address < b->address);
}

typedef double ranking(const struct survey *survey, const struct guessed_page *page);

/* Sorts the pages that are not in the plan yet, with the first to move at the start. */
static void sort(const struct survey *survey, ranking *for_cards, ranking *for_hosts) {
    struct guessed_page **lists[] = {survey->policy->cards, survey->policy->hosts};
    size_t counts[] = {survey->card_count, survey->host_count};
    ranking *rankings[] = {for_cards, for_hosts};
    for (size_t side = 0; side < COUNT_OF(lists); side++) {
        if (!rankings[side] || counts[side] == survey->exchanges)
            continue;
        for (size_t i = survey->exchanges; i < counts[side]; i++)
            lists[side][i]->rank = rankings[side](survey, lists[side][i]);
        qsort((void *)(lists[side] + survey->exchanges), counts[side] - survey->exchanges,
              sizeof(void *), by_rank);
    }
}

/* Among pages of one worth, the time of the next use decides. */
static double lateness(const struct survey *survey, const struct guessed_page *page) {
    double share = (double)smaller(page->next, survey->period + 1) / (survey->period + 1);
    return share * one_exchange(survey->policy) / 1000;
}

static double cheapest(const struct survey *survey, const struct guessed_page *page) {
    return page->worth - lateness(survey, page);
}

static double dearest(const struct survey *survey, const struct guessed_page *page) {
    return -cheapest(survey, page);
}

/* Without a loop to go by, sending away the coldest would miss every page of a pass over more than
 * fits. Chance keeps some. */
static double needed_last(const struct survey *survey, const struct guessed_page *page) {
    if (!page->next)
        return LARGEST_UNIT;
    return survey->period
               ? capped(survey->policy, page->worth) / one_exchange(survey->policy) / 4 - page->next
               : page->worth * next_random(survey->policy);
}

static bool is_worth_fetching(const struct survey *survey, const struct guessed_page *page) {
    return page->soon > 2 * one_exchange(survey->policy);
}

static double needed_first(const struct survey *survey, const struct guessed_page *page) {
    return is_worth_fetching(survey, page) ? page->next : LARGEST_UNIT;
}

static double anyhow(const struct survey *survey, const struct guessed_page *page) {
    (void)page;
    return next_random(survey->policy);
}

static bool has_pair(const struct survey *survey) {
    return survey->exchanges < smaller(survey->card_count, survey->host_count);
}

static void plan_for_good(struct survey *survey) {
    const struct policy *policy = survey->policy;
    sort(survey, cheapest, dearest);
    for (; has_pair(survey); survey->exchanges++) {
        double coming = policy->hosts[survey->exchanges]->worth;
        double leaving = policy->cards[survey->exchanges]->worth;
        /* Heat rises and falls within a pass, so it has to differ by more. */
        double gain = survey->is_steady ? TURNS_TO_PAY * (coming - leaving) : coming / 2 - leaving;
        /* The ends of blocks gain little in a turn, but would lose it for as long as the loop runs.
         */
        bool comes_along = survey->is_steady && survey->exchanges && coming > 0 && leaving == 0;
        if (gain <= one_exchange(policy) && !comes_along)
            return;
    }
}

/* Learning the phase anew would take a pass or two over its pages on the host. It is forgotten
 * until it has run again, so that this guess is wrong at most once for each time that it ran. */
static void plan_return(struct survey *survey) {
    struct policy *policy = survey->policy;
    for (struct guessed_page *page = policy->pages; page < policy->pages + policy->count; page++) {
        page->worth = page->phases & policy->returning ? 4 * one_exchange(policy) : 0;
        page->heat = page->worth * policy->unit;
        page->phases &= ~policy->returning;
    }
    plan_for_good(survey);
}

static void plan_for_a_while(struct survey *survey) {
    const struct policy *policy = survey->policy;
    size_t first = survey->exchanges, needed = 0;
    for (size_t i = first; i < survey->host_count; i++)
        needed += !policy->hosts[i]->next;
    if (!needed || !has_pair(survey))
        return;
    sort(survey, needed_last, NULL);
    size_t usable = first;
    while (usable < survey->card_count && policy->cards[usable]->next)
        usable++;
    if (usable == first)
        return;

    /* A page that is needed much sooner than those that must go is better sent away later. */
    uint64_t last = policy->cards[smaller(first + needed, usable) - 1]->next;
    uint32_t horizon = (uint32_t)larger(smaller(last, survey->period) * 3 / 4, 1);
    size_t most = smaller(first + needed + survey->card_count / AHEAD_SHARE, usable);
    look_ahead(survey, horizon);
    sort(survey, NULL, needed_first);
    for (; has_pair(survey) && survey->exchanges < most; survey->exchanges++) {
        const struct guessed_page *coming = policy->hosts[survey->exchanges];
        if (!is_worth_fetching(survey, coming) ||
            (coming->next &&
             (!survey->exchanges || policy->cards[survey->exchanges]->next != NEVER)))
            return;
    }
}

static struct plan finish(const struct survey *survey, size_t leaving, size_t coming) {
    const struct policy *policy = survey->policy;
    for (size_t i = 0; i < leaving; i++)
        policy->leaving[i] = policy->cards[i]->address;
    for (size_t i = 0; i < coming; i++)
        policy->coming[i] = policy->hosts[i]->address;
    return (struct plan){policy->leaving, policy->coming, leaving, coming};
}

struct plan policy_plan(struct policy *policy) {
    uint64_t cost = PLAN_BASE + PLAN_PER_PAGE * policy->count + PLAN_PER_TOUCH * policy->touches;
    if (!policy->returning &&
        policy->debt <
            (double)(cost << smaller(policy->empty_plans / PLANS_PER_DOUBLING, MOST_DOUBLINGS)))
        return (struct plan){0};
    policy->debt = 0;
    struct survey survey = begin_survey(policy);
    /* One launch does not yet unseat a period, though it may be the first of another loop. Then
     * the pages that it will need next would look unused. */
    bool repeats = survey.is_steady && history_latest_repeats(&policy->history, survey.period);
    if (policy->returning && !repeats)
        plan_return(&survey);
    else if (repeats || !survey.is_steady)
        plan_for_good(&survey);
    plan_for_a_while(&survey);
    policy->empty_plans = survey.exchanges ? 0 : policy->empty_plans + 1;
    return finish(&survey, survey.exchanges, survey.exchanges);
}

struct plan policy_choose(struct policy *policy, enum side from, size_t most) {
    struct survey survey = begin_survey(policy);
    sort(&survey, cheapest, dearest);
    return from == ON_CARD ? finish(&survey, smaller(survey.card_count, most), 0)
                           : finish(&survey, 0, smaller(survey.host_count, most));
}

struct plan policy_guess(struct policy *policy) {
    struct survey survey = begin_survey(policy);
    sort(&survey, anyhow, anyhow);
    double chance = next_random(policy);
    size_t most = smaller(survey.card_count, survey.host_count);
    size_t count = (size_t)smaller((uint64_t)(chance * chance * (double)(most + 1)), most);
    return finish(&survey, count, count);
}
