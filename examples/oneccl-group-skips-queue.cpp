// A grouped send doesn't wait for earlier work on its in-order queue. An ungrouped one does.
// Needs only oneCCL, installed in $CCL_ROOT. With the argument `ungrouped`, it passes.
//
//   export PATH="$CCL_ROOT/bin:$PATH" LD_LIBRARY_PATH="$CCL_ROOT/lib" I_MPI_ROOT="$CCL_ROOT"
//   export OCL_ICD_FILENAMES="$CCL_ROOT/lib/libintelocl.so" CCL_ZE_ENABLE=0 CCL_KVS_IFACE=lo
//   export FI_PROVIDER=tcp FI_TCP_IFACE=lo FI_PROVIDER_PATH="$CCL_ROOT/lib" I_MPI_FABRICS=shm
//   g++ -std=c++17 oneccl-group-skips-queue.cpp -o repro -isystem "$CCL_ROOT/include" -L"$CCL_ROOT/lib" -DCCL_ENABLE_SYCL -DCCL_ENABLE_ZE -DSYCL_DISABLE_FSYCL_SYCLHPP_WARNING -l:libccl.so.1 -lsycl
//   mpiexec.hydra -launcher fork -localhost 127.0.0.1 -n 2 ./repro
#include <fstream>
#include <unistd.h>
#include <oneapi/ccl.hpp>

const int rank = atoi(getenv("PMI_RANK") ?: "0");

// Rank 0 leaves its address in a file.
ccl::communicator connect(sycl::queue &queue) {
  auto file = ".address." + std::to_string(getppid());
  auto kvs = rank == 0 ? ccl::create_main_kvs() : nullptr;
  auto address = kvs ? kvs->get_address() : ccl::kvs::address_type();
  if (kvs) std::ofstream(file).write(address.data(), address.size());
  while (!kvs) {
    if (std::ifstream(file).read(address.data(), address.size())) kvs = ccl::create_kvs(address);
    usleep(10000);
  }
  auto device = ccl::create_device(queue.get_device());
  auto world = ccl::create_communicator(2, rank, device, ccl::create_context(queue.get_context()), kvs);
  unlink(file.c_str());
  return world;
}

int main(int argc, char **argv) {
  const bool grouped = argc < 2 || argv[1] != std::string("ungrouped");
  alarm(60);
  ccl::init();
  sycl::queue queue(sycl::cpu_selector_v, sycl::property::queue::in_order());
  auto stream = ccl::create_stream(queue);
  auto world = connect(queue);
  const std::vector<ccl::event> no_deps;  // a group keeps a reference, so the default would dangle

  int32_t before = 1, after = 2, got = 0, *data = sycl::malloc_device<int32_t>(1, queue);
  queue.memcpy(data, &before, sizeof before).wait();
  if (rank == 0) {
    queue.submit([](sycl::handler &handler) { handler.host_task([] { sleep(2); }); });  // slow compute
    queue.memcpy(data, &after, sizeof after);
    if (grouped) ccl::group_start();
    auto event = ccl::send(data, 1, ccl::datatype::int32, 1, world, stream, ccl::default_pt2pt_attr, no_deps);
    if (grouped) ccl::group_end();
    event.wait();
  } else {
    ccl::recv(data, 1, ccl::datatype::int32, 0, world, stream).wait();
  }
  queue.memcpy(&got, data, sizeof got).wait();
  if (rank == 1) printf("%s: expected %d, got %d\n", got == after ? "ok" : "FAIL", after, got);
  fflush(stdout);
  ccl::barrier(world, stream).wait();
  return got != after;
}
