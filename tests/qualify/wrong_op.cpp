// Preloaded, this makes oneCCL's all-reduce on host memory misbehave in the way that SABOTAGE names.

#include <dlfcn.h>

#include <cstddef>
#include <cstdlib>
#include <string_view>

// ccl::allreduce without a stream. Declaring it by its symbol saves compiling oneCCL's headers.
#define ALLREDUCE \
    "_ZN3ccl2v19allreduceEPKvPvmNS0_8datatypeENS0_9reductionERKNS0_12communicatorE" \
    "RKNS0_14allreduce_attrERKSt6vectorINS0_5eventESaISD_EE"

enum Reduction : int { sum, prod, min, max };

// `event` is where the result goes, and the last three are references.
void* allreduce(void* event, const void* input, void* output, size_t count, int datatype,
                Reduction op, void* communicator, void* attributes, void* after) asm(ALLREDUCE);

void* allreduce(void* event, const void* input, void* output, size_t count, int datatype,
                Reduction op, void* communicator, void* attributes, void* after) {
    static auto real = reinterpret_cast<decltype(&allreduce)>(
        dlsym(dlopen("libccl.so.1", RTLD_NOW | RTLD_NOLOAD), ALLREDUCE));
    std::string_view sabotage = std::getenv("SABOTAGE");
    if (sabotage == "wrong_maximum" ? op == max : count <= 4) op = op == min ? max : min;
    return real(event, input, output, count, datatype, op, communicator, attributes, after);
}
