/* A worker of whole_jobs.py: an ordinary Thrust program, which groups so many million keys.
 *
 * It reads "time SIZE" or "try SIZE", and prints a step's seconds and its result, or null if the
 * memory ran out. */
#include <chrono>
#include <iostream>
#include <new>
#include <string>

#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/sequence.h>
#include <thrust/sort.h>
#include <thrust/tabulate.h>

namespace {

constexpr double SHARES[] = {0.45, 0.8, 0.3, 0.95, 0.6, 1.0};
constexpr size_t GROUPS = 100000;
constexpr int TIMED_ROUNDS = 2;

struct Group {
    __host__ __device__ unsigned operator()(size_t index) const {
        return static_cast<unsigned>(index * 2654435761u % GROUPS);
    }
};

unsigned step(size_t count) {
    thrust::device_vector<unsigned> keys(count), values(count), groups(GROUPS), sums(GROUPS);
    thrust::tabulate(keys.begin(), keys.end(), Group());
    thrust::sequence(values.begin(), values.end());
    thrust::sort_by_key(keys.begin(), keys.end(), values.begin());
    thrust::reduce_by_key(keys.begin(), keys.end(), values.begin(), groups.begin(), sums.begin());
    return thrust::reduce(sums.begin(), sums.end());
}

unsigned take_round(size_t millions) {
    unsigned result = 0;
    for (double share : SHARES)
        result += step(static_cast<size_t>(share * 1e6) * millions);
    return result;
}

void run(size_t millions, bool timed) {
    unsigned result = take_round(millions);
    auto start = std::chrono::steady_clock::now();
    for (int round = 0; timed && round < TIMED_ROUNDS; round++)
        result = take_round(millions);
    std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    double steps = TIMED_ROUNDS * std::size(SHARES);
    std::cout << "[" << taken.count() / steps << ", " << result << "]" << std::endl;
}

} // namespace

int main() {
    std::cout << "ready" << std::endl;
    std::string how;
    for (size_t millions; std::cin >> how >> millions;) {
        try {
            run(millions, how == "time");
        } catch (const std::bad_alloc &) {
            std::cout << "null" << std::endl;
        }
    }
}
