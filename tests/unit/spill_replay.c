/* Plays a file that TENURE_SPILL_LOG has written through the policy as it is now.
 *
 *     spill_replay FILE
 *
 * It prints what each tenth of the launches would lose, beside leaving the newest pages on the
 * host. A kernel's true price is taken from all of the file's samples. */
#include "spill_simulator.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PARTS = 10, MOST_NAMED = 1 << 16, LONGEST_LINE = 128 };

struct line {
    char word[16];
    uint64_t values[4];
};

struct replay {
    struct simulator sides[2]; /* learning, and newest */
    struct policy *truth;
    struct map shown; /* the pages of the last list, with their sides */
    uint64_t launches, played;
    struct named named[MOST_NAMED];
    size_t count;
    bool in_list;
};

static bool read_line(FILE *file, struct line *line) {
    char text[LONGEST_LINE];
    if (!fgets(text, sizeof text, file) || !strchr(text, '\n'))
        return false;
    size_t length = strcspn(text, " \n");
    char *next = text + length;
    (void)snprintf(line->word, sizeof line->word, "%.*s", (int)length, text);
    for (size_t i = 0; i < COUNT_OF(line->values); i++)
        line->values[i] = strtoull(next, &next, 16);
    return true;
}

static bool is(const struct line *line, const char *word) {
    return strcmp(line->word, word) == 0;
}

static struct kernel kernel_of(const struct line *line) {
    return (struct kernel){line->values[0], line->values[1]};
}

static void learn_truth(struct replay *replay, FILE *file) {
    struct costs *costs = policy_costs(replay->truth);
    for (struct line line; read_line(file, &line);) {
        replay->launches += is(&line, "launch");
        if (is(&line, "sample"))
            costs_add_sample(costs, kernel_of(&line), line.values[2], (double)line.values[3]);
        else if (is(&line, "exchange") && line.values[0])
            costs_add_exchange(costs, line.values[0], (double)line.values[1]);
    }
}

/* The simulator keeps its own placement. It follows the pages that have come and gone, and has as
 * many on the card as the job had. */
static void follow_list(struct simulator *simulator, const struct map *shown) {
    long missing = 0;
    for (size_t i = 0; i < shown->capacity; i++) {
        struct map_entry page = shown->entries[i];
        const uint64_t *side = page.key ? map_find(&simulator->sides, page.key) : NULL;
        if (page.key && (!side || *side == NO_SIDE))
            simulator_place(simulator, page.key, (enum side)page.value);
        missing += page.key && page.value == ON_CARD;
    }
    for (size_t i = 0; i < simulator->sides.capacity; i++) {
        struct map_entry page = simulator->sides.entries[i];
        if (page.key && page.value != NO_SIDE && !map_find(shown, page.key))
            simulator_place(simulator, page.key, NO_SIDE);
        else
            missing -= page.key && page.value == ON_CARD;
    }
    struct plan plan =
        missing ? policy_choose(simulator->policy, missing > 0 ? ON_HOST : ON_CARD, labs(missing))
                : (struct plan){0};
    for (size_t i = 0; i < plan.leaving_count; i++)
        simulator_place(simulator, plan.leaving[i], ON_HOST);
    for (size_t i = 0; i < plan.coming_count; i++)
        simulator_place(simulator, plan.coming[i], ON_CARD);
}

static void launch(struct replay *replay, struct kernel kernel) {
    struct simulator *sides = replay->sides;
    double price = costs_of_byte(policy_costs(replay->truth), kernel);
    for (size_t i = 0; i < COUNT_OF(replay->sides); i++) {
        if (replay->in_list)
            follow_list(&sides[i], &replay->shown);
        simulator_launch(&sides[i], kernel, replay->named, replay->count, price);
    }
    replay->in_list = false;
    replay->count = 0;
    if (++replay->played * PARTS % replay->launches >= PARTS)
        return;
    printf("| %" PRIu64 " | %.1f | %.2f | %" PRIu64 " | %.1f |\n", replay->played,
           sides[0].nanoseconds / 1e6, (double)sides[0].moved_bytes / GIB, sides[0].batches,
           sides[1].nanoseconds / 1e6);
    sides[0].nanoseconds = sides[1].nanoseconds = 0;
    sides[0].moved_bytes = sides[0].batches = 0;
}

static void play(struct replay *replay, const struct line *line) {
    const uint64_t *values = line->values;
    uint64_t *side;
    if (is(line, "pages")) {
        map_clear(&replay->shown);
        replay->in_list = true;
    } else if (is(line, "card") || is(line, "host")) {
        if (values[0] && (side = map_add(&replay->shown, values[0])))
            *side = is(line, "card") ? ON_CARD : ON_HOST;
    } else if (is(line, "named") && replay->count < MOST_NAMED && values[1]) {
        replay->named[replay->count++] =
            (struct named){values[0], values[1], (float)values[2] / (float)values[1]};
    } else if (is(line, "launch")) {
        launch(replay, kernel_of(line));
    }
}

int main(int count, char **arguments) {
    static struct replay replay;
    struct line line;
    FILE *file = count == 2 ? fopen(arguments[1], "re") : NULL;
    if (!file || !read_line(file, &line) || !is(&line, "size") ||
        !is_power_of_two(line.values[0]) || !(replay.truth = policy_create(line.values[0]))) {
        (void)fputs("spill_replay needs one file that TENURE_SPILL_LOG has written\n", stderr);
        if (file)
            (void)fclose(file);
        return 1;
    }
    learn_truth(&replay, file);
    for (size_t i = 0; i < COUNT_OF(replay.sides); i++) {
        replay.sides[i] = simulator_create(line.values[0], i == 0);
        replay.sides[i].exchange = policy_costs(replay.truth)->exchange;
    }
    puts("| up to launch | ms lost | GiB moved | batches | ms with the newest on the host |");
    puts("| --- | --- | --- | --- | --- |");
    for (bool more = !fseek(file, 0, SEEK_SET); more && read_line(file, &line);)
        play(&replay, &line);
    return fclose(file) != 0;
}
