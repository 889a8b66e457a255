/* PyTorch's CUDA allocator, on Tenure. torch_build.py compiles this against the PyTorch in use. */
#include "forwarding.hpp"
#include "history.hpp"
#include "imports.hpp"
#include "pinned.hpp"
#include "tensors.hpp"

#include <c10/core/AllocatorConfig.h>
#include <c10/core/impl/GPUTrace.h>

#include <pthread.h>

#include <cstdlib>
#include <cstring>
#include <sstream>
#include <string_view>

namespace tenure_torch {
namespace {

/* A percentage has no number, since it depends on the device. */
uint64_t bytes_of(const tenure_option_info &limit, int device) {
    if (!std::strchr(limit.value, '%'))
        return limit.number;
    /* Unlike strtod(), this reads a decimal point in every locale. */
    std::istringstream text(limit.value);
    text.imbue(std::locale::classic());
    double percent = 0;
    text >> percent;
    tenure_device_info info = {};
    info.size = sizeof info;
    check(tenure_get_device_info(device, &info));
    return static_cast<uint64_t>(static_cast<double>(info.total_bytes) * percent / 100);
}

uint64_t device_limit(int device) {
    tenure_option_info option = {};
    option.size = sizeof option;
    for (size_t index = 0; tenure_get_option(index, &option) == TENURE_OK; index++)
        if (std::strcmp(option.name, "device_limit") == 0)
            return bytes_of(option, device);
    return UINT64_MAX;
}

/* NCCL would register each segment of a snapshot, and never hear that a tensor's has gone. */
bool nccl_registers_segments() {
    for (const char *name : {"TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK",
                             "NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"})
        if (const char *value = std::getenv(name); value && !std::strchr("0nNfF", *value))
            return true;
    return false;
}

class Allocator final : public Forwarding {
  public:
    explicit Allocator(caching::CUDAAllocator *stock) : Forwarding(stock) {
        instance_ = this;
        /* While it is disabled it names cudaFree, which must never get one of its cached blocks. */
        bool enabled = stock->isEnabled();
        stock->enable(true);
        stock_deleter_ = stock->raw_deleter();
        stock->enable(enabled);
    }

    std::string name() override {
        return "tenure";
    }

    /* ---- Allocating and freeing ---- */

    c10::DataPtr allocate(size_t bytes) override {
        if (!isEnabled())
            return stock_->allocate(bytes);
        Device device = c10::cuda::current_device();
        void *block = bytes ? serve(bytes, c10::cuda::getCurrentCUDAStream(device)) : nullptr;
        return {block, block, release, c10::Device(c10::kCUDA, device)};
    }

    void *raw_alloc(size_t bytes) override {
        return bytes ? serve(bytes, c10::cuda::getCurrentCUDAStream()) : nullptr;
    }

    void *raw_alloc_with_stream(size_t bytes, cudaStream_t handle) override {
        c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream();
        if (stream.stream() != handle)
            stream = c10::cuda::getStreamFromExternal(handle, stream.device_index());
        return bytes ? serve(bytes, stream) : nullptr;
    }

    /* Compiled graphs expect one deleter on every tensor, whichever pool it is from. */
    c10::DeleterFnPtr raw_deleter() const override {
        return isEnabled() ? release : stock_->raw_deleter();
    }

    void raw_delete(void *block) override {
        isEnabled() || tensors_.holds(block) ? release(block) : stock_->raw_delete(block);
    }

    using Forwarding::recordStream;
    void recordStream(const c10::DataPtr &data, c10::cuda::CUDAStream stream) override {
        if (!data.get())
            return;
        if (data.get_deleter() != release) {
            /* It may be another library's block in Tenure's pool. If not, this is refused. */
            keep(stream);
            record_use(data.get(), stream);
            stock_->recordStream(data, stream);
        } else if (std::optional<Tensor> tensor = tensors_.find(data.get())) {
            if (tensor->stream == stream.stream() && tensor->device == stream.device_index())
                return;
            /* It covers all that is queued up to the free, as Tenure's does on a promised stream.
             */
            if (keep(stream) != Keeping::PROMISED || pools_.is_routing())
                tensors_.add_late_use(data.get(), stream);
            check(record_use(data.get(), stream));
        } else {
            /* It ignores what does not have its own deleter. */
            c10::DataPtr own(data.get(), nullptr, stock_deleter_, data.device());
            stock_->recordStream(own, stream);
        }
    }

