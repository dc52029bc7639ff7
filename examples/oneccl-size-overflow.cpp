// oneCCL delivers only the first 256 bytes of a message of 4 GiB + 256 bytes, and reports success.
// It needs two Intel GPUs, real or emulated, and oneCCL 2021.16 or later in $CCL_ROOT. Only the two
// ends of the message are ever touched, so an emulated run takes up little memory.
//
//   export PATH="$CCL_ROOT/bin:$PATH" LD_LIBRARY_PATH="$CCL_ROOT/lib" I_MPI_ROOT="$CCL_ROOT"
//   export FI_PROVIDER_PATH="$CCL_ROOT/lib" CCL_ZE_LIBRARY_PATH=libze_loader.so.1
//   g++ -std=c++17 oneccl-size-overflow.cpp -o repro -isystem "$CCL_ROOT/include" -L"$CCL_ROOT/lib" -DCCL_ENABLE_SYCL -DCCL_ENABLE_ZE -l:libccl.so.1 -lsycl
//   p2pfuzz emulate -- mpiexec.hydra -launcher fork -localhost 127.0.0.1 -n 2 ./repro
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <oneapi/ccl.hpp>
#include <string>
#include <vector>

constexpr size_t COUNT = ((size_t{4} << 30) + 256) / sizeof(float);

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

    float *data = sycl::malloc_device<float>(COUNT, queue);
    float first = rank == 0 ? 1 : -1;
    float last = first;
    queue.copy(&first, data, 1);
    queue.copy(&last, data + COUNT - 1, 1).wait();

    // A group keeps references to these until it ends.
    const std::vector<ccl::event> no_events;
    const auto &attributes = ccl::default_pt2pt_attr;
    const auto type = ccl::datatype::float32;
    ccl::group_start();
    if (rank == 0) {
        ccl::send(data, COUNT, type, 1, world, stream, attributes, no_events);
    } else {
        ccl::recv(data, COUNT, type, 0, world, stream, attributes, no_events);
    }
    ccl::group_end();

    queue.copy(data, &first, 1);
    queue.copy(data + COUNT - 1, &last, 1).wait();
    const bool arrived = first == 1 && last == 1;
    if (rank == 1) {
        std::printf("%s: sent 1 and 1 at the ends, got %g and %g\n", arrived ? "ok" : "FAIL", first, last);
        std::fflush(stdout);
    }
    ccl::barrier(world).wait();
    return arrived ? 0 : 1;
}
