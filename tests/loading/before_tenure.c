/* Tenure works before its own constructor has run, and that undoes nothing. */
#include "outcome.h"
#include "support/harness.h"

TEST(earlier_constructor_gets_device_memory) {
    open_driver();
    CHECK_OK(early_outcome.status);
    tenure_address_info info = {.size = sizeof info};
    CHECK_OK(tenure_query(early_outcome.block, &info));
    CHECK(info.state == TENURE_ADDRESS_LIVE && info.bytes == BYTES && info.owner);
    CHECK_OK(tenure_free(early_outcome.block, NULL));
    CHECK_OK(tenure_check());
}