    void *getBaseAllocation(void *block, size_t *bytes) override {
        if (!tensors_.holds(block))
            return stock_->getBaseAllocation(block, bytes);
        if (bytes)
            *bytes = info_of(block).bytes;
        return block;
    }

#ifdef HAS_allocation_stream_info
    /* A lazy clone asks this, and is made at once if there is no answer. An external stream may
     * have been destroyed, or have been in a capture that is not PyTorch's. */
    std::optional<c10::AllocationStreamInfo>
    allocation_stream_info(const void *block) const override {
        std::optional<Tensor> tensor = instance_->tensors_.find(const_cast<void *>(block));
        if (!tensor)
            return stock_->allocation_stream_info(block);
        if (tensor->stream_is_external)
            return std::nullopt;
        c10::Stream stream = c10::cuda::getStreamFromExternal(tensor->stream, tensor->device);
        return c10::AllocationStreamInfo{.stream = stream, .capture_id = 0, .private_pool = false};
    }
#endif

    void emptyCache(Pool id) override {
        stock_->emptyCache(id);
        pools_.report();
        if (id == Pool{0, 0} && !pools_.is_routing())
            check(tenure_tenant_trim(owner, TENURE_DEVICE, TENURE_ALL_DEVICES));
    }

    /* ---- Private pools ---- */

    /* That waits for the device, and would break a capture. */
    void empty_stock() {
        if (pools_.is_routing())
            return;
        stock_->emptyCache({0, 0});
        pools_.report();
    }

    void beginAllocateToPool(Device device, Pool id, PrivatePools::Filter filter) override {
        /* A capture is about to begin, and Tenure sees those on promised streams. */
        keep(c10::cuda::getCurrentCUDAStream(device));
        pools_.open(stock_, device, id, filter);
    }

    void endAllocateToPool(Device device, Pool id) override {
        pools_.close(device, id);
        stock_->endAllocateToPool(device, id);
    }

    caching::CheckpointDelta
    setCheckpointPoolState(Device device, std::shared_ptr<caching::AllocatorState> state) override {
        caching::CheckpointDelta delta = stock_->setCheckpointPoolState(device, std::move(state));
        for (c10::DataPtr &data : delta.dataptrs_allocd)
            (void)data.compare_exchange_deleter(stock_deleter_, release);
        follow_stock(device);
        return delta;
    }

#ifdef HAS_allocateWithAddress
    /* Only that allocator's own idle blocks can be asked for by address. */
    c10::DataPtr allocateWithAddress(size_t bytes, void *address) override {
        c10::DataPtr data = stock_->allocateWithAddress(bytes, address);
        (void)data.compare_exchange_deleter(stock_deleter_, release);
        follow_stock(data.device().index());
        return data;
    }
#endif

#ifdef HAS_restoreExpandableSegment
    void restoreExpandableSegment(Device device, cudaStream_t stream, Pool id, bool is_small,
                                  size_t address, size_t reserved_bytes, size_t page_bytes,
                                  caching::Expandable_Segments_Handle_Type handles,
                                  const std::vector<std::pair<size_t, size_t>> &mapped) override {
        pools_.track(stock_);
        stock_->restoreExpandableSegment(device, stream, id, is_small, address, reserved_bytes,
                                         page_bytes, handles, mapped);
        follow_stock(device);
    }
#endif

    /* ---- Counts and limits ---- */

    DeviceStats getDeviceStats(Device device) override {
        DeviceStats stats = follow_stock(device);
        tensors_.read(device, counts_of(TENURE_DEVICE, device), stats);
        return stats;
    }

    void resetAccumulatedStats(Device device) override {
        follow_stock(device);
        stock_->resetAccumulatedStats(device);
        tensors_.reset_accumulated(device, counts_of(TENURE_DEVICE, device));
    }

    void resetPeakStats(Device device) override {
        follow_stock(device);
        stock_->resetPeakStats(device);
        tensors_.reset_peaks(device);
        check(tenure_tenant_reset_peak(owner, TENURE_DEVICE, device));
    }

    double getMemoryFraction(Device device) override {
        return stock_->getMemoryFraction(device);
    }

