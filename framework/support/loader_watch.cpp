#include "support/loader_watch.hpp"

#include <dlfcn.h>
#include <link.h>

#include <array>
#include <climits>
#include <cstring>
#include <memory>
#include <utility>

#include "support/installation.hpp"

namespace ferry::support {

std::uint64_t libraries_loaded() {
    std::uint64_t count = 0;
    dl_iterate_phdr(
        [](dl_phdr_info* library, std::size_t, void* result) {
            *static_cast<std::uint64_t*>(result) = library->dlpi_adds;
            return 1;
        },
        &count);
    return count;
}

void LoaderWatch::arm() {
    static const std::string path_of_marker = find_installation().pkglibdir + "/marker.so";
    trigger();
    // Loading the marker appends it to the list, unless another worker still has it open at an earlier position.
    const std::unique_ptr<void, int (*)(void*)> marker{dlopen(path_of_marker.c_str(), RTLD_LAZY), dlclose};
    std::array<char, PATH_MAX> last{};
    dl_iterate_phdr(
        [](dl_phdr_info* library, std::size_t, void* name) {
            *static_cast<char*>(name) = 0;
            std::strncat(static_cast<char*>(name), library->dlpi_name, PATH_MAX - 1);
            return 0;
        },
        last.data());
    held_ = dlopen(last.data(), RTLD_LAZY | RTLD_NOLOAD);
    if (link_map* map = nullptr; held_ != nullptr && dlinfo(held_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0) {
        watched_ = &map->l_next;
    }
}

void LoaderWatch::trigger() {
    static link_map any{};
    static link_map* const something = &any;
    disarm();
    watched_ = &something;
}

void LoaderWatch::disarm() {
    watched_ = &nothing;
    if (held_ != nullptr) {
        dlclose(std::exchange(held_, nullptr));
    }
}

}  // namespace ferry::support
