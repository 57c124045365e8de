// An endpoint's life, and the completion of its operations.
#include "endpoint.hpp"

#include <cstring>

#include "job.hpp"

namespace ferry::fi {
namespace {

constinit fi_ops_ep table{.size = sizeof(fi_ops_ep),
                          .cancel = entry<Endpoint, &Endpoint::cancel>,
                          .getopt = entry<Endpoint, &Endpoint::get_option>,
                          .setopt = entry<Endpoint, &Endpoint::set_option>,
                          .tx_ctx = absent,
                          .rx_ctx = absent,
                          .rx_size_left = absent,
                          .tx_size_left = absent};

constinit fi_ops_cm name_table{.size = sizeof(fi_ops_cm),
                               .setname = absent,
                               .getname = entry<Endpoint, &Endpoint::get_name>,
                               .getpeer = absent,
                               .connect = absent,
                               .listen = absent,
                               .accept = absent,
                               .reject = absent,
                               .shutdown = absent,
                               .join = absent};

// Open MPI opens its endpoints on one domain, and asks for automatic progress only in the info of one.
bool progresses_itself(const Domain& domain, const fi_info& info) {
    return domain.progresses_itself() ||
           (info.domain_attr != nullptr && info.domain_attr->data_progress == FI_PROGRESS_AUTO);
}

ferry_context* create_context(bool has_progress_thread, bool has_hmem) {
    const ferry_bootstrap job = describe_job();
    std::vector<ferry_setting> settings;
    if (!has_hmem) {
        settings.push_back({"accelerator", "^cuda"});
    }
    if (has_progress_thread) {
        settings.push_back({"btl_base_progress_thread", "on"});
    }
    ferry_context_options options{};
    options.struct_size = sizeof options;
    options.bootstrap = &job;
    options.settings = settings.data();
    options.setting_count = settings.size();
    ferry_context* context = nullptr;
    const ferry_status status = ferry_context_create(&options, &context);
    if (status < 0) {
        alert(("cannot open an endpoint: " + std::string{ferry_last_error()}).c_str());
    }
    check(status);
    return context;
}

void check_option(int level, int option, const void* value, std::size_t size) {
    require(level == FI_OPT_ENDPOINT && option == FI_OPT_MIN_MULTI_RECV, FI_ENOPROTOOPT,
            "ferry's only option is FI_OPT_MIN_MULTI_RECV");
    require(value != nullptr && size >= sizeof(std::size_t), FI_EINVAL, "FI_OPT_MIN_MULTI_RECV is a size_t");
}

}  // namespace

Endpoint::Endpoint(Domain& domain, const fi_info& info, void* context)
    : Object{FI_CLASS_EP, context, operations_of<Endpoint>},
      mutex_{domain.shares_endpoints()},
      transmit_{info.tx_attr != nullptr ? info.tx_attr->op_flags : 0},
      receive_{info.rx_attr != nullptr ? info.rx_attr->op_flags : 0},
      injected_{{{{injected, 0, FERRY_DONE}, this, FI_MSG | FI_SEND},
                 {{injected, 0, FERRY_DONE}, this, FI_TAGGED | FI_SEND}}},
      longest_backlog_{info.tx_attr != nullptr ? info.tx_attr->size : 0},
      capabilities_{granted_capabilities(info.caps)},
      domain_{use(domain)} {
    if (const std::string reason = why_not(info); !reason.empty()) {
        throw Failure{FI_EINVAL, reason};
    }
    ops = &table;
    cm = &name_table;
    msg = &message_table;
    tagged = &tagged_table;
    rma = &rma_table;
    atomic = &atomic_table;

    context_.reset(create_context(progresses_itself(domain, info), (capabilities_ & FI_HMEM) != 0));
    check(ferry_short_address(context_.get(), name_.data()));
    ferry_worker* created = nullptr;
    // An MPI program may probe, or cancel a receive, after the source has finalised.
    check(ferry_worker_create(context_.get(), FERRY_WORKER_HOST_ONLY | FERRY_WORKER_KEEPS_RECEIVES, &created));
    worker_.reset(created);
    if (!domain.announces_devices()) {
        expect_devices();
    }
    check(ferry_set_handler(worker(), write_notice, notified, this));
    check(ferry_set_error_handler(
        worker(), [](void*, ferry_peer, ferry_status, const char* text) { warn(text); }, nullptr));
}

Endpoint::~Endpoint() {
    detach();
    is_closing_ = true;
    // Closing discards the operations under way, but those that have completed may still need time to leave.
    const int linger = linger_ms();
    while (linger < 0 && !backlogs_.empty()) {
        ferry_wait_any(worker(), FERRY_FOREVER);
    }
    backlogs_.clear();
    bool transmits = false;
    for (const Operation* operation = active_.newer; operation != &active_; operation = operation->newer) {
        transmits = transmits || (operation->report.flags & FI_RECV) == 0;
    }
    ferry_worker* const ending = worker_.release();
    const ferry_status status = linger < 0  ? ferry_worker_destroy_within(ending, FERRY_FOREVER)
                                : transmits ? ferry_worker_destroy_within(ending, std::int64_t{linger} * 1'000'000)
                                            : ferry_worker_destroy(ending);
    if (status < 0) {
        warn(ferry_last_error());
    }
}

void Endpoint::detach() noexcept {
    for_each_waitable([this](Waitable& waitable) { waitable.remove(*this); });
    domain_->remove(*this);
    transmit_.queue.reset();
    receive_.queue.reset();
    counters_ = {};
}

template <class Visit>
void Endpoint::for_each_waitable(Visit visit) const {
    for (const Side* side : {&transmit_, &receive_}) {
        if (side->queue) {
            visit(side->queue->waitable);
        }
    }
    for (const Use<Counter>& counter : counters_) {
        if (counter) {
            visit(counter->waitable);
        }
    }
}

// ---- Control ----

int Endpoint::bind(struct fid* other, std::uint64_t flags) {
    const Turn turn{*this};
    require(permitted_ == 0, FI_EOPBADSTATE, "an endpoint is bound before it is enabled");
    const auto of_this_domain = [&](auto& object) -> auto& {
        require(&object.domain() == domain_.get(), FI_EDOMAIN, "the object to bind belongs to another domain");
        return object;
    };
    switch (other->fclass) {
        case FI_CLASS_AV:
            require(!peers_, FI_EINVAL, "the endpoint has an address vector already");
            peers_.emplace(of_this_domain(object_of<AddressVector>(other)), *context_);
            break;
        case FI_CLASS_CQ: bind_queue(of_this_domain(object_of<CompletionQueue>(other)), flags); break;
        case FI_CLASS_CNTR: bind_counter(of_this_domain(object_of<Counter>(other)), flags); break;
        case FI_CLASS_EQ: break;  // it has no events for one
        default: refuse(FI_EINVAL, "that kind of object does not bind to an endpoint");
    }
    return 0;
}

void Endpoint::bind_queue(CompletionQueue& queue, std::uint64_t flags) {
    allow_flags(flags, FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION);
    require((flags & (FI_TRANSMIT | FI_RECV)) != 0, FI_EBADFLAGS, "a queue is bound with FI_TRANSMIT or FI_RECV");
    require(((flags & FI_TRANSMIT) == 0 || !transmit_.queue) && ((flags & FI_RECV) == 0 || !receive_.queue), FI_EINVAL,
            "that side of the endpoint has a queue already");
    for (const auto& [flag, side] : {std::pair{FI_TRANSMIT, &transmit_}, std::pair{FI_RECV, &receive_}}) {
        if ((flags & flag) != 0) {
            side->queue = use(queue);
            side->unless_selective = (flags & FI_SELECTIVE_COMPLETION) != 0 ? 0 : FI_COMPLETION;
        }
    }
}

void Endpoint::bind_counter(Counter& counter, std::uint64_t flags) {
    allow_flags(flags, FI_SEND | FI_RECV | FI_READ | FI_WRITE);
    require(std::ranges::none_of(
                counted_kinds, [&](std::uint64_t kind) { return (flags & kind) != 0 && counter_for(kind) != nullptr; }),
            FI_EINVAL, "the endpoint has a counter for that kind of operation already");
    for (std::size_t index = 0; index < counters_.size(); ++index) {
        if ((flags & counted_kinds.at(index)) != 0) {
            counters_.at(index) = use(counter);
        }
    }
}

void Endpoint::enable() {
    bool is_new = false;
    if (const Turn turn{*this}; permitted_ == 0) {
        require(peers_.has_value(), FI_ENOAV, "the endpoint has no address vector");
        require((transmit_.queue || (capabilities_ & (FI_SEND | FI_READ | FI_WRITE)) == 0) &&
                    (receive_.queue || (capabilities_ & FI_RECV) == 0),
                FI_ENOCQ, "the endpoint's transmit or receive side has no completion queue");
        permitted_ = capabilities_;
        is_new = true;
    }
    // Without the endpoint's lock, which comes after the domain's and a Waitable's.
    if (is_new) {
        domain_->add(*this);
    }
    for_each_waitable([this](Waitable& waitable) { waitable.add(*this); });
}

void Endpoint::expect_devices() {
    if (const Turn turn{*this}; (capabilities_ & FI_HMEM) != 0) {
        check(ferry_worker_allow_devices(worker()));
        expects_devices_ = true;
    }
}

int Endpoint::control(int command, void* argument) {
    if (command == FI_ENABLE) {
        enable();
        return 0;
    }
    if (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG) {
        return -FI_ENOSYS;
    }
    require(argument != nullptr, FI_EINVAL, "the flags are NULL");
    std::uint64_t& flags = *static_cast<std::uint64_t*>(argument);
    const bool transmits = (flags & FI_TRANSMIT) != 0;
    require(transmits != ((flags & FI_RECV) != 0), FI_EINVAL, "the flags must hold one of FI_TRANSMIT and FI_RECV");
    const Turn turn{*this};
    Side& side = transmits ? transmit_ : receive_;
    if (command == FI_GETOPSFLAG) {
        flags = side.op_flags;
    } else {
        allow_flags(flags, transmits ? FI_TRANSMIT | transmit_flags : FI_RECV | receive_flags);
        side.op_flags = flags & ~(FI_TRANSMIT | FI_RECV);
    }
    return 0;
}

int Endpoint::get_name(void* name, std::size_t* size) const {
    const std::size_t room = std::exchange(*size, name_.size());
    std::copy_n(name_.begin(), std::min(room, name_.size()), static_cast<unsigned char*>(name));
    return room < name_.size() ? -FI_ETOOSMALL : 0;
}

void Endpoint::get_option(int level, int option, void* value, std::size_t* size) {
    check_option(level, option, value, *size);
    const Turn turn{*this};
    std::memcpy(value, &min_multi_receive_, *size = sizeof min_multi_receive_);
}

void Endpoint::set_option(int level, int option, const void* value, std::size_t size) {
    check_option(level, option, value, size);
    const Turn turn{*this};
    std::memcpy(&min_multi_receive_, value, sizeof min_multi_receive_);
}

// ---- Progress ----

bool Endpoint::poll_shared() {
    const std::unique_lock lock{mutex_, std::try_to_lock};
    if (!lock) {
        return false;
    }
    if (has_sleepers_) {
        wake_sleepers();
    }
    return ferry_progress(worker()) != 0;
}

void Endpoint::poll_while_waiting() {
    const std::scoped_lock lock{mutex_};
    ferry_progress(worker());
}

void Endpoint::end_waiting() { const Turn turn{*this}; }

bool Endpoint::arm() {
    const std::scoped_lock lock{mutex_};
    has_sleepers_ = mutex_.is_needed();
    return ferry_worker_arm(worker()) == FERRY_DONE;
}

void Endpoint::wake_sleepers() {
    has_sleepers_ = false;
    for_each_waitable([](Waitable& waitable) { waitable.wake(); });
}

// ---- Completion ----

void Endpoint::add_spare() {
    spare_ = &operations_.emplace_back();
    spare_->endpoint = this;
    spare_->older = nullptr;
}

void Endpoint::refuse_operation() const {
    require(permitted_ != 0, FI_EOPBADSTATE, "the endpoint has not been enabled");
    refuse(FI_EOPNOTSUPP, "the endpoint was opened without the capability for this operation");
}

// Negative if the call is to fail, with nothing done. What concerns the peer or its region is left to a completion.
ssize_t Endpoint::refusal(ferry_status status) {
    if (status == FERRY_RETRY) {
        // A program may try again without reading its queue.
        ferry_progress(worker());
        return -FI_EAGAIN;
    }
    if (status == FERRY_ERR_ARGUMENT || status == FERRY_ERR_MISUSE || status == FERRY_ERR_RESOURCE ||
        status == FERRY_ERR_UNSUPPORTED) {
        warn(ferry_last_error());
        return -code_of(status);
    }
    return 0;
}

ssize_t Endpoint::conclude_now(Operation& operation, ferry_status status) {
    const ssize_t result = refusal(status);
    if (result < 0) {
        operation.scatter_to.clear();
        end(operation);
    } else {
        operation.callback(&operation, status);
    }
    return result;
}

void Endpoint::transmitted(ferry_completion* completion, ferry_status status) noexcept {
    auto& operation = static_cast<Operation&>(*completion);
    Endpoint& self = *operation.endpoint;
    if (self.is_closing_) {
        return;
    }
    const std::byte* next = operation.bounce.data();
    for (const iovec& buffer : operation.scatter_to) {
        if (status >= 0) {
            status =
                ferry_copy(self.worker(), buffer.iov_base, std::exchange(next, next + buffer.iov_len), buffer.iov_len);
        }
    }
    operation.scatter_to.clear();
    self.complete(operation.report, status);
    self.end(operation);
}

void Endpoint::fail(Completion completion, ferry_status status) noexcept {
    const std::uint64_t flags = completion.entry.flags;
    // ferry cancels a send whose receiver has closed without taking it.
    completion.error =
        code_of(status == FERRY_ERR_CANCELLED && (flags & FI_RECV) == 0 ? FERRY_ERR_PEER_FAILED : status);
    completion.status = status;
    if (completion.error != FI_ETRUNC && completion.error != FI_ECANCELED) {
        const bool needs_remedy = status == FERRY_ERR_UNREACHABLE && !std::exchange(has_alerted_, true);
        (needs_remedy ? alert : warn)(ferry_last_error());
    }
    side_of(flags).queue->write(completion, ferry_last_error());
    if (Counter* const counter = counter_for(flags)) {
        counter->add(Counter::errors, 1);
    }
}

}  // namespace ferry::fi
