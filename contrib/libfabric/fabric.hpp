#pragma once

#include "object.hpp"

namespace ferry::fi {

class Fabric final : public Object<fid_fabric> {
public:
    explicit Fabric(void* context);
};

}  // namespace ferry::fi
