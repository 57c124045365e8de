// What all of the provider's objects share: their place in libfabric's tables, their errors and their locks.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>

#include <ferry/error.hpp>
#include <ferry/ferry.h>

namespace ferry::fi {

/// Fails a call with one of libfabric's codes, which is positive here.
class Failure : public std::runtime_error {
public:
    Failure(int code, const std::string& reason) : std::runtime_error{reason}, code_{code} {}

    [[nodiscard]] int code() const { return code_; }

private:
    int code_;
};

/// Writes a warning to libfabric's log.
void warn(const char* text) noexcept;
/// Writes to standard error too. It is for what the user must remedy, since runtimes show only the code.
void alert(const char* text) noexcept;
/// The value of FI_FERRY_LINGER.
int linger_ms() noexcept;

int code_of(ferry_status status);
/// For a catch block: logs the exception, and returns its negated code.
[[gnu::cold]] int result_of_exception() noexcept;

inline void check(ferry_status status) {
    if (status < 0) [[unlikely]] {
        throw Error{status, ferry_last_error()};
    }
}

[[noreturn, gnu::cold, gnu::noinline]] inline void refuse(int code, const char* reason) { throw Failure{code, reason}; }

inline void require(bool holds, int code, const char* reason) {
    if (!holds) [[unlikely]] {
        refuse(code, reason);
    }
}

inline void allow_flags(std::uint64_t flags, std::uint64_t allowed) {
    require((flags & ~allowed) == 0, FI_EBADFLAGS, "the call has a flag that ferry does not support there");
}

/// A mutex that is taken only at the threading levels that need it.
class OptionalMutex {
public:
    explicit OptionalMutex(bool needed) : needed_{needed} {}

    [[nodiscard]] bool is_needed() const { return needed_; }
    [[nodiscard]] bool try_lock() { return !needed_ || mutex_.try_lock(); }
    void lock() {
        if (needed_) [[unlikely]] {
            mutex_.lock();
        }
    }
    void unlock() {
        if (needed_) [[unlikely]] {
            mutex_.unlock();
        }
    }

private:
    bool needed_;
    std::mutex mutex_;
};

/// The base of a class that is one of libfabric's objects, such as a fid_cq. The class may have bind() and control().
template <class Fid>
class Object : public Fid {
public:
    Object(const Object&) = delete;
    Object& operator=(const Object&) = delete;

    /// The objects that were opened from it, or that it is bound to. It cannot be closed before them.
    std::atomic<std::size_t> users{0};

protected:
    Object(std::size_t fclass, void* context, fi_ops& operations) : Fid{} {
        this->fid = {fclass, context, &operations};
    }
    ~Object() = default;
};

struct Release {
    template <class T>
    void operator()(T* object) const {
        --object->users;
    }
};

/// Keeps an object from being closed.
template <class T>
using Use = std::unique_ptr<T, Release>;

template <class T>
Use<T> use(T& object) {
    ++object.users;
    return Use<T>{&object};
}

namespace detail {

template <class Fid>
Fid* fid_type_of(Object<Fid>*);

}  // namespace detail

/// From libfabric's handle to the provider's object.
template <class T, class Handle>
T& object_of(Handle* handle) {
    return static_cast<T&>(*reinterpret_cast<decltype(detail::fid_type_of(static_cast<T*>(nullptr)))>(handle));
}

/// An entry for one of libfabric's tables. It calls Function(object, arguments...), and turns an exception into a
/// result. Function is a member of T, or takes a T first; if it returns nothing, the result is 0.
template <class T, auto Function>
struct Entry {
    template <class Result, class Handle, class... Arguments>
    using Pointer = Result (*)(Handle*, Arguments...);

    template <class Result, class Handle, class... Arguments>
    constexpr operator Pointer<Result, Handle, Arguments...>() const noexcept {  // NOLINT(*-explicit-*)
        return call<Result, Handle, Arguments...>;
    }

private:
    template <class Result, class Handle, class... Arguments>
    static Result call(Handle* handle, Arguments... arguments) noexcept {
        try {
            if constexpr (std::is_void_v<std::invoke_result_t<decltype(Function), T&, Arguments...>>) {
                std::invoke(Function, object_of<T>(handle), arguments...);
                return 0;
            } else {
                return std::invoke(Function, object_of<T>(handle), arguments...);
            }
        } catch (const std::exception&) {
            return static_cast<Result>(result_of_exception());
        }
    }
};

template <class T, auto Function>
inline constexpr Entry<T, Function> entry{};

/// An entry for a call that the provider does not have.
inline constexpr struct Absent {
    template <class Result, class... Arguments>
    using Pointer = Result (*)(Arguments...);

    template <class Result, class... Arguments>
    constexpr operator Pointer<Result, Arguments...>() const noexcept {  // NOLINT(*-explicit-*)
        return [](Arguments...) -> Result { return -FI_ENOSYS; };
    }
} absent;

namespace detail {

template <class T>
void close(T& object) {
    require(object.users == 0, FI_EBUSY, "an object cannot be closed before those that use it");
    delete &object;
}

template <class T>
int bind(T& object, fid* other, std::uint64_t flags) {
    require(other != nullptr, FI_EINVAL, "the object to bind is NULL");
    if constexpr (requires { object.bind(other, flags); }) {
        return object.bind(other, flags);
    }
    return -FI_ENOSYS;
}

template <class T>
int control(T& object, int command, void* argument) {
    if constexpr (requires { object.control(command, argument); }) {
        return object.control(command, argument);
    }
    return -FI_ENOSYS;
}

}  // namespace detail

/// The table that every object has.
template <class T>
inline constinit fi_ops operations_of{.size = sizeof(fi_ops),
                                      .close = entry<T, detail::close<T>>,
                                      .bind = entry<T, detail::bind<T>>,
                                      .control = entry<T, detail::control<T>>,
                                      .ops_open = absent,
                                      .tostr = absent,
                                      .ops_set = absent};

/// An entry's function for a call such as fi_cq_open(), which makes a T from its parent and its attributes.
template <class T, class Parent, class Attributes, class Fid>
void open(Parent& parent, Attributes* attributes, Fid** opened, void* context) {
    require(attributes != nullptr && opened != nullptr, FI_EINVAL, "the attributes or the result of an open are NULL");
    *opened = new T{parent, *attributes, context};
}

}  // namespace ferry::fi
