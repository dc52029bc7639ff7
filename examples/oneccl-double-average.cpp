// oneCCL 2021.16 and 2021.17 divide an average twice, at the sizes of intel/torch-xpu-ops#3020.
// It needs two Intel Arc GPUs, real or emulated, and oneCCL in $CCL_ROOT.
//
//   export PATH="$CCL_ROOT/bin:$PATH" LD_LIBRARY_PATH="$CCL_ROOT/lib" I_MPI_ROOT="$CCL_ROOT"
//   export FI_PROVIDER_PATH="$CCL_ROOT/lib" CCL_ZE_LIBRARY_PATH=libze_loader.so.1
//   g++ -std=c++17 -w oneccl-double-average.cpp -o repro -isystem "$CCL_ROOT/include" -L"$CCL_ROOT/lib" -DCCL_ENABLE_SYCL -DCCL_ENABLE_ZE -l:libccl.so.1 -lsycl
//   p2pfuzz emulate -- mpiexec.hydra -launcher fork -localhost 127.0.0.1 -n 2 ./repro
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <oneapi/ccl.hpp>
#include <string>
#include <vector>

constexpr size_t COUNTS[] = {1, 2, 4, 8, 16, 24, 28, 30, 31, 32, 33, 48, 64, 128, 1024};
// These releases also write past a small buffer, so it has room to spare.
constexpr size_t ROOM = 2048;

// Rank 0 leaves its address in a file, and rank 1 waits for it.
ccl::shared_ptr_class<ccl::kvs> meet(int rank) {
    const std::string file = ".address." + std::to_string(getppid());
    ccl::kvs::address_type address;
    if (rank == 0) {
        auto kvs = ccl::create_main_kvs();
        address = kvs->get_address();
        std::ofstream(file).write(address.data(), address.size());
        return kvs;
    }
    while (!std::ifstream(file).read(address.data(), address.size())) usleep(10000);
    unlink(file.c_str());
    return ccl::create_kvs(address);
}

int main() {
    const char *rank_text = std::getenv("PMI_RANK");
    const int rank = rank_text ? std::atoi(rank_text) : 0;
    ccl::init();
    const auto gpu = sycl::platform(sycl::gpu_selector_v).get_devices().at(rank);
    sycl::queue queue(gpu, sycl::property::queue::in_order());
    auto stream = ccl::create_stream(queue);
    auto device = ccl::create_device(gpu);
    auto context = ccl::create_context(queue.get_context());
    auto world = ccl::create_communicator(2, rank, device, context, meet(rank));

    float *data = sycl::malloc_device<float>(ROOM, queue);
    std::map<std::string, std::string> counts_by_outcome;
    for (size_t count : COUNTS) {
        // The average of 2 and 6 is 4.
        std::vector<float> values(count, rank == 0 ? 2 : 6);
        queue.copy(values.data(), data, count).wait();
        ccl::allreduce(data, data, count, ccl::datatype::float32, ccl::reduction::avg, world, stream).wait();
        queue.copy(data, values.data(), count).wait();

        auto all_are = [&](float value) { return values == std::vector<float>(count, value); };
        const char *outcome = all_are(4) ? "right" : all_are(2) ? "divided twice" : "wrong in another way";
        counts_by_outcome[outcome] += " " + std::to_string(count);
    }

    if (rank == 0) {
        for (const auto &[outcome, counts] : counts_by_outcome) {
            std::printf("floats whose average is %s:%s\n", outcome.c_str(), counts.c_str());
        }
        std::fflush(stdout);
    }
    ccl::barrier(world).wait();
    return counts_by_outcome.size() == counts_by_outcome.count("right") ? 0 : 1;
}
