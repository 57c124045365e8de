// FERRY_FUZZ_TARGET names the target. Its examples are written to the folder FERRY_FUZZ_CORPUS, if that is set.
#include <cstdio>
#include <fstream>

#include "fuzz/targets.hpp"

namespace {

const ferry::fuzz::Target* chosen = nullptr;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] int LLVMFuzzerInitialize(int*, char***) {
    const char* const name = std::getenv("FERRY_FUZZ_TARGET");
    for (const ferry::fuzz::Target* target : ferry::fuzz::targets) {
        if (name == nullptr) {
            std::puts(target->name);
        } else if (std::string_view{name} == target->name) {
            chosen = target;
        }
    }
    if (chosen == nullptr) {
        std::exit(name == nullptr ? 0 : 2);
    }
    // libFuzzer goes on writing to the counters of a plugin that has been unloaded.
    static const ferry::Context keeps_the_plugins = ferry::fuzz::quiet_context({{"btl", "self,smcuda"}});
    if (const char* const corpus = std::getenv("FERRY_FUZZ_CORPUS")) {
        for (int index = 0; const std::string& example : chosen->examples()) {
            std::ofstream{corpus + ("/example-" + std::to_string(index++)), std::ios::binary} << example;
        }
    }
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
    chosen->accepts({data, size});
    return 0;
}
// NOLINTEND(readability-identifier-naming)
