#pragma once

#include "endpoint.hpp"

namespace ferry::ugni {

struct Remote {
    aries::NicId nic;
};

class Port {
public:
    explicit Port(Device device) : device_{std::move(device)} {}
    Port(const Port&) = delete;
    Port& operator=(const Port&) = delete;
    ~Port();

    Endpoint& connect(const Remote& remote, std::uint32_t worker, void* link) {
        return endpoints_.emplace_back(device_, remote.nic, worker, link);
    }
    bool release(void* link);
    void watch(const ferry_btl_key&, bool watches) { device_.nic.watch_memory(device_.worker, watches); }
    int progress() noexcept;
    int check() noexcept;
    [[nodiscard]] int descriptor() const { return device_.domain.descriptor(); }
    bool arm() noexcept;

private:
    int take_arrivals();
    void on_datagram(kit::Bytes datagram);
    int take_completions();

    Device device_;
    std::list<Endpoint> endpoints_;
};

}  // namespace ferry::ugni
