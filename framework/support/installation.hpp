#pragma once

#include <string>

namespace ferry::support {

/// The installation's folders, derived from the location of the running code so that the tree can be moved.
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
