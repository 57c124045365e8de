#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "context.hpp"

namespace ferry::openmpi {
class Operation;
}

struct mca_btl_base_endpoint_t {
    opal_proc_t* process;
    ferry_peer peer;
    std::size_t in_place = 0;  // the longest message that is built in the component's buffer; 0 until first contact
    bool gets_need_target = false;
    std::deque<ferry::openmpi::Operation*> backlog{};
};

namespace ferry::openmpi {

using Endpoint = mca_btl_base_endpoint_t;

/// A send or a one-sided access, which waits in its endpoint's backlog while ferry has no room.
class Operation {
public:
    explicit Operation(Endpoint* to) : endpoint{to} {}
    Operation(const Operation&) = delete;
    Operation& operator=(const Operation&) = delete;

    virtual ferry_status post(ferry_worker* worker) = 0;
    /// Tells Open MPI. The operation may be gone afterwards.
    virtual void finish() = 0;

    Endpoint* endpoint;

protected:
    ~Operation() = default;

    /// For what is posted: it leads to finish().
    ferry_completion* completion() { return &record_; }

private:
    struct Record : ferry_completion {
        Operation* operation;
    };

    static void completed(ferry_completion* completion, ferry_status status) noexcept;

    Record record_{{&completed, 0, FERRY_DONE}, this};
};

/// The process's context and worker, shared by all of Open MPI's threads.
///
/// Open MPI sends while it holds locks that its receive callbacks take. So no thread ever waits for the worker: one
/// that finds it busy leaves its operation for the next to get it.
class Transport {
public:
    /// The right to use the worker, if it is free or this thread has it already.
    class Turn {
    public:
        explicit Turn(Transport& transport) {
            if (opal_using_threads()) {
                lock_ = std::unique_lock{transport.worker_mutex_, std::try_to_lock};
                granted_ = lock_.owns_lock();
                if (granted_ && transport.has_deferred_.load(std::memory_order_acquire)) {
                    transport.adopt_deferred();
                }
            }
        }
        explicit operator bool() const { return granted_; }

    private:
        std::unique_lock<std::recursive_mutex> lock_;
        bool granted_ = true;
    };

    /// Throws if ferry cannot start.
    explicit Transport(mca_btl_base_module_t& module);

    [[nodiscard]] mca_btl_base_module_t* module() const { return &module_; }
    [[nodiscard]] ferry_context* context() const { return context_.native(); }
    /// Only during a Turn.
    [[nodiscard]] ferry_worker* worker() const { return context_.worker(); }

    /// Null if the process does not use this BTL; throws if no component reaches it. The endpoint lives as long as the
    /// transport.
    Endpoint* add_peer(opal_proc_t& process);
    /// True if the operation is done already, in which case finish() is left to the caller.
    bool submit(Operation& operation);
    int progress() {
        return opal_using_threads() || !backlogged_.empty() ? progress_with_backlogs() : ferry_progress(worker());
    }

    /// Ends the worker. Open MPI hears nothing from now on, since its receivers are gone.
    void close();
    [[nodiscard]] bool is_open() const { return worker() != nullptr; }

    void report_errors_to(mca_btl_base_module_error_cb_fn_t listener) { listener_ = listener; }
    /// Ends the job: ob1 cannot recover, and osc/rdma ignores the status of an access.
    [[noreturn]] void fail(const Endpoint* endpoint, const std::string& reason) const;

private:
    int progress_with_backlogs();
    void adopt_deferred();
    void hold_back(Operation& operation);
    ferry_status post(Operation& operation) const;
    int drain_backlogs();

    mca_btl_base_module_t& module_;
    mca_btl_base_module_error_cb_fn_t listener_ = nullptr;

    std::mutex mutex_;  // for the next three; never held over a call into Open MPI
    std::map<std::uint32_t, Endpoint> endpoints_;
    std::vector<Operation*> deferred_;
    std::atomic<bool> has_deferred_ = false;

    std::recursive_mutex worker_mutex_;  // for the rest
    std::vector<Endpoint*> backlogged_;
    bool progressing_ = false;
    Context context_;
};

/// Set from the component's initialisation to the module's end. Open MPI's progress call takes no argument.
inline Transport* transport = nullptr;

}  // namespace ferry::openmpi