    void setMemoryFraction(double fraction, Device device) override {
        stock_->setMemoryFraction(fraction, device);
        follow_fraction(device);
    }

    /* cuDNN's benchmark asks how large a workspace it can try. */
    void cacheInfo(Device device, size_t *largest) override {
        tenure_tenant_info own = counts_of(TENURE_DEVICE, device);
        uint64_t live = stats_of(TENURE_DEVICE, device).live_bytes;
        uint64_t room =
            std::min({getMemoryInfo(device).first + own.reserved_bytes - own.used_bytes,
                      std::max(device_limit(device), live) - live,
                      std::max(allowed_bytes(device), own.used_bytes) - own.used_bytes});
        *largest = std::max<size_t>(*largest, room);
    }

    /* Each of Tenure's blocks stands as a segment of its own. */
    caching::SnapshotInfo snapshot(Pool id, bool traces) override {
        caching::SnapshotInfo info = stock_->snapshot(id, traces);
        if (id == Pool{0, 0})
            history_.merge_into(info.device_traces);
        if (id != Pool{0, 0} || nccl_registers_segments())
            return info;
        for (const auto &[block, tensor] : tensors_.list()) {
            caching::SegmentInfo &segment = info.segments.emplace_back();
            caching::BlockInfo &only = segment.blocks.emplace_back();
            segment.device = tensor.device;
            segment.address = reinterpret_cast<size_t>(block);
            segment.stream = tensor.stream;
            segment.is_large = !tensor.is_small();
            segment.requested_size = only.requested_size = tensor.bytes;
            segment.total_size = segment.allocated_size = segment.active_size = only.size =
                tensor.counted_bytes();
            only.allocated = only.active = true;
            segment.context_when_allocated = only.context_when_allocated = history_.stack_of(block);
        }
        return info;
    }

    void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override {
        std::lock_guard lock(mutex);
        observers_.push_back(std::move(observer));
    }

    /* ---- History ---- */

    void recordHistory(bool enabled, caching::CreateContextFn gather, size_t most,
                       caching::RecordContext detail, bool clear,
                       const std::vector<std::string> &skipped) override {
        stock_->recordHistory(enabled, gather, most, detail, clear, skipped);
        history_.configure(enabled, gather, most, detail, clear, skipped);
    }

    bool isHistoryEnabled() override {
        return history_.is_enabled();
    }

    void pushCompileContext(std::string &name) override {
        stock_->pushCompileContext(name);
        if (history_.is_enabled())
            History::compile_contexts.push_back(name);
    }

    void popCompileContext() override {
        stock_->popCompileContext();
        if (!History::compile_contexts.empty())
            History::compile_contexts.pop_back();
    }

#ifdef HAS_getContextForPointer
    History::Stack getContextForPointer(const void *block) override {
        History::Stack stack = history_.stack_of(block);
        return stack ? stack : stock_->getContextForPointer(block);
    }
#endif

#ifdef HAS_annotateMemory
    void annotateMemory(const void *block, const std::string &metadata) override {
        if (std::optional<Tensor> tensor = tensors_.find(const_cast<void *>(block)))
            history_.note(History::Entry::ANNOTATE, block, *tensor, metadata);
        else
            stock_->annotateMemory(block, metadata);
    }
#endif

    /* ---- Other processes and devices ---- */

    /* PyTorch puts a version and a type before a cudaIpcMemHandle_t. Custom all-reduces cut those
     * off and open the rest themselves, which the stand-in can do with a token. */
    static constexpr std::string_view legacy_header = "\001c";

    caching::ShareableHandle shareIpcHandle(void *block) override {
        if (!tensors_.holds(block))
            return stock_->shareIpcHandle(block);
        char token[TENURE_TOKEN_BYTES] = {};
        check(tenure_export(token, block, info_of(block).bytes));
        return {0, std::string(legacy_header).append(token, CUDA_IPC_HANDLE_SIZE)};
    }

    std::shared_ptr<void> getIpcDevPtr(std::string handle) override {
        if (handle.rfind(std::string(legacy_header) + "tenure", 0) != 0)
            return stock_->getIpcDevPtr(std::move(handle));
        return imports_.open(handle.c_str() + legacy_header.size(), close_import);
    }

    void enablePeerAccess(Device device, Device holder) override {
        stock_->enablePeerAccess(device, holder);
        check(tenure_enable_peer_access(holder, device));
    }

