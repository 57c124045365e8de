#include "support/shared_library.hpp"

#include <dlfcn.h>
#include <link.h>
#include <ltdl.h>

#include <cstring>
#include <fstream>
#include <mutex>

#include "support/error.hpp"

namespace ferry::support {
namespace {

std::mutex ltdl_lock;  // libltdl has none of its own

// The loader maps a file without checking its length, so a truncated one would cause SIGBUS.
void refuse_truncated(const std::string& path) {
    std::ifstream file{path, std::ios::binary};
    ElfW(Ehdr) header{};
    if (!file.read(reinterpret_cast<char*>(&header), sizeof header) ||
        std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) {
        return;
    }
    const auto length = static_cast<std::uint64_t>(file.seekg(0, std::ios::end).tellg());
    if (header.e_ehsize == sizeof header &&
        length < header.e_shoff + std::uint64_t{header.e_shnum} * header.e_shentsize) {
        throw error(FERRY_ERR_CONFIGURATION, "the file is truncated");
    }
}

}  // namespace

SharedLibrary::SharedLibrary(const std::string& path) {
    refuse_truncated(path);
    const std::scoped_lock lock{ltdl_lock};
    // libltdl binds lazily and reports every failure as "file not found", so try dlopen() first.
    const std::unique_ptr<void, int (*)(void*)> trial{dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL), dlclose};
    if (!trial) {
        std::string_view reason = dlerror();
        if (reason.starts_with(path + ": ")) {
            reason.remove_prefix(path.size() + 2);
        }
        throw error(FERRY_ERR_CONFIGURATION, "{}", reason);
    }
    if (lt_dlinit() != 0) {
        throw error(FERRY_ERR_SYSTEM, "libltdl cannot start: {}", lt_dlerror());
    }
    lt_dladvise advice = nullptr;
    if (lt_dladvise_init(&advice) == 0 && lt_dladvise_local(&advice) == 0) {
        handle_.reset(lt_dlopenadvise(path.c_str(), advice));
    }
    lt_dladvise_destroy(&advice);
    if (!handle_) {
        const std::string reason = lt_dlerror();
        lt_dlexit();
        throw error(FERRY_ERR_CONFIGURATION, "{}", reason);
    }
}

void* SharedLibrary::symbol(const std::string& name) const {
    const std::scoped_lock lock{ltdl_lock};
    return lt_dlsym(static_cast<lt_dlhandle>(handle_.get()), name.c_str());
}

bool is_function(void* symbol) {
    Dl_info place{};
    ElfW(Sym)* entry = nullptr;
    return dladdr1(symbol, &place, reinterpret_cast<void**>(&entry), RTLD_DL_SYMENT) == 0 || entry == nullptr ||
           ELF64_ST_TYPE(entry->st_info) != STT_OBJECT;
}

void SharedLibrary::Close::operator()(void* handle) const {
    const std::scoped_lock lock{ltdl_lock};
    lt_dlclose(static_cast<lt_dlhandle>(handle));
    lt_dlexit();
}

}  // namespace ferry::support
