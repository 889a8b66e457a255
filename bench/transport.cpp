// Two processes send device blocks to each other through UCX, on one GPU, and check what arrives.
//
//     transport [libtenure.so [late]]
//
// The blocks come from cuMemAlloc, or from tenure_alloc if the library is named. With `late`, UCX
// is loaded only after they have been allocated. It prints one line for each size: the bytes, and
// the gigabytes a second.
#include <cuda.h>
#include <cudaTypedefs.h>
#include <tenure/tenure.h>
#include <ucp/api/ucp.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vector>

namespace {

constexpr size_t sizes[] = {size_t{1} << 20, size_t{32} << 20, size_t{200} << 20};
constexpr int checked_rounds = 3, timed_rounds = 40;
constexpr unsigned most_seconds = 120;

void require(bool holds, const char *what) {
    if (!holds) {
        std::fprintf(stderr, "transport: %s failed\n", what);
        std::_Exit(1);
    }
}

template <class Function> Function find(void *library, const char *name) {
    void *symbol = library ? dlsym(library, name) : nullptr;
    require(symbol, name);
    return reinterpret_cast<Function>(symbol);
}

class Card {
  public:
    explicit Card(const char *tenure) : tenure_(tenure ? dlopen(tenure, RTLD_NOW) : nullptr) {
        require(tenure_ || !tenure, "loading Tenure");
        CUcontext context;
        require(!find<PFN_cuInit_v2000>(driver_, "cuInit")(0) &&
                    !find<PFN_cuDevicePrimaryCtxRetain_v7000>(driver_, "cuDevicePrimaryCtxRetain")(
                        &context, 0) &&
                    !find<PFN_cuCtxSetCurrent_v4000>(driver_, "cuCtxSetCurrent")(context),
                "starting the driver");
    }

    void *allocate(size_t bytes) const {
        void *block = nullptr;
        require(tenure_ ? !find<decltype(&tenure_alloc)>(tenure_, "tenure_alloc")(
                              &block, bytes, TENURE_DEVICE, nullptr)
                        : !find<PFN_cuMemAlloc_v3020>(driver_, "cuMemAlloc_v2")(
                              reinterpret_cast<CUdeviceptr *>(&block), bytes),
                "an allocation");
        return block;
    }

    void copy(void *target, const void *source, size_t bytes) const {
        require(!find<PFN_cuMemcpy_v4000>(driver_, "cuMemcpy")(
                    reinterpret_cast<CUdeviceptr>(target), reinterpret_cast<CUdeviceptr>(source),
                    bytes) &&
                    !find<PFN_cuCtxSynchronize_v2000>(driver_, "cuCtxSynchronize")(),
                "a copy");
    }

  private:
    void *driver_ = dlopen("libcuda.so.1", RTLD_NOW);
    void *tenure_;
};

struct Ucx {
    void *library = dlopen("libucp.so.0", RTLD_NOW);
#define CALL(name) decltype(&ucp_##name) name = find<decltype(&ucp_##name)>(library, "ucp_" #name)
    CALL(init_version);
    CALL(worker_create);
    CALL(worker_get_address);
    CALL(worker_progress);
    CALL(ep_create);
    CALL(tag_send_nbx);
    CALL(tag_recv_nbx);
    CALL(request_check_status);
    CALL(request_free);
#undef CALL
};

class Peer {
  public:
    explicit Peer(int socket) {
        ucp_params_t wanted = {};
        wanted.field_mask = UCP_PARAM_FIELD_FEATURES;
        wanted.features = UCP_FEATURE_TAG;
        ucp_worker_params_t plain = {};
        ucp_context_h context;
        ucp_address_t *own;
        size_t length;
        require(!ucx_.init_version(UCP_API_MAJOR, UCP_API_MINOR, &wanted, nullptr, &context) &&
                    !ucx_.worker_create(context, &plain, &worker_) &&
                    !ucx_.worker_get_address(worker_, &own, &length),
                "starting UCX");
        std::vector<char> other(1 << 16);
        require(write(socket, own, length) > 0 && read(socket, other.data(), other.size()) > 0,
                "exchanging addresses");
        ucp_ep_params_t to = {};
        to.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
        to.address = reinterpret_cast<ucp_address_t *>(other.data());
        require(!ucx_.ep_create(worker_, &to, &endpoint_), "connecting");
    }

    void pass(bool sends, void *block, size_t bytes) const {
        ucp_request_param_t plain = {};
        ucs_status_ptr_t request = sends ? ucx_.tag_send_nbx(endpoint_, block, bytes, 0, &plain)
                                         : ucx_.tag_recv_nbx(worker_, block, bytes, 0, 0, &plain);
        require(!UCS_PTR_IS_ERR(request), "a transfer");
        if (!request)
            return;
        while (ucx_.request_check_status(request) == UCS_INPROGRESS)
            ucx_.worker_progress(worker_);
        require(ucx_.request_check_status(request) == UCS_OK, "a transfer");
        ucx_.request_free(request);
    }

  private:
    Ucx ucx_;
    ucp_worker_h worker_ = nullptr;
    ucp_ep_h endpoint_ = nullptr;
};

std::vector<uint64_t> pattern(size_t bytes, uint64_t round) {
    std::vector<uint64_t> words(bytes / sizeof(uint64_t));
    for (size_t i = 0; i < words.size(); i++)
        words[i] = round << 48 | i;
    return words;
}

double measure(const Card &card, const Peer &peer, bool sends, void *block, size_t bytes) {
    double seconds = 0;
    for (int round = 1; round <= checked_rounds; round++) {
        std::vector<uint64_t> words = pattern(bytes, sends ? round : 0);
        card.copy(block, words.data(), bytes);
        char turn = 0;
        peer.pass(!sends, &turn, 1);
        auto start = std::chrono::steady_clock::now();
        for (int each = 0; each < timed_rounds; each++)
            peer.pass(sends, block, bytes);
        peer.pass(!sends, &turn, 1);
        seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
        card.copy(words.data(), block, bytes);
        require(words == pattern(bytes, round), "the check of the contents");
    }
    return static_cast<double>(bytes) * timed_rounds / seconds / 1e9;
}

} // namespace

int main(int count, char **arguments) {
    int sockets[2];
    require(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets), "socketpair");
    pid_t receiver = fork();
    require(receiver >= 0, "fork");
    alarm(most_seconds);
    if (count < 3)
        require(Ucx().library, "loading UCX");
    Card card(count > 1 ? arguments[1] : nullptr);
    card.allocate(4096); // so that no measured block starts a pool's memory
    std::vector<std::pair<void *, size_t>> blocks;
    for (size_t bytes : sizes)
        blocks.emplace_back(card.allocate(bytes), bytes);
    Peer peer(sockets[receiver != 0]);
    for (auto [block, bytes] : blocks) {
        double rate = measure(card, peer, receiver != 0, block, bytes);
        if (receiver)
            std::printf("%zu %f\n", bytes, rate);
    }
    int status = 0;
    require(!receiver || (waitpid(receiver, &status, 0) > 0 && !status), "the receiver");
}
