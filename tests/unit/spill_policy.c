/* What the spill policy's choices cost on made-up jobs, by the simulator's arithmetic.
 *
 * Costs are in *floors*: the time for the excess to cross the bus once each way. With an argument,
 * each case prints its figures. */
#include "spill_simulator.h"
#include "support/harness.h"

#include <stdio.h>

#define PAGE (32 * MIB)
#define BASE (UINT64_C(1) << 40)

enum { LAYERS = 24, WARM_STEPS = 8, TIMED_STEPS = 8 };

/* What a kernel loses on a byte, in crossings of the bus. */
enum passes { STREAMS = 1, UPDATES = 2, TILES = 12, REREADS = 40 };

struct job {
    struct simulator simulator;
    uint64_t top;
    uint64_t random;
    struct named weights[LAYERS], gradients[LAYERS], moments[2][LAYERS], activations[LAYERS + 1];
    struct named temporaries[2];
};

static struct named new_buffer(struct job *job, size_t bytes) {
    job->top += bytes;
    return (struct named){BASE + job->top - bytes, bytes, 1};
}

static void fill_list(struct job *job, struct named *list, size_t count, size_t bytes) {
    for (size_t i = 0; i < count; i++)
        list[i] = new_buffer(job, bytes);
}

#define LAUNCH(job, function, passes, ...)                                                         \
    simulator_launch(&(job)->simulator, (struct kernel){function, 1},                              \
                     (struct named[]){__VA_ARGS__}, COUNT_OF(((struct named[]){__VA_ARGS__})),     \
                     CROSSING *(passes))

static size_t pick(struct job *job, size_t count) {
    job->random = job->random * 6364136223846793005U + 1442695040888963407U;
    return (job->random >> 33) % count;
}

struct outcome {
    double floors;
    uint64_t moved_bytes; /* in a warm step */
};

/* The newest pages start on the host, so that the job is `over` times its limit. */
static struct outcome run(void (*build)(struct job *), void (*step)(struct job *), double over,
                          bool moves) {
    struct job job = {.simulator = simulator_create(PAGE, moves)};
    build(&job);
    uint64_t limit = (uint64_t)((double)job.top / over) / PAGE * PAGE;
    for (uint64_t offset = 0; offset < job.top; offset += PAGE)
        simulator_place(&job.simulator, BASE + offset, offset < limit ? ON_CARD : ON_HOST);
    for (int i = 0; i < WARM_STEPS + TIMED_STEPS; i++) {
        if (i == WARM_STEPS)
            job.simulator.nanoseconds = 0, job.simulator.moved_bytes = job.simulator.batches = 0;
        step(&job);
    }
    double floor = 2 * CROSSING * (double)(job.top - limit);
    struct outcome outcome = {job.simulator.nanoseconds / TIMED_STEPS / floor,
                              job.simulator.moved_bytes / TIMED_STEPS};
    if (*test_argument())
        printf("%.1fx the limit, %s: %.2f floors, %.2f GiB in %.1f batches a step\n", over,
               moves ? "learning" : "newest", outcome.floors, (double)outcome.moved_bytes / GIB,
               (double)job.simulator.batches / TIMED_STEPS);
    simulator_destroy(&job.simulator);
    return outcome;
}

static void check_floors(void (*build)(struct job *), void (*step)(struct job *), double most) {
    for (int percent = 110; percent <= 130; percent += 20) {
        double floors = run(build, step, percent / 100.0, true).floors;
        double baseline = run(build, step, percent / 100.0, false).floors;
        if (floors > most || floors > 1.15 * baseline)
            FAIL("at %d%% it loses %.2f floors, and the baseline %.2f", percent, floors, baseline);
    }
}

/* ---- Training ------------------------------------------------------------------------------- */

enum { PRODUCT = 1, ELEMENTWISE, BACKWARD_PRODUCT, OPTIMIZER, OTHER };

static void build_model(struct job *job, size_t weight_bytes, size_t activation_bytes) {
    fill_list(job, job->weights, LAYERS, weight_bytes);
    fill_list(job, job->moments[0], LAYERS, weight_bytes);
    fill_list(job, job->moments[1], LAYERS, weight_bytes);
    fill_list(job, job->gradients, LAYERS, weight_bytes);
    fill_list(job, job->activations, LAYERS + 1, activation_bytes);
    fill_list(job, job->temporaries, 2, activation_bytes);
}

static void build_transformer(struct job *job) {
    build_model(job, 150 * MIB, 250 * MIB);
}

