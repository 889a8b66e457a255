// Tenure, through its public API. The runner preloads libtenure.so, which binds it as a program
// that links it would, and lets any build of it be measured.
#include "allocator.hpp"
#include "tenure_check.hpp"

namespace {

class Tenure final : public Allocator {
  public:
    explicit Tenure(const std::string &variant) : promises_streams_(variant != "plain") {
        if (variant != "tenant")
            return;
        // As the adapters allocate for their libraries.
        options_.size = sizeof options_;
        options_.flags = TENURE_AS_TENANT;
        options_.alignment = 512;
        check(tenure_owner_create(&options_.owner, "library"));
    }

    void *allocate(size_t bytes, CUstream stream) override {
        void *block;
        tenure_status status =
            options_.owner ? tenure_alloc_with(&block, bytes, TENURE_DEVICE, stream, &options_)
                           : tenure_alloc(&block, bytes, TENURE_DEVICE, stream);
        if (status != TENURE_OUT_OF_MEMORY)
            check(status);
        return block;
    }

    void free(void *block, size_t, CUstream stream) override {
        check(tenure_free(block, stream));
    }

    void add_stream(CUstream stream) override {
        if (promises_streams_)
            check(tenure_stream_promise(stream));
    }

    void empty() override {
        check(tenure_trim());
        check(tenure_reset_peaks());
    }

    void empty_and_limit(size_t bytes) override {
        empty();
        check(tenure_set_option("device_limit", std::to_string(bytes).c_str()));
    }

    std::optional<size_t> peak_reserved_bytes() override {
        tenure_stats stats{};
        stats.size = sizeof stats;
        check(tenure_get_stats(TENURE_DEVICE, 0, &stats));
        return stats.peak_reserved_bytes;
    }

  private:
    const bool promises_streams_;
    tenure_alloc_options options_{};
};

} // namespace

Allocator *create_allocator(const std::string &variant) {
    return new Tenure(variant);
}
