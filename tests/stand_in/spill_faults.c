/* Each driver call of a move fails in turn, and no byte or frame is lost. */
#include "stand_in/spill_job.h"

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

/* Driver calls that one move makes. */
static const char *const steps[] = {"cuCtxRecordEvent",  "cuEventCreate", "cuStreamCreate",
                                    "cuMemCreate",       "cuMemMap",      "cuMemSetAccess",
                                    "cuMemUnmap",        "cuEventRecord", "cuStreamSynchronize",
                                    "cuStreamWaitEvent", "cuMemcpyAsync", "cuEventSynchronize"};

struct trial {
    const char *step;
    uint64_t nth;
    bool lasting;
    enum { EXCHANGE, GO_AWAY, COME_HOME } move;
};

enum { NOT_REACHED = 42 };

static uint64_t first_to_fail, failed;
static _Atomic bool launches_have_ended;

/* A process that has lost a mapping waits until the driver works again. */
static void *stop_failing_soon(void *step) {
    while (!launches_have_ended && cpu.calls(step) < first_to_fail)
        sleep_milliseconds(1);
    for (int waited = 0; !launches_have_ended && waited < 20; waited++)
        sleep_milliseconds(1);
    failed = cpu.stop_failing();
    return NULL;
}

/* The limit is four pages, of which two lie under a stitched block, and the job has six. */
static void try_with_a_fault(void *argument) {
    const struct trial *trial = argument;
    ask_for_spilling("random");
    CHECK(!setenv("TENURE_DEVICE_LIMIT", "8MiB", 1));
    use_card_of("256MiB");
    adder_load();
    size_t free_at_first = free_on_card();
    void *pages[4];
    for (size_t i = 0; i < COUNT_OF(pages); i++)
        pages[i] = new_block(2 * MIB, TENURE_DEVICE, NULL);
    CHECK_OK(tenure_free(pages[0], NULL));
    CHECK_OK(tenure_free(pages[2], NULL));
    struct sum sums[] = {sum_in((uintptr_t)new_block(4 * MIB, TENURE_DEVICE, NULL), 4 * MIB),
                         sum_in((uintptr_t)pages[1], 2 * MIB), sum_in((uintptr_t)pages[3], 2 * MIB),
                         new_sum(4 * MIB)};
    go_round(sums, 4, STREAMING, 1);
    if (trial->move != EXCHANGE) {
        CHECK_OK(tenure_set_option("spill_policy", "newest"));
        CHECK_OK(tenure_set_option("device_limit", trial->move == GO_AWAY ? "4MiB" : "14MiB"));
        CHECK_OK(tenure_free(new_block(2 * MIB, TENURE_DEVICE, NULL), NULL));
    }

    uint64_t moved = counts().spill_moved_bytes;
    first_to_fail = cpu.calls(trial->step) + trial->nth;
    pthread_t mender;
    CHECK_CUDA(cpu.fail(trial->step, trial->nth, CUDA_ERROR_OUT_OF_MEMORY, trial->lasting));
    CHECK(!trial->lasting ||
          !pthread_create(&mender, NULL, stop_failing_soon, (void *)trial->step));
    for (int i = 0; i < 4 && counts().spill_moved_bytes == moved; i++)
        sum_add(&sums[i], STREAMING, IN_ARGUMENTS, NULL);
    launches_have_ended = true;
    if (trial->lasting)
        CHECK_EQUAL(pthread_join(mender, NULL), 0);
    else
        failed = cpu.stop_failing();

    go_round(sums, 4, STREAMING, 1);
    for (size_t i = 0; i < COUNT_OF(sums); i++) {
        check_sum(sums[i]);
        CHECK_OK(tenure_free((void *)sums[i].block, NULL));
    }
    check_all_returned();
    CHECK_EQUAL(counts().spilled_bytes, 0);
    /* A frame whose unmapping is refused waits for the next move. */
    CHECK(free_on_card() >= free_at_first - 2 * MIB || (trial->lasting && trial->step == steps[6]));
    CHECK_EQUAL(cpu.violations(), 0);
    if (!failed)
        _exit(NOT_REACHED);
}

static void sweep(struct trial trial) {
    if (!on_cpu_driver())
        skip("needs the CPU driver");
    int tries = 0;
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        trial.step = steps[i];
        for (trial.nth = 1;; trial.nth++, tries++) {
            int status = run_in_child(try_with_a_fault, &trial);
            if (WIFEXITED(status) && WEXITSTATUS(status) == NOT_REACHED)
                break;
            if (status)
                FAIL("call %d of %s: wait status %#x", (int)trial.nth, trial.step, status);
        }
    }
    CHECK(tries >= 20);
}

TEST(exchange_survives_each_call_failing_once) {
    sweep((struct trial){.move = EXCHANGE});
}

TEST(exchange_survives_each_call_failing_for_a_while) {
    sweep((struct trial){.move = EXCHANGE, .lasting = true});
}

TEST(sending_away_survives_each_call_failing) {
    sweep((struct trial){.move = GO_AWAY});
}

TEST(coming_home_survives_each_call_failing) {
    sweep((struct trial){.move = COME_HOME});
}
