#pragma once

#include <string>

namespace ferry::support {

/// Where ferry's files are now. They are found from the running code, so that the tree can be moved.
struct Installation {
    std::string prefix;
    std::string bindir;
    std::string libdir;
    std::string incdir;
    std::string mandir;
    std::string pkglibdir;
    std::string sysconfdir;
};

Installation find_installation();

const char* version();

}  // namespace ferry::support
