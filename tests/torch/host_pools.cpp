/* Runs the pinned allocator on the CPU driver, in front of PyTorch's own caching of pinned memory,
 * which is all in its headers. Only that one's calls to CUDA are made up here. */
#include "pinned.hpp"

#include <thread>

#define EXPECT(condition) TORCH_CHECK(condition, "line ", __LINE__, ": " #condition)

/* The CUDA runtime does not start on the CPU driver, so these answer for it. */
namespace c10::cuda {
DeviceIndex current_device() {
    return 0;
}
std::optional<DeviceIndex> getDeviceIndexWithPrimaryContext() {
    return 0;
}
} // namespace c10::cuda

namespace {

using Block = at::HostBlock<c10::Stream>;

constexpr size_t BYTES = 1000, ROUNDED_BYTES = 1024;
const c10::Stream STREAM(c10::Stream::DEFAULT, c10::Device(c10::kCUDA, 0));
bool stream_has_finished = true, capturing = false;

/* Its memory is Tenure's, as it is under the stand-in. */
struct Caching : at::CachingHostAllocatorImpl<c10::Stream, int> {
    void allocate_host_memory(size_t bytes, void **block) override {
        tenure_torch::check(tenure_alloc(block, bytes, TENURE_PINNED, nullptr));
    }
    void free_block(Block *block) override {
        tenure_torch::check(tenure_free(block->ptr_, nullptr));
    }
    void record_stream(std::optional<std::vector<int>> &events, c10::Stream) override {
        events->push_back(0);
    }
    bool query_event(int &) override {
        return stream_has_finished;
    }
    c10::Stream get_current_stream() const override {
        return STREAM;
    }
    bool stream_is_capturing(c10::Stream) const override {
        return capturing;
    }
};

DECLARE_HOST_ALLOCATOR(Stock, Caching, free_to_stock, stock)

tenure_torch::PinnedAllocator adapter(&stock);
at::HostAllocator &ours = adapter;

bool is_stock(const at::DataPtr &data) {
    return data.get_deleter() == free_to_stock;
}

uint64_t live_bytes() {
    return tenure_torch::stats_of(TENURE_PINNED, TENURE_ALL_DEVICES).live_bytes;
}

void only_a_thread_in_the_pool_allocates_from_it(c10::MempoolId_t pool) {
    EXPECT(is_stock(ours.allocate(BYTES)));
    bool elsewhere = true;
    std::thread([&] { elsewhere = is_stock(ours.allocate(BYTES)); }).join();
    EXPECT(!elsewhere);

    ours.begin_allocate_current_thread_to_pool(pool);
    EXPECT(ours.get_pool_use_count(pool) == 3);
    ours.end_allocate_current_thread_to_pool(pool);
    EXPECT(is_stock(ours.allocate(BYTES)));
}

void a_block_waits_for_its_copy(c10::MempoolId_t) {
    at::DataPtr data = ours.allocate(BYTES);
    void *first = data.get();
    EXPECT(ours.record_event(first, data.get_context(), STREAM));
    stream_has_finished = false;
    data.clear();
    at::DataPtr other = ours.allocate(BYTES);
    EXPECT(other.get() != first);
    stream_has_finished = true;
    EXPECT(ours.allocate(BYTES).get() == first);
}

void a_block_that_a_graph_copies_waits_for_its_end(c10::MempoolId_t pool) {
    const c10::MempoolId_t graph = {1, 0};
    ours.begin_allocate_to_pool(graph, [](c10::Stream) { return capturing; });
    capturing = true;
    ours.begin_allocate_current_thread_to_pool(pool);
    EXPECT(ours.retain_pool(pool));
    at::DataPtr data = ours.allocate(BYTES);
    void *first = data.get();
    EXPECT(ours.record_event(first, data.get_context(), STREAM));
    data.clear();
    ours.end_allocate_current_thread_to_pool(pool);
    capturing = false;
    ours.end_allocate_to_pool(graph);

    at::DataPtr other = ours.allocate(BYTES);
    EXPECT(other.get() != first);
    ours.release_pool(graph);
    ours.release_pool(pool);
    EXPECT(ours.allocate(BYTES).get() == first);
}

void counts_and_snapshots_cover_both_allocators(c10::MempoolId_t pool) {
    at::DataPtr inside = ours.allocate(BYTES), outside;
    std::thread([&] { outside = ours.allocate(BYTES); }).join();
    EXPECT(ours.get_stats().active_bytes.current == BYTES + ROUNDED_BYTES);
    std::vector<at::HostSegmentInfo> segments = ours.get_segments();
    EXPECT(segments.size() == 2 && segments[0].owner_private_pool_id == pool);
    EXPECT(segments[1].address == reinterpret_cast<size_t>(outside.get()));
    EXPECT(segments[1].size == BYTES && segments[1].requested_size == BYTES);

    inside.clear();
    outside.clear();
    ours.reset_peak_stats();
    ours.reset_accumulated_stats();
    EXPECT(ours.get_stats().active_bytes.peak == 0 && ours.get_stats().active_bytes.freed == 0);
}

} // namespace

int main() {
    tenure_torch::check(tenure_owner_create(&tenure_torch::owner, "torch"));
    c10::MempoolId_t pool = {0, 0};
    for (auto test : {only_a_thread_in_the_pool_allocates_from_it, a_block_waits_for_its_copy,
                      a_block_that_a_graph_copies_waits_for_its_end,
                      counts_and_snapshots_cover_both_allocators}) {
        pool.second++;
        ours.create_pool(pool);
        EXPECT(ours.is_host_mem_pool(pool));
        ours.begin_allocate_current_thread_to_pool(pool);
        test(pool);
        ours.end_allocate_current_thread_to_pool(pool);
        EXPECT(!is_stock(ours.allocate(BYTES)));
        ours.release_pool(pool);
        EXPECT(!ours.is_host_mem_pool(pool) && live_bytes() == 0);
    }
}
