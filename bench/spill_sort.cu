/* A worker of spilling.py: an ordinary Thrust program. A step goes over each of its arrays once, in
 * a new order, and prints its seconds and a sum of its results. */
#include <algorithm>
#include <chrono>
#include <iostream>
#include <random>
#include <string>
#include <vector>

#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/sort.h>
#include <thrust/tabulate.h>
#include <unistd.h>

namespace {

constexpr size_t ARRAYS = 24, KEYS = size_t{1} << 26;

struct Scramble {
    unsigned factor;
    __host__ __device__ unsigned operator()(unsigned index) const {
        return index * factor;
    }
};

unsigned step(std::vector<thrust::device_vector<unsigned>> &arrays, std::mt19937 &lots) {
    unsigned sum = 0;
    std::shuffle(arrays.begin(), arrays.end(), lots);
    for (auto &keys : arrays) {
        if (lots() % 2) {
            thrust::tabulate(keys.begin(), keys.end(), Scramble{static_cast<unsigned>(lots()) | 1});
            thrust::sort(keys.begin(), keys.end());
        }
        sum += thrust::reduce(keys.begin(), keys.begin() + KEYS / 2) + keys.back();
    }
    return sum;
}

} // namespace

int main() {
    std::vector<thrust::device_vector<unsigned>> arrays(ARRAYS);
    std::mt19937 lots;
    std::cout << "ready" << std::endl;
    for (std::string name; std::getline(std::cin, name);) {
        if (name == "pid") {
            std::cout << getpid() << std::endl;
            continue;
        }
        for (auto &keys : arrays)
            keys.resize(KEYS);
        auto start = std::chrono::steady_clock::now();
        unsigned sum = step(arrays, lots);
        std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
        std::cout << "[" << taken.count() << ", " << sum << "]" << std::endl;
    }
}
