/* The calls that go straight to PyTorch's own allocator, as they concern only its private pools. */
#pragma once

#include "private_pools.hpp"

namespace tenure_torch {

class Forwarding : public caching::CUDAAllocator {
  public:
    explicit Forwarding(caching::CUDAAllocator *stock) : stock_(stock) {}

    using Device = c10::DeviceIndex;
    using Pool = c10::MempoolId_t;

    void init(int devices) override {
        stock_->init(devices);
    }
    bool initialized() override {
        return stock_->initialized();
    }
    void enable(bool value) override {
        stock_->enable(value);
    }
    bool isEnabled() const override {
        return stock_->isEnabled();
    }
    void releasePool(Device device, Pool id) override {
        stock_->releasePool(device, id);
    }
    void setNoSplit(Device device, Pool id) override {
        stock_->setNoSplit(device, id);
    }

    int getPoolUseCount(Device device, Pool id) override {
        return stock_->getPoolUseCount(device, id);
    }
    void createOrIncrefPool(Device device, Pool id, std::shared_ptr<CUDAAllocator> own) override {
        stock_->createOrIncrefPool(device, id, std::move(own));
    }
    void setUseOnOOM(Device device, Pool id, bool use) override {
        if (use) {
            TORCH_WARN_ONCE("use_on_oom has no effect on Tenure, which does not take memory from a "
                            "MemPool when it runs out");
        }
        stock_->setUseOnOOM(device, id, use);
    }
    bool checkPoolLiveAllocations(Device device, Pool id,
                                  const std::unordered_set<void *> &expected) override {
        return stock_->checkPoolLiveAllocations(device, id, expected);
    }
    std::shared_ptr<caching::AllocatorState> getCheckpointState(Device device, Pool id) override {
        return stock_->getCheckpointState(device, id);
    }
    std::vector<caching::StreamSegmentSize> getExpandableSegmentSizes(Device device) override {
        return stock_->getExpandableSegmentSizes(device);
    }
    void attachAllocatorTraceTracker(caching::AllocatorTraceTracker tracker) override {
        stock_->attachAllocatorTraceTracker(std::move(tracker));
    }
    void copy_data(void *target, const void *source, size_t bytes) const override {
        stock_->copy_data(target, source, bytes);
    }
    void recordAnnotation(const std::vector<std::pair<std::string, std::string>> &pairs) override {
        stock_->recordAnnotation(pairs);
    }
    void setUserMetadata(const std::string &metadata) override {
        stock_->setUserMetadata(metadata);
    }
    std::string getUserMetadata() override {
        return stock_->getUserMetadata();
    }

    /* Those that later releases have added. */
#ifdef HAS_markCaptureBegin
    void markCaptureBegin(Device device) override {
        stock_->markCaptureBegin(device);
    }
    void markCaptureEnd(Device device) override {
        stock_->markCaptureEnd(device);
    }
#endif
#ifdef HAS_supportsUserMetadata
    bool supportsUserMetadata() override {
        return stock_->supportsUserMetadata();
    }
#endif
#ifdef HAS_isCaptureContext
    bool isCaptureContext(Device device) override {
        return stock_->isCaptureContext(device);
    }
#endif
#ifdef HAS_attachOomRejectionObserver
    void attachOomRejectionObserver(caching::OomRejectionObserver observer) override {
        stock_->attachOomRejectionObserver(std::move(observer));
    }
#endif

  protected:
    caching::CUDAAllocator *const stock_;
};

} // namespace tenure_torch
