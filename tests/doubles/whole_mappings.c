/* Preloaded under qemu-user with large pages, which cuts a mapping off at the end of its file, though the file may grow
 * later. This extends the file first. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier,readability-identifier-naming) */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
void* mmap(void* address, size_t size, int protection, int flags, int file, off_t offset) {
    struct stat status;
    const off_t end = offset + (off_t)size;
    if ((flags & MAP_SHARED) != 0 && fstat(file, &status) == 0 && status.st_size < end &&
        fallocate(file, 0, end - 1, 1) != 0) {
        return MAP_FAILED;
    }
    return (void*)syscall(SYS_mmap, address, size, protection, flags, file, offset);
}
