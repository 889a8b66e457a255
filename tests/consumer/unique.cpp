// Prints the live bytes within a smart pointer's scope, and after it.
#include <tenure/tenure.h>

#include <iostream>
#include <memory>

namespace {

struct Free {
    void operator()(void *block) const {
        tenure_free(block, nullptr);
    }
};

uint64_t live_bytes() {
    tenure_stats stats{};
    stats.size = sizeof stats;
    tenure_get_stats(TENURE_DEVICE, 0, &stats);
    return stats.live_bytes;
}

} // namespace

int main() {
    void *block = nullptr;
    if (tenure_alloc(&block, 1000, TENURE_DEVICE, nullptr) != TENURE_OK) {
        std::cout << tenure_last_error() << '\n';
        return 1;
    }
    {
        std::unique_ptr<void, Free> owner(block);
        std::cout << live_bytes() << '\n';
    }
    std::cout << live_bytes() << '\n';
}
