/* The first call waits for the loader, and so must hold nothing that a constructor needs. */
#include "outcome.h"
#include "support/harness.h"

#include <dlfcn.h>
#include <pthread.h>

TEST(constructor_allocates_during_another_threads_first_call) {
    open_driver();
    /* Then the first allocation gets as far as what it loads next. */
    if (*test_argument())
        CHECK_OK(tenure_get_driver_info(&(tenure_driver_info){.size = sizeof(tenure_driver_info)}));
    void *plugin = dlopen("./libplugin.so", RTLD_NOW);
    if (!plugin)
        FAIL("%s", dlerror());
    const pthread_t *thread = dlsym(plugin, "plugin_thread");
    const struct outcome *outcomes = dlsym(plugin, "plugin_outcomes");
    CHECK(thread && outcomes);
    CHECK_EQUAL(pthread_join(*thread, NULL), 0);
    for (size_t i = 0; i < COUNT_OF(plugin_outcomes); i++) {
        CHECK_OK(outcomes[i].status);
        CHECK(outcomes[i].block);
        CHECK_OK(tenure_free(outcomes[i].block, NULL));
    }
}