    /* Mapped pages need the peer call where the devices cannot reach each other. A capture cannot
     * hold that call. It gets PyTorch's own, which copies classic blocks, and with the stand-in
     * pages too. */
    cudaError_t memcpyAsync(void *target, int target_device, const void *source, int source_device,
                            size_t bytes, cudaStream_t stream, bool peers) override {
        if (peers || target_device == source_device)
            return cudaMemcpyAsync(target, source, bytes, cudaMemcpyDeviceToDevice, stream);
        cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
        if (cudaError_t error = cudaStreamIsCapturing(stream, &capture))
            return error;
        return capture == cudaStreamCaptureStatusNone
                   ? cudaMemcpyPeerAsync(target, target_device, source, source_device, bytes,
                                         stream)
                   : stock_->memcpyAsync(target, target_device, source, source_device, bytes,
                                         stream, peers);
    }

  private:
    void *serve(size_t bytes, const c10::cuda::CUDAStream &stream) {
        Device device = stream.device_index();
        try {
            if (!isEnabled() || pools_.wants(device, stream.stream()))
                return serve_from_stock(bytes, stream);
            if (stock_has_freed_.load(std::memory_order_relaxed) &&
                stock_has_freed_.exchange(false))
                for (Device each = 0; each < c10::cuda::device_count(); each++)
                    follow_stock(each);
            if (!follows_fraction_[device].load(std::memory_order_acquire))
                follow_fraction(device);
            void *block;
            Tensor tensor = {bytes, stream.stream(), device, keep(stream) == Keeping::EXTERNAL};
            tenure_alloc_options options = options_for(device, ALIGNMENT);
            tenure_status status =
                tenure_alloc_with(&block, bytes, TENURE_DEVICE, stream.stream(), &options);
            if (status == TENURE_OUT_OF_MEMORY)
                fail_for_memory(tensor);
            check(status);
            tensors_.add(block, tensor);
            announce(block, tensor, true);
            return block;
        } catch (const c10::OutOfMemoryError &) {
            pools_.report();
            tell_observers(bytes, device);
            throw;
        }
    }

    void *serve_from_stock(size_t bytes, const c10::cuda::CUDAStream &stream) {
        void *block;
        try {
            block = stock_->raw_alloc_with_stream(bytes, stream.stream());
        } catch (const c10::OutOfMemoryError &) {
            check(tenure_tenant_trim(owner, TENURE_DEVICE, stream.device_index()));
            check(tenure_trim());
            block = stock_->raw_alloc_with_stream(bytes, stream.stream());
        }
        follow_stock(stream.device_index());
        return block;
    }

    static void release(void *block) {
        if (!block)
            return;
        if (std::optional<Tensor> tensor = instance_->tensors_.remove(block)) {
            instance_->announce(block, *tensor, false);
            if (tensor->has_late_uses)
                instance_->declare_late_uses(block);
            tenure_free(block, tensor->stream_is_external ? TENURE_STREAM_UNKNOWN : tensor->stream);
        } else {
            /* Its counts are read again before they are next shown, or raise a peak. */
            instance_->stock_deleter_(block);
            instance_->stock_has_freed_ = true;
        }
    }

    void declare_late_uses(void *block) noexcept {
        try {
            for (const c10::cuda::CUDAStream &stream : tensors_.take_late_uses(block))
                record_use(block, stream);
        } catch (const std::exception &) {
            /* The runtime has failed, or this is a forked child. */
        }
    }

    /* The sender gets its memory back only when the deferred queue has run. */
    static void close_import(void *block) {
        tenure_free(block, TENURE_STREAM_UNKNOWN);
        if (!instance_->pools_.is_routing())
            tenure_synchronize(TENURE_STREAM_UNKNOWN);
    }

    DeviceStats follow_stock(Device device) {
        DeviceStats stats = stock_->getDeviceStats(device);
        tensors_.include(device, stats);
        pools_.report();
        return stats;
    }

    /* PyTorch's own allocator keeps the fraction, and has read it from the variable. */
    uint64_t allowed_bytes(Device device) {
        double fraction = stock_->getMemoryFraction(device);
        if (fraction >= 1)
            return UINT64_MAX;
        return static_cast<uint64_t>(fraction * static_cast<double>(getMemoryInfo(device).second));
    }

