// Times a short step, on one thread or many: a warm-up, then the median of several windows.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <future>
#include <thread>
#include <vector>

using Clock = std::chrono::steady_clock;

constexpr int timed_windows = 9;
constexpr int thread_count = 8;

inline double nanoseconds_since(Clock::time_point start) {
    return std::chrono::duration<double, std::nano>(Clock::now() - start).count();
}

inline double median(std::vector<double> samples) {
    auto middle = samples.begin() + samples.size() / 2;
    std::nth_element(samples.begin(), middle, samples.end());
    return *middle;
}

template <class Window> double median_after_warm_up(Window window) {
    window();
    std::vector<double> samples(timed_windows);
    std::generate(samples.begin(), samples.end(), window);
    return median(samples);
}

// The batch hides the cost of reading the clock.
template <int batch = 1024, class Step> double nanoseconds_per_step(Step step) {
    constexpr double window_ns = 10e6;

    return median_after_warm_up([&] {
        auto start = Clock::now();
        for (uint64_t steps = batch;; steps += batch) {
            for (int i = 0; i < batch; i++)
                step();
            if (double elapsed = nanoseconds_since(start); elapsed >= window_ns)
                return elapsed / steps;
        }
    });
}

// Each thread calls make_step(index) and repeats the step that it returns. The threads never pause
// between windows, so every window sees them all contending.
template <class MakeStep>
double million_steps_per_second(MakeStep make_step, std::chrono::milliseconds settling = {}) {
    constexpr std::chrono::milliseconds window{20};
    constexpr int batch = 16; // small, as a contended step takes tens of microseconds

    struct alignas(128) Counter {
        std::atomic<uint64_t> steps{0};
    } counters[thread_count];
    std::atomic<int> started{0};
    std::atomic<bool> stop{false};

    auto wait_for_all = [&] {
        while (started < thread_count && !stop)
            std::this_thread::yield();
    };
    auto repeat = [&](int index) {
        try {
            auto step = make_step(index);
            step();
            started++;
            // Threads that loop on the driver's locks can starve another's set-up for seconds.
            wait_for_all();
            for (uint64_t steps = batch; !stop.load(std::memory_order_relaxed); steps += batch) {
                for (int i = 0; i < batch; i++)
                    step();
                counters[index].steps.store(steps, std::memory_order_relaxed);
            }
        } catch (...) {
            stop = true;
            throw;
        }
    };
    auto total_steps = [&] {
        uint64_t total = 0;
        for (const Counter &counter : counters)
            total += counter.steps.load(std::memory_order_relaxed);
        return total;
    };

    std::vector<std::future<void>> threads;
    for (int index = 0; index < thread_count; index++)
        threads.push_back(std::async(std::launch::async, repeat, index));
    wait_for_all();
    std::this_thread::sleep_for(settling);

    double rate = median_after_warm_up([&] {
        auto start = Clock::now();
        uint64_t before = total_steps();
        std::this_thread::sleep_for(window);
        uint64_t steps = total_steps() - before;
        return 1e3 * steps / nanoseconds_since(start);
    });
    stop = true;
    for (auto &thread : threads)
        thread.get();
    return rate;
}
