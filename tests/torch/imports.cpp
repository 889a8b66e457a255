/* A tensor that is received more than once, on the CPU driver with GPUs that are no peers. */
#include "imports.hpp"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXPECT(condition) TORCH_CHECK(condition, "line ", __LINE__, ": " #condition)

/* The CUDA runtime does not start on the CPU driver, so this answers for it. */
namespace c10::cuda {
DeviceIndex current_device() {
    return 0;
}
} // namespace c10::cuda

namespace {

using tenure_torch::check;

constexpr size_t BYTES = 1024;
char token[TENURE_TOKEN_BYTES];

/* It lives until the other end is closed. */
void send_a_tensor(int channel) {
    check(tenure_owner_create(&tenure_torch::owner, "torch"));
    tenure_alloc_options options = tenure_torch::options_for(0, 0);
    void *block;
    check(tenure_alloc_with(&block, BYTES, TENURE_DEVICE, nullptr, &options));
    check(tenure_export(token, block, BYTES));
    EXPECT(write(channel, token, sizeof token) == sizeof token && read(channel, token, 1) == 0);
}

void free_without_waiting(void *block) {
    check(tenure_free(block, TENURE_STREAM_UNKNOWN));
}

bool is_live(const void *block) {
    return tenure_torch::info_of(block).state == TENURE_ADDRESS_LIVE;
}

void it_stays_until_its_last_opening_goes_and_can_then_be_opened_again() {
    tenure_torch::Imports imports;
    std::shared_ptr<void> first = imports.open(token, free_without_waiting);
    std::shared_ptr<void> second = imports.open(token, free_without_waiting);
    void *block = first.get();
    first.reset();
    EXPECT(second.get() == block && is_live(block));
    second.reset();
    EXPECT(!is_live(block));
    EXPECT(is_live(imports.open(token, free_without_waiting).get()));
}

} // namespace

int main() {
    setenv("TENURE_CPU_PEER_GROUP", "1", 1);
    int ends[2], status;
    EXPECT(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0);
    bool sends = fork() == 0;
    close(ends[!sends]);
    if (sends) {
        send_a_tensor(ends[1]);
        return 0;
    }
    EXPECT(read(ends[0], token, sizeof token) == sizeof token);
    it_stays_until_its_last_opening_goes_and_can_then_be_opened_again();
    close(ends[0]);
    EXPECT(wait(&status) > 0 && status == 0);
}