static void build_convnet(struct job *job) {
    build_model(job, 3 * MIB, 700 * MIB);
}

static void go_forward_and_back(struct job *job) {
    struct named *x = job->activations, *scratch = job->temporaries;
    for (int i = 0; i < LAYERS; i++) {
        LAUNCH(job, PRODUCT, TILES, job->weights[i], x[i], scratch[0]);
        LAUNCH(job, ELEMENTWISE, STREAMS, x[i + 1], scratch[0]);
    }
    for (int i = LAYERS; i--;) {
        LAUNCH(job, ELEMENTWISE, STREAMS, x[i + 1], scratch[0], scratch[1]);
        LAUNCH(job, BACKWARD_PRODUCT, TILES, job->gradients[i], x[i], scratch[0]);
        LAUNCH(job, BACKWARD_PRODUCT, TILES, job->weights[i], scratch[0], scratch[1]);
    }
}

static void train(struct job *job) {
    go_forward_and_back(job);
    for (int i = 0; i < LAYERS; i++)
        LAUNCH(job, OPTIMIZER, UPDATES, job->weights[i], job->moments[0][i], job->moments[1][i],
               job->gradients[i]);
}

TEST(optimizers_state_settles_on_the_host) {
    check_floors(build_transformer, train, 1.05);
    CHECK_EQUAL(run(build_transformer, train, 1.3, true).moved_bytes, 0);
}

TEST(early_activations_leave_and_come_back) {
    check_floors(build_convnet, train, 2.2);
}

static void train_unevenly(struct job *job) {
    for (size_t extra = pick(job, 8); extra; extra--)
        LAUNCH(job, OTHER, STREAMS, job->weights[pick(job, LAYERS)]);
    train(job);
}

TEST(loop_is_followed_though_its_length_varies) {
    check_floors(build_convnet, train_unevenly, 2.5);
    check_floors(build_transformer, train_unevenly, 1.2);
}

static void accumulate_gradients(struct job *job) {
    for (int i = 0; i < 3; i++)
        go_forward_and_back(job);
    train(job);
}

TEST(inner_loop_does_not_unsettle_the_outer) {
    check_floors(build_transformer, accumulate_gradients, 1.2);
}

/* ---- Generation ----------------------------------------------------------------------------- */

static void build_weights(struct job *job) {
    fill_list(job, job->temporaries, 2, 64 * KIB);
    fill_list(job, job->weights, LAYERS, 600 * MIB);
}

static void generate_with(struct job *job, const struct named *weights) {
    for (int i = 0; i < LAYERS; i++) {
        LAUNCH(job, PRODUCT, STREAMS, job->temporaries[0], job->temporaries[1], weights[i]);
        LAUNCH(job, ELEMENTWISE, STREAMS, job->temporaries[0], job->temporaries[1]);
    }
}

static void generate(struct job *job) {
    generate_with(job, job->weights);
}

TEST(weights_that_are_read_once_stay_where_they_are) {
    check_floors(build_weights, generate, 0.51);
}

static void build_weights_and_vectors(struct job *job) {
    fill_list(job, job->weights, LAYERS, 600 * MIB);
    fill_list(job, job->temporaries, 2, 8 * KIB);
    new_buffer(job, PAGE - 16 * KIB);
}

TEST(page_of_small_operands_comes_to_the_card) {
    CHECK(run(build_weights_and_vectors, generate, 1.1, false).floors > 0.55);
    check_floors(build_weights_and_vectors, generate, 0.51);
}

static void build_two_models(struct job *job) {
    build_weights(job);
    fill_list(job, job->gradients, LAYERS, 600 * MIB);
}

static void take_turns(struct job *job) {
    for (int token = 0; token < 200; token++)
        generate_with(job, token < 100 ? job->weights : job->gradients);
}

/* Each of the two turns has to fetch the excess, for 0.9 floors. Its first token would pay 0.5 more
 * if the turn were not recognised at once. */
TEST(model_whose_turn_it_is_comes_to_the_card) {
    CHECK(run(build_two_models, take_turns, 1.8, true).floors < 2);
}

static void use_one_and_glance_at_the_other(struct job *job) {
    if (!job->random++)
        take_turns(job);
    for (int token = 0; token < 100; token++)
        generate_with(job, job->weights);
    LAUNCH(job, OTHER, STREAMS, job->gradients[LAYERS - 1]);
}

TEST(glances_at_a_model_that_once_had_a_turn_move_nothing) {
    CHECK_EQUAL(run(build_two_models, use_one_and_glance_at_the_other, 1.8, true).moved_bytes, 0);
}

