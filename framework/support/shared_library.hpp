#pragma once

#include <memory>
#include <string>

namespace ferry::support {

/// A shared object opened through libltdl, with its symbols kept private.
class SharedLibrary {
public:
    /// Throws, with dlerror()'s text, unless every symbol resolves.
    explicit SharedLibrary(const std::string& path);

    /// Null if there is none.
    [[nodiscard]] void* symbol(const std::string& name) const;

private:
    struct Close {
        void operator()(void* handle) const;
    };

    std::unique_ptr<void, Close> handle_;
};

/// False if the symbol is a data object.
bool is_function(void* symbol);

}  // namespace ferry::support
