/* Runs the pipeline on several threads, at many sizes, and checks each answer against the CPU's. */
#include "../common/example.h"
#include "pipeline.cuh"

#include <atomic>
#include <cstdio>

constexpr int COUNTS[] = {0, 1, 1000, 4096, 65536, 1000003};

static std::atomic<int> wrong_sums;

static void run_thread(int index, void *)
{
    try {
        for (const int count : COUNTS) {
            const std::vector<unsigned> values = random_values(count, static_cast<unsigned>(index));
            gpuctxx::array<unsigned> on_device(values.size());
            on_device.upload(values.data(), values.size());
            if (sum_smaller_evens(on_device.data(), count) != sum_smaller_evens_on_cpu(values))
                wrong_sums++;
        }
    } catch (const std::exception &error) {
        die("%s", error.what());
    }
}

int main(int argc, char **argv)
{
    const int threads = example_argument(argc, argv, 1, 8, 256, "[THREADS]");

    example_needs_gpu();
    example_run_threads(threads, run_thread, nullptr);
    std::printf("%d threads, %zu sizes each, %d wrong sums\n", threads, std::size(COUNTS),
                wrong_sums.load());
    return wrong_sums != 0;
}
