/* The memory of tensors that other processes have sent. */
#pragma once

#include "common.hpp"

#include <map>
#include <memory>
#include <string>

namespace tenure_torch {

/* PyTorch's own allocator lets a program open a handle any number of times. A context can hold only
 * one import of a classic block, so those openings share it. This outlives all that it opens. */
class Imports {
  public:
    /* `close` gets the block once nothing uses it. */
    std::shared_ptr<void> open(const char *token, void (*close)(void *block)) {
        Key key = {token, c10::cuda::current_device()};
        void *block;
        tenure_status status = try_import(key, &block);
        if (status == TENURE_INVALID_ARGUMENT) {
            if (std::shared_ptr<void> earlier = find(key))
                return earlier;
            /* An earlier one may have been freed, and not yet have left the deferred queue. */
            tenure_synchronize(TENURE_STREAM_UNKNOWN);
            status = try_import(key, &block);
        }
        check(status);
        std::shared_ptr<void> opened(block, [this, key, close](void *block) {
            forget(key);
            close(block);
        });
        std::lock_guard lock(mutex);
        open_[key] = opened;
        return opened;
    }

  private:
    using Key = std::pair<std::string, int>; /* a token, and the device that it is opened for */

    /* PyTorch labels a received tensor with its sender's device number, and makes that device
     * current. Here the number may mean another GPU than the one that has the memory. */
    static tenure_status try_import(const Key &key, void **block) {
        tenure_alloc_options options = {};
        options.size = sizeof options;
        options.flags = TENURE_ON_DEVICE;
        options.device = key.second;
        return tenure_import(block, nullptr, key.first.c_str(), &options);
    }

    std::shared_ptr<void> find(const Key &key) {
        std::lock_guard lock(mutex);
        auto entry = open_.find(key);
        return entry == open_.end() ? nullptr : entry->second.lock();
    }

    void forget(const Key &key) {
        std::lock_guard lock(mutex);
        if (auto entry = open_.find(key); entry != open_.end() && entry->second.expired())
            open_.erase(entry);
    }

    std::map<Key, std::weak_ptr<void>> open_;
};

} // namespace tenure_torch
