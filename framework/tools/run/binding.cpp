#include "tools/run/binding.hpp"

#include <cstdlib>

#include "support/error.hpp"

namespace ferry::run {
namespace {

// Disables hwloc's plugins: they only find devices, and would double the time to start a job.
class WithoutPlugins {
public:
    WithoutPlugins() { setenv(variable, "", 0); }
    WithoutPlugins(const WithoutPlugins&) = delete;
    WithoutPlugins& operator=(const WithoutPlugins&) = delete;
    ~WithoutPlugins() {
        if (!set_by_user_) {
            unsetenv(variable);
        }
    }

private:
    static constexpr const char* variable = "HWLOC_PLUGINS_PATH";
    bool set_by_user_ = std::getenv(variable) != nullptr;
};

}  // namespace

Binding::Binding(BindTo bind_to, std::uint32_t ranks) : required_{bind_to == BindTo::core} {
    const support::Processors allowed = support::allowed_processors();
    if (bind_to == BindTo::none || (!required_ && ranks > allowed.size())) {
        return;
    }
    const WithoutPlugins hwloc_setting;
    cores_ = topology_.emplace().cores(allowed);
    if (cores_.size() >= ranks) {
        return;
    }
    if (required_) {
        throw support::error(FERRY_ERR_RESOURCE,
                             "--bind-to core needs {} cores, but the usable processors ({}) are on {} cores; start "
                             "fewer ranks, or use --bind-to none",
                             ranks, support::format_processors(allowed), cores_.size());
    }
    topology_.reset();
}

void Binding::apply(std::uint32_t rank) const {
    try {
        if (topology_) {
            topology_->bind(cores_[rank]);
        }
    } catch (const Error&) {
        // Some sandboxes forbid binding, which is no reason to fail a job that did not ask for it.
        if (required_) {
            throw;
        }
    }
}

}  // namespace ferry::run
