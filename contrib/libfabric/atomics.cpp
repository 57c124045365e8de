// libfabric's atomics, in the terms of ferry_accumulate().
#include "endpoint.hpp"

namespace ferry::fi {
namespace {

using Elements = std::span<const fi_ioc>;

/// The three families of calls.
enum class Form { plain, fetch, compare };

struct Type {
    std::uint32_t id;
    std::size_t size;
};

// In the order of fi_datatype.
constexpr auto types = std::to_array<Type>({{FERRY_INT8, 1},
                                            {FERRY_UINT8, 1},
                                            {FERRY_INT16, 2},
                                            {FERRY_UINT16, 2},
                                            {FERRY_INT32, 4},
                                            {FERRY_UINT32, 4},
                                            {FERRY_INT64, 8},
                                            {FERRY_UINT64, 8},
                                            {FERRY_FLOAT, 4},
                                            {FERRY_DOUBLE, 8}});
static_assert(types.size() == FI_DOUBLE + 1);

// In the order of fi_op.
constexpr auto operations = std::to_array<std::uint32_t>(
    {FERRY_ATOMIC_MIN, FERRY_ATOMIC_MAX, FERRY_ATOMIC_ADD, FERRY_ACCUMULATE_MULTIPLY, FERRY_ATOMIC_LOR,
     FERRY_ATOMIC_LAND, FERRY_ATOMIC_OR, FERRY_ATOMIC_AND, FERRY_ATOMIC_LXOR, FERRY_ATOMIC_XOR, FERRY_ACCUMULATE_READ,
     FERRY_ATOMIC_SWAP, FERRY_ATOMIC_CSWAP, FERRY_ACCUMULATE_CSWAP_NE, FERRY_ACCUMULATE_CSWAP_LE,
     FERRY_ACCUMULATE_CSWAP_LT, FERRY_ACCUMULATE_CSWAP_GE, FERRY_ACCUMULATE_CSWAP_GT, FERRY_ACCUMULATE_MASKED_SWAP});
static_assert(operations.size() == FI_MSWAP + 1);

// The most elements in one call; 0 if there is no such atomic.
std::size_t most_elements(Form form, fi_datatype type, fi_op op) {
    const bool is_bitwise = op == FI_BOR || op == FI_BAND || op == FI_BXOR || op == FI_MSWAP;
    const bool fits_form = (op >= FI_CSWAP) == (form == Form::compare) && (op != FI_ATOMIC_READ || form == Form::fetch);
    const bool exists = type < types.size() && op < operations.size() && (!is_bitwise || type < FI_FLOAT);
    return exists && fits_form ? FERRY_MAX_ACCUMULATE / types[type].size : 0;
}

template <Form Family>
int is_valid(fid_ep*, fi_datatype type, fi_op op, std::size_t* count) noexcept {
    const std::size_t most = most_elements(Family, type, op);
    if (count != nullptr) {
        *count = most;
    }
    return most != 0 ? 0 : -FI_EOPNOTSUPP;
}

/// An atomic, in any of libfabric's forms.
struct Atomic {
    Form form;
    fi_datatype type;
    fi_op op;
    Elements operands;
    Elements compares;
    Elements results;
    Target target;
};

/// A list of elements as a list of bytes.
class Array {
public:
    Array(Elements parts, std::size_t element_size) : parts_{parts.size()} {
        for (std::size_t index = 0; index < parts_; ++index) {
            require(parts[index].count <= FERRY_MAX_ACCUMULATE, FI_EMSGSIZE, "the atomic has too many elements");
            buffers_[index] = {parts[index].addr, parts[index].count * element_size};
            count_ += parts[index].count;
        }
    }

