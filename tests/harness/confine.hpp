// What a test does to its own process and memory.
#pragma once

#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <fstream>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include <ferry/kit/posix.hpp>

namespace ferry::test {

inline bool holds_in_a_child(const std::function<bool()>& claim) {
    const pid_t child = fork();
    if (child == 0) {
        alarm(100);
        _exit(claim() ? 0 : 1);
    }
    int status = 0;
    return waitpid(child, &status, 0) == child && status == 0;
}

/// From now on these fail in this process, as under a container's profile.
inline void deny_system_calls(std::initializer_list<std::uint32_t> numbers) {
    std::vector<sock_filter> filter{{BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, nr)}};
    for (const std::uint32_t number : numbers) {
        filter.push_back({BPF_JMP | BPF_JEQ | BPF_K, 0, 1, number});
        filter.push_back({BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ERRNO | EPERM});
    }
    filter.push_back({BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW});
    const sock_fprog program{static_cast<unsigned short>(filter.size()), filter.data()};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0) {
        kit::throw_errno("cannot install a seccomp filter");
    }
}

inline bool become_ordinary_user() {
    constexpr uid_t nobody = 65534;
    return geteuid() != 0 || (setgroups(0, nullptr) == 0 && setgid(nobody) == 0 && setuid(nobody) == 0 &&
                              prctl(PR_SET_DUMPABLE, 1, 0, 0, 0) == 0);
}

/// A zeroed T that the children made afterwards share with this process.
template <class T>
class Shared {
public:
    Shared() = default;
    Shared(const Shared&) = delete;
    Shared& operator=(const Shared&) = delete;
    ~Shared() { munmap(value_, sizeof(T)); }

    T& operator*() const { return *value_; }
    T* operator->() const { return value_; }

private:
    T* value_ = static_cast<T*>(mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
};

/// A field of /proc/self/status, such as "VmSize:", in bytes.
inline std::int64_t memory_use(const std::string& field) {
    std::ifstream status{"/proc/self/status"};
    for (std::string word; status >> word && word != field;) {
    }
    std::int64_t kibibytes = 0;
    status >> kibibytes;
    return kibibytes * 1024;
}

enum class Replacement { all, one, moved_away, discarded };

/// Leaves the memory mapped, with a new page at `index` at least.
inline void replace_pages(Replacement how, std::span<std::byte> memory, std::size_t index) {
    const std::size_t page = kit::page_size();
    const std::span<std::byte> part = how == Replacement::all ? memory : memory.subspan(index * page, page);
    if (how == Replacement::discarded) {
        madvise(part.data(), page, MADV_DONTNEED);
        return;
    }
    const kit::Mapping elsewhere{-1, 0, page};
    if (how == Replacement::moved_away) {
        mremap(part.data(), page, page, MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP, elsewhere.data());
        return;
    }
    // In one step, so that no other thread is given the address in between.
    static_cast<void>(
        mmap(part.data(), part.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
}

}  // namespace ferry::test