    void follow_fraction(Device device) {
        check(tenure_tenant_set_limit(owner, device, allowed_bytes(device), TENURE_BOUND_RESERVED));
        follows_fraction_[device] = true;
        if (allowed_bytes(device) != UINT64_MAX &&
            c10::CachingAllocator::AcceleratorAllocatorConfig::garbage_collection_threshold() > 0) {
            TORCH_WARN_ONCE("garbage_collection_threshold has no effect on Tenure, which gives up "
                            "idle memory when the per-process fraction is reached");
        }
    }

    void fail_for_memory(const Tensor &tensor) {
        std::string cause = tenure_last_error();
        Device device = tensor.device;
        if (history_.is_enabled())
            history_.note(History::Entry::OOM,
                          reinterpret_cast<void *>(getMemoryInfo(device).first), tensor,
                          getUserMetadata());
        tensors_.count_failure(device);
        double fraction = stock_->getMemoryFraction(device);
        TORCH_CHECK_WITH(OutOfMemoryError, false, OUT_OF_MEMORY, "Tried to allocate ",
                         c10::CachingAllocator::format_size(tensor.bytes), ". Tenure: ", cause,
                         fraction < 1 ? c10::str(". The per-process memory fraction is ", fraction)
                                      : "");
    }

    void tell_observers(size_t bytes, Device device) {
        std::unique_lock lock(mutex);
        std::vector<caching::OutOfMemoryObserver> observers = observers_;
        lock.unlock();
        for (const caching::OutOfMemoryObserver &observer : observers) {
            auto [free, total] = getMemoryInfo(device);
            observer(device, bytes, total, free);
        }
    }

    /* To the history, the profiler and the stream sanitizer. */
    void announce(void *block, Tensor tensor, bool allocated) {
        if (history_.listens()) {
            std::string metadata = history_.is_enabled() ? getUserMetadata() : "";
            allocated ? history_.note_alloc(block, tensor, metadata)
                      : history_.note_free(block, tensor, metadata);
        }
        auto address = reinterpret_cast<uintptr_t>(block);
        if (const c10::impl::PyInterpreter *tracer = c10::impl::GPUTrace::get_trace())
            allocated ? (*tracer)->trace_gpu_memory_allocation(c10::kCUDA, address)
                      : (*tracer)->trace_gpu_memory_deallocation(c10::kCUDA, address);
        if (!c10::memoryProfilingEnabled())
            return;
        auto bytes = static_cast<int64_t>(tensor.counted_bytes());
        c10::reportMemoryUsageToProfiler(block, allocated ? bytes : -bytes,
                                         tensors_.allocated_bytes(tensor.device),
                                         counts_of(TENURE_DEVICE, tensor.device).reserved_bytes,
                                         c10::Device(c10::kCUDA, tensor.device));
    }

    static inline Allocator *instance_;
    c10::DeleterFnPtr stock_deleter_;
    Tensors tensors_;
    History history_;
    Imports imports_;
    PrivatePools pools_;
    std::atomic<bool> stock_has_freed_{false};
    std::atomic<bool> follows_fraction_[C10_COMPILE_TIME_MAX_GPUS] = {};
    std::vector<caching::OutOfMemoryObserver> observers_;
};

caching::CUDAAllocator *stock;
Allocator *ours;

} // namespace
} // namespace tenure_torch

/* Both allocators stay for good, since tensors are freed until the process ends. */
extern "C" __attribute__((visibility("default"))) void tenure_torch_install(tenure_owner owner) {
    using namespace tenure_torch;
    /* Above that of PyTorch's own registrations. */
    constexpr uint8_t PRIORITY = 1;
    tenure_torch::owner = owner;
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
    ours = new Allocator(stock = caching::get());
    caching::allocator.store(ours);
    c10::SetAllocator(c10::kCUDA, ours, PRIORITY);
    at::setHostAllocator(c10::kCUDA, new PinnedAllocator(at::getHostAllocator(c10::kCUDA)),
                         PRIORITY);
}

/* Tenure's pressure handler calls this. */
extern "C" __attribute__((visibility("default"))) void tenure_torch_empty_own_cache() {
    using namespace tenure_torch;
    try {
        if (stock->initialized())
            ours->empty_stock();
    } catch (const c10::Error &) {
        /* The allocation that is under pressure goes on to give its own error. */
    }
}
