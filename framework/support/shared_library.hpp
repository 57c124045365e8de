#pragma once

#include <memory>
#include <string>

namespace ferry::support {

/// A shared object opened through libltdl, with its symbols kept private.
class SharedLibrary {
public:
    /// Throws, with the loader's own words, unless every symbol resolves.
    explicit SharedLibrary(const std::string& path);

    /// Null if there is none.
    [[nodiscard]] void* symbol(const std::string& name) const;

private:
    struct Close {
        void operator()(void* handle) const;
    };

    std::unique_ptr<void, Close> handle_;
};

/// Whether a symbol may be called.
bool is_function(void* symbol);

}  // namespace ferry::support