static void build_two_small_models(struct job *job) {
    fill_list(job, job->temporaries, 2, PAGE / 2);
    fill_list(job, job->weights, LAYERS, 4 * PAGE);
    fill_list(job, job->gradients, LAYERS, 4 * PAGE);
}

TEST(change_of_turn_sends_away_nothing_of_the_model_that_comes) {
    uint64_t all = (1 + 2 * LAYERS * 4) * PAGE;
    uint64_t excess = all - (uint64_t)((double)all / 1.7) / PAGE * PAGE;
    CHECK(run(build_two_small_models, take_turns, 1.7, true).moved_bytes <= 4 * excess);
}

/* ---- No loop -------------------------------------------------------------------------------- */

static void wander(struct job *job, enum passes passes, size_t among) {
    for (int i = 0; i < LAYERS; i++)
        LAUNCH(job, OTHER + pick(job, 5), passes, job->weights[LAYERS - 1 - pick(job, among)]);
}

static void stream_at_random(struct job *job) {
    wander(job, STREAMS, LAYERS);
}

static void reread_at_random(struct job *job) {
    wander(job, REREADS, LAYERS);
}

static void stream_through_a_few(struct job *job) {
    wander(job, STREAMS, LAYERS / 3);
}

TEST(data_that_is_streamed_at_random_is_hardly_moved) {
    check_floors(build_weights, stream_at_random, 0.75);
}

TEST(data_that_is_reread_at_random_is_fetched) {
    check_floors(build_weights, reread_at_random, 2.5);
}

TEST(data_in_use_displaces_data_that_is_not) {
    check_floors(build_weights, stream_through_a_few, 0.05);
}

/* ---- Any job -------------------------------------------------------------------------------- */

static void reread_all(struct job *job) {
    LAUNCH(job, PRODUCT, REREADS, {BASE, job->top, 1});
}

TEST(launch_that_names_more_than_fits_moves_nothing) {
    CHECK_EQUAL(run(build_weights, reread_all, 1.3, true).moved_bytes, 0);
}

TEST(fixed_pages_are_never_chosen) {
    struct policy *policy = policy_create(PAGE);
    for (uint64_t i = 0; i < 8; i++)
        policy_see_page(policy, BASE + i * PAGE, i < 4 ? ON_CARD : ON_HOST, i % 4);
    struct plan plan = policy_choose(policy, ON_CARD, 4);
    CHECK(plan.leaving_count == 1 && plan.leaving[0] == BASE && !plan.coming_count);
    plan = policy_choose(policy, ON_HOST, 4);
    CHECK(plan.coming_count == 1 && plan.coming[0] == BASE + 4 * PAGE && !plan.leaving_count);
    policy_destroy(policy);
}

TEST(loop_is_found_again_after_the_history_has_wrapped) {
    struct job job = {.simulator = simulator_create(GIB, true)};
    fill_list(&job, job.weights, 3, GIB);
    for (uint64_t i = 0; i < 3; i++)
        simulator_place(&job.simulator, BASE + i * GIB, i < 2 ? ON_CARD : ON_HOST);
    for (size_t i = 0; i < HISTORY_LAUNCHES + 10; i++)
        LAUNCH(&job, PRODUCT, STREAMS, job.weights[i % 2]);
    for (int i = 0; i < 100; i++)
        LAUNCH(&job, PRODUCT, STREAMS, job.weights[1 + i % 2]);
    CHECK_EQUAL(job.simulator.moved_bytes, 2 * GIB);
    CHECK_EQUAL(policy_bytes_on_host(job.simulator.policy, &job.weights[0], 1), GIB);
    simulator_destroy(&job.simulator);
}

TEST(loop_is_not_taken_for_a_multiple_of_it_in_which_a_temporary_comes_round) {
    enum { LAUNCHES = 200, PLACES = 13, TURNS = 3 * PLACES };
    static struct history history;
    for (uint64_t turn = 0; turn < TURNS; turn++) {
        for (uint64_t i = 0; i < LAUNCHES; i++) {
            uint64_t place = i >= LAUNCHES - 30 ? LAUNCHES * (1 + turn % PLACES) + i : i;
            history_add(&history, (struct kernel){1 + i % 7, 1},
                        &(struct named){GIB + place * MIB, MIB, 1}, 1);
            history_find_period(&history);
        }
    }
    CHECK_EQUAL(history.period, LAUNCHES);
}