    [[nodiscard]] std::size_t count() const { return count_; }
    [[nodiscard]] Buffers buffers() const { return {buffers_.data(), parts_}; }

private:
    std::array<iovec, iov_limit>
        buffers_;  // NOLINT(*-member-init): clearing it would take as long as the atomic's post
    std::size_t parts_;
    std::size_t count_ = 0;
};

constexpr std::uint64_t kind_of(Form form) { return FI_ATOMIC | (form == Form::plain ? FI_WRITE : FI_READ); }

ssize_t post(Endpoint& endpoint, const Atomic& atomic, Report report) {
    const std::size_t most = most_elements(atomic.form, atomic.type, atomic.op);
    require(most != 0, FI_EOPNOTSUPP, "ferry has no atomic of this type and operation; see fi_atomicvalid()");
    const Type type = types[atomic.type];
    const Array operands{atomic.op != FI_ATOMIC_READ ? atomic.operands : Elements{}, type.size};
    const Array compares{atomic.compares, type.size};
    const Array results{atomic.results, type.size};
    const std::size_t count = atomic.op != FI_ATOMIC_READ ? operands.count() : results.count();
    require(count <= most, FI_EMSGSIZE, "the atomic has too many elements");
    require((atomic.form != Form::compare || compares.count() == count) &&
                (atomic.form == Form::plain || results.count() == count),
            FI_EINVAL, "the arrays of an atomic differ in length");
    require(atomic.form == Form::plain ||
                std::ranges::none_of(results.buffers(),
                                     [](const iovec& part) { return part.iov_base == nullptr && part.iov_len != 0; }),
            FI_EINVAL, "the result of an atomic is NULL");
    return endpoint.accumulate({operations[atomic.op], type.id, count, nullptr, nullptr, nullptr}, operands.buffers(),
                               compares.buffers(), results.buffers(), atomic.target, report);
}

ssize_t post_usual(Endpoint& endpoint, const Atomic& atomic, void* context) {
    return post(endpoint, atomic, {context, endpoint.usual_flags(kind_of(atomic.form))});
}

ssize_t post_message(Endpoint& endpoint, Form form, const fi_msg_atomic& message, Elements compares, Elements results,
                     std::uint64_t flags) {
    allow_flags(flags, transmit_flags | FI_MORE | kind_of(form));
    require(message.rma_iov_count == 1 && message.rma_iov != nullptr, FI_EINVAL, "an atomic has one remote buffer");
    const Elements operands =
        message.op != FI_ATOMIC_READ ? checked_list(message.msg_iov, message.iov_count) : Elements{};
    return post(endpoint,
                {form,
                 message.datatype,
                 message.op,
                 operands,
                 compares,
                 results,
                 {message.addr, message.rma_iov->addr, message.rma_iov->key}},
                {message.context, endpoint.given_flags(kind_of(form), flags)});
}

ssize_t plain_vector(Endpoint& endpoint, const fi_ioc* operands, void**, std::size_t count, fi_addr_t peer,
                     std::uint64_t offset, std::uint64_t key, fi_datatype type, fi_op op, void* context) {
    return post_usual(endpoint, {Form::plain, type, op, checked_list(operands, count), {}, {}, {peer, offset, key}},
                      context);
}

ssize_t plain(Endpoint& endpoint, const void* operands, std::size_t count, void*, fi_addr_t peer, std::uint64_t offset,
              std::uint64_t key, fi_datatype type, fi_op op, void* context) {
    const fi_ioc all{const_cast<void*>(operands), count};
    return plain_vector(endpoint, &all, nullptr, 1, peer, offset, key, type, op, context);
}

ssize_t plain_message(Endpoint& endpoint, const fi_msg_atomic* message, std::uint64_t flags) {
    return post_message(endpoint, Form::plain, *message, {}, {}, flags);
}

ssize_t inject(Endpoint& endpoint, const void* operands, std::size_t count, fi_addr_t peer, std::uint64_t offset,
               std::uint64_t key, fi_datatype type, fi_op op) {
    const fi_ioc all{const_cast<void*>(operands), count};
    return post(endpoint, {Form::plain, type, op, {&all, 1}, {}, {}, {peer, offset, key}},
                {nullptr, kind_of(Form::plain)});
}

ssize_t fetch_vector(Endpoint& endpoint, const fi_ioc* operands, void**, std::size_t count, fi_ioc* results, void**,
                     std::size_t result_count, fi_addr_t peer, std::uint64_t offset, std::uint64_t key,
                     fi_datatype type, fi_op op, void* context) {
    return post_usual(endpoint,
                      {Form::fetch,
                       type,
                       op,
                       checked_list(operands, op != FI_ATOMIC_READ ? count : 0),
                       {},
                       checked_list(results, result_count),
                       {peer, offset, key}},
                      context);
}

ssize_t fetch(Endpoint& endpoint, const void* operands, std::size_t count, void*, void* results, void*, fi_addr_t peer,
              std::uint64_t offset, std::uint64_t key, fi_datatype type, fi_op op, void* context) {
    const fi_ioc given{const_cast<void*>(operands), count};
    fi_ioc fetched{results, count};
    return fetch_vector(endpoint, &given, nullptr, 1, &fetched, nullptr, 1, peer, offset, key, type, op, context);
}

ssize_t fetch_message(Endpoint& endpoint, const fi_msg_atomic* message, fi_ioc* results, void**, std::size_t count,
                      std::uint64_t flags) {
    return post_message(endpoint, Form::fetch, *message, {}, checked_list(results, count), flags);
}

ssize_t compare_vector(Endpoint& endpoint, const fi_ioc* operands, void**, std::size_t count, const fi_ioc* compares,
                       void**, std::size_t compare_count, fi_ioc* results, void**, std::size_t result_count,
                       fi_addr_t peer, std::uint64_t offset, std::uint64_t key, fi_datatype type, fi_op op,
                       void* context) {
    return post_usual(endpoint,
                      {Form::compare,
                       type,
                       op,
                       checked_list(operands, count),
                       checked_list(compares, compare_count),
                       checked_list(results, result_count),
                       {peer, offset, key}},
                      context);
}

ssize_t compare(Endpoint& endpoint, const void* operands, std::size_t count, void*, const void* compares, void*,
                void* results, void*, fi_addr_t peer, std::uint64_t offset, std::uint64_t key, fi_datatype type,
                fi_op op, void* context) {
    const fi_ioc given{const_cast<void*>(operands), count};
    const fi_ioc compared{const_cast<void*>(compares), count};
    fi_ioc fetched{results, count};
    return compare_vector(endpoint, &given, nullptr, 1, &compared, nullptr, 1, &fetched, nullptr, 1, peer, offset, key,
                          type, op, context);
}

ssize_t compare_message(Endpoint& endpoint, const fi_msg_atomic* message, const fi_ioc* compares, void**,
                        std::size_t compare_count, fi_ioc* results, void**, std::size_t result_count,
                        std::uint64_t flags) {
    return post_message(endpoint, Form::compare, *message, checked_list(compares, compare_count),
                        checked_list(results, result_count), flags);
}

}  // namespace

int query_atomic(fid_domain*, fi_datatype type, fi_op op, fi_atomic_attr* attributes, std::uint64_t flags) noexcept {
    if (flags != 0 && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC) {
        return (flags & FI_TAGGED) != 0 ? -FI_EOPNOTSUPP : -FI_EBADFLAGS;
    }
    const std::size_t most = most_elements(flags == 0                 ? Form::plain
                                           : flags == FI_FETCH_ATOMIC ? Form::fetch
                                                                      : Form::compare,
                                           type, op);
    if (most != 0 && attributes != nullptr) {
        *attributes = {most, types[type].size};
    }
    return most != 0 ? 0 : -FI_EOPNOTSUPP;
}

constinit fi_ops_atomic atomic_table{.size = sizeof(fi_ops_atomic),
                                     .write = entry<Endpoint, plain>,
                                     .writev = entry<Endpoint, plain_vector>,
                                     .writemsg = entry<Endpoint, plain_message>,
                                     .inject = entry<Endpoint, inject>,
                                     .readwrite = entry<Endpoint, fetch>,
                                     .readwritev = entry<Endpoint, fetch_vector>,
                                     .readwritemsg = entry<Endpoint, fetch_message>,
                                     .compwrite = entry<Endpoint, compare>,
                                     .compwritev = entry<Endpoint, compare_vector>,
                                     .compwritemsg = entry<Endpoint, compare_message>,
                                     .writevalid = is_valid<Form::plain>,
                                     .readwritevalid = is_valid<Form::fetch>,
                                     .compwritevalid = is_valid<Form::compare>};

}  // namespace ferry::fi
