/* Moving pages under live blocks. Whatever fails, the bytes must be there afterwards. */
#include "faults/fixture.h"
#include "stand_in/unchanged.h"

/* One block lies in a view, and one is discardable. */
static void pages_of_each_sort(void) {
    a_context();
    CHECK_OK(tenure_set_option("device_limit", "6MiB"));
    void *pages[3];
    for (size_t i = 0; i < COUNT_OF(pages); i++)
        pages[i] = new_block(2 * MIB, TENURE_DEVICE, NULL);
    CHECK_OK(tenure_free(pages[0], NULL));
    CHECK_OK(tenure_free(pages[2], NULL));
    fill(block = new_block(4 * MIB, TENURE_DEVICE, NULL), 4 * MIB, OLD, NULL);
    CHECK_OK(tenure_free(pages[1], NULL));
    CHECK_OK(tenure_discardable_begin());
    others[0] = new_block(2 * MIB, TENURE_DEVICE, NULL);
    CHECK_OK(tenure_discardable_end());
}

static void a_pause(void) {
    pages_of_each_sort();
    CHECK_OK(tenure_pause(NULL));
}

static tenure_status pause_process(void) {
    return tenure_pause(NULL);
}

static void check_and_free_all(void) {
    CHECK_OK(tenure_resume());
    CHECK_FILLED(block, 4 * MIB, OLD);
    free_all();
}

static tenure_status open_and_close_scope(void) {
    tenure_status status = tenure_discardable_begin();
    return status ? status : tenure_discardable_end();
}

const struct operation pausing[] = {
    OPERATION("tenure_pause", pages_of_each_sort, pause_process, check_and_free_all, 0),
    OPERATION("tenure_resume", a_pause, tenure_resume, check_and_free_all, 0),
    OPERATION("tenure_discardable_begin tenure_discardable_end", NULL, open_and_close_scope, NULL,
              NEEDS_NOTHING),
    {0}};
