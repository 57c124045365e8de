#include "copy_permit.hpp"

#if (defined(__x86_64__) || defined(__aarch64__)) && __has_include(<sys/rseq.h>)
#include <sys/rseq.h>
#endif

#include <algorithm>
#include <filesystem>
#include <fstream>

#include <ferry/kit/access.hpp>
#include <ferry/kit/plugin.hpp>
#include <ferry/kit/string_copy.hpp>

namespace ferry::smcuda {
namespace {

// A thread that is copying is running or, inside a system call, in an uninterruptible wait.
bool is_outside_copy(const std::filesystem::directory_entry& task) {
    std::string status;
    std::getline(std::ifstream{task.path() / "stat"}, status);
    const std::size_t name_end = status.rfind(") ");
    return name_end != std::string::npos && status[name_end + 2] != 'R' && status[name_end + 2] != 'D';
}

}  // namespace

#ifdef RSEQ_SIG

bool CopyPermit::can_restart() noexcept { return __rseq_size != 0; }

namespace {

rseq* area_of_this_thread() {
    return reinterpret_cast<rseq*>(static_cast<char*>(__builtin_thread_pointer()) + __rseq_offset);
}

}  // namespace

#ifdef __aarch64__

// The sequence runs from label 1 to label 4. Its progress is in `done`, which one instruction changes, so it may begin
// again at any point.
bool CopyPermit::copy(void* destination, const void* source, std::size_t size) const noexcept {
    std::size_t done = 0;  // NOLINT(misc-const-correctness)
    asm volatile(R"(
        .pushsection __rseq_cs, "aw"
        .balign 32
    6:  .long 0, 0
        .quad 1f, 4f - 1f, 5f
        .popsection
    0:  adrp x9, 6b
        add x9, x9, :lo12:6b
        str x9, %[sequence]
    1:  ldar x9, %[word]
        cmp x9, %[value]
        b.ne 4f
    2:  sub x9, %[size], %[done]
        cmp x9, #64
        b.lo 3f
        add x9, %[from], %[done]
        ldp q0, q1, [x9]
        ldp q2, q3, [x9, #32]
        add x9, %[to], %[done]
        stp q0, q1, [x9]
        stp q2, q3, [x9, #32]
        add %[done], %[done], #64
        b 2b
    3:  sub x9, %[size], %[done]
        cmp x9, #8
        b.lo 8f
        ldr x9, [%[from], %[done]]
        str x9, [%[to], %[done]]
        add %[done], %[done], #8
        b 3b
    8:  cmp %[done], %[size]
        b.hs 4f
        ldrb w9, [%[from], %[done]]
        strb w9, [%[to], %[done]]
        add %[done], %[done], #1
        b 8b
    4:  b 7f
        .inst %c[signature]
    5:  b 0b
    7:  str xzr, %[sequence]
    )"
                 : [sequence] "=Q"(area_of_this_thread()->rseq_cs), [done] "+&r"(done)
                 : [word] "Q"(*word), [value] "r"(value), [to] "r"(destination), [from] "r"(source), [size] "r"(size),
                   [signature] "i"(RSEQ_SIG_CODE)
                 : "x9", "v0", "v1", "v2", "v3", "cc", "memory");
    return done == size;
}

#else

// The sequence runs from label 1 to label 4. Its progress is in `done` and in the registers of `rep movsb`, each of
// which one instruction changes, so it may begin again at any point.
bool CopyPermit::copy(void* destination, const void* source, std::size_t size) const noexcept {
    rseq* const area = area_of_this_thread();
    const std::size_t in_blocks = size >= 4096 && kit::suits_string_copy(destination, source) ? 0 : size / 64 * 64;
    void* rest_to = static_cast<std::byte*>(destination) + in_blocks;
    const void* rest_from = static_cast<const std::byte*>(source) + in_blocks;
    std::size_t rest = size - in_blocks;  // NOLINT(misc-const-correctness)
    std::size_t done = 0;                 // NOLINT(misc-const-correctness)
    asm volatile(R"(
        .pushsection __rseq_cs, "aw"
        .balign 32
    6:  .long 0, 0
        .quad 1f, 4f - 1f, 5f
        .popsection
    0:  leaq 6b(%%rip), %%rax
        movq %%rax, %[sequence]
    1:  cmpq %[value], %[word]
        jne 4f
        jmp 3f
    2:  movups (%[from],%[done]), %%xmm0
        movups 16(%[from],%[done]), %%xmm1
        movups 32(%[from],%[done]), %%xmm2
        movups 48(%[from],%[done]), %%xmm3
        movups %%xmm0, (%[to],%[done])
        movups %%xmm1, 16(%[to],%[done])
        movups %%xmm2, 32(%[to],%[done])
        movups %%xmm3, 48(%[to],%[done])
        addq $64, %[done]
    3:  cmpq %[in_blocks], %[done]
        jb 2b
        rep movsb
    4:  jmp 7f
        .long %c[signature]
    5:  jmp 0b
    7:  movq $0, %[sequence]
    )"
                 : [sequence] "=m"(area->rseq_cs), [done] "+&r"(done), "+&D"(rest_to), "+&S"(rest_from), "+&c"(rest)
                 : [word] "m"(*word), [value] "r"(value), [to] "r"(destination), [from] "r"(source),
                   [in_blocks] "r"(in_blocks), [signature] "i"(RSEQ_SIG)
                 : "rax", "xmm0", "xmm1", "xmm2", "xmm3", "cc", "memory");
    return done == in_blocks && rest == 0;
}

#endif

#else

bool CopyPermit::can_restart() noexcept { return false; }

bool CopyPermit::copy(void* destination, const void* source, std::size_t size) const noexcept {
    const bool holds = *word == value;
    kit::copy(destination, source, holds ? size : 0);
    return holds;
}

#endif

bool cut_off(CopySlot& slot, bool is_mapped, pid_t copier) noexcept {
    slot.length = 0;
    bool is_outside = false;
    if (copier != 0 && (!is_mapped || slot.is_restartable != 0)) {
        std::error_code problem;
        kit::guard([&] {
            const std::filesystem::directory_iterator tasks{"/proc/" + std::to_string(copier) + "/task", problem};
            is_outside = !problem && std::all_of(begin(tasks), end(tasks), is_outside_copy);
        });
    }
    return is_outside;
}

}  // namespace ferry::smcuda
