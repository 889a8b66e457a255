// Blocks of mixed sizes that outlive each other, so that an allocator has to split and merge.
#pragma once

#include "measurements.hpp"

#include <cmath>

// Xorshift: the standard generators would cost as much as the step that is timed.
class Random {
  public:
    explicit Random(uint64_t number = 0) : state_(0x9e3779b97f4a7c15 * (number + 1)) {}

    size_t below(size_t bound) {
        state_ ^= state_ << 13;
        state_ ^= state_ >> 7;
        state_ ^= state_ << 17;
        return (state_ >> 32) * bound >> 32;
    }

  private:
    uint64_t state_;
};

struct Block {
    void *address = nullptr;
    size_t bytes = 0;

    void replace(Allocator &allocator, size_t new_bytes, CUstream stream) {
        if (address)
            allocator.free(address, bytes, stream);
        *this = {allocate_or_throw(allocator, new_bytes, stream), new_bytes};
    }
};

// A step replaces the oldest block. Sizes are spread evenly over the octaves.
class alignas(128) Mix {
  public:
    Mix(Allocator &allocator, CUstream stream, size_t largest_bytes, Random random)
        : allocator_(allocator), stream_(stream) {
        for (size_t &bytes : sizes_) {
            double position = static_cast<double>(random.below(MiB)) / MiB;
            bytes = smallest_bytes * std::pow(largest_bytes / smallest_bytes, position);
        }
    }

    void operator()() {
        live_[turn_ % live_count].replace(allocator_, sizes_[turn_ % size_count], stream_);
        turn_++;
    }

  private:
    static constexpr size_t smallest_bytes = 256, size_count = 4096, live_count = 64;

    Allocator &allocator_;
    CUstream stream_;
    size_t sizes_[size_count];
    Block live_[live_count];
    size_t turn_ = 0;
};
