#include "support/installation.hpp"

#include <dlfcn.h>
#include <link.h>

#include <array>
#include <climits>
#include <filesystem>

#include "configured.h"

namespace ferry::support {
namespace {

namespace fs = std::filesystem;

struct Anchor {
    fs::path now;
    fs::path configured;
};

// Locates the running code, which is in libferry.so or linked into a tool.
Anchor find_anchor() {
    Dl_info symbol{};
    link_map* object = nullptr;
    std::array<char, PATH_MAX> origin{};
    std::error_code ignored;
    if (dladdr1(reinterpret_cast<void*>(&version), &symbol, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP) != 0 &&
        object->l_name[0] != '\0' && dlinfo(object, RTLD_DI_ORIGIN, origin.data()) == 0) {
        return {fs::canonical(origin.data() / fs::path{object->l_name}.filename(), ignored).parent_path(),
                FERRY_LIBDIR};
    }
    return {fs::read_symlink("/proc/self/exe", ignored).parent_path(), FERRY_BINDIR};
}

std::string tidy(const fs::path& path) {
    const fs::path normal = path.lexically_normal();
    return normal.has_filename() ? normal : normal.parent_path();
}

}  // namespace

Installation find_installation() {
    const Anchor anchor = find_anchor();
    std::error_code ignored;

    // A build tree has bin/, lib/ and etc/ too, but libtool keeps the real files in .libs/ below them.
    const fs::path top = (anchor.now.filename() == ".libs" ? anchor.now.parent_path() : anchor.now).parent_path();
    if (fs::is_directory(top / "lib/ferry/.libs", ignored)) {
        return {top,        top / "bin", top / "lib/.libs", FERRY_INCLUDEDIR, FERRY_MANDIR, top / "lib/ferry/.libs",
                top / "etc"};
    }

    const bool moved = !anchor.now.empty() && !fs::equivalent(anchor.now, anchor.configured, ignored);
    const auto relocate = [&](const fs::path& configured) {
        const bool under_prefix = *configured.lexically_relative(FERRY_PREFIX).begin() != "..";
        return tidy(moved && under_prefix ? anchor.now / configured.lexically_relative(anchor.configured) : configured);
    };
    return {relocate(FERRY_PREFIX),     relocate(FERRY_BINDIR), relocate(FERRY_LIBDIR),
            relocate(FERRY_INCLUDEDIR), relocate(FERRY_MANDIR), relocate(FERRY_LIBDIR "/ferry"),
            relocate(FERRY_SYSCONFDIR)};
}

const char* version() { return FERRY_VERSION; }

}  // namespace ferry::support
