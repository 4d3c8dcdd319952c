// Whole-file reads into one reused buffer.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <vector>

#include "jpeg.h"

namespace gpuload {

constexpr off_t kMaxImageFile = off_t(1) << 30;

// The bytes stay valid until this thread's next call. Empty if the file cannot be read whole:
// Python then opens it, and has the words for why.
inline Bytes read_file(const char* path) {
  static thread_local std::vector<Byte> buffer;
  const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return {nullptr, 0};
  struct stat status;
  const bool usable =
      fstat(file, &status) == 0 && S_ISREG(status.st_mode) && status.st_size <= kMaxImageFile;
  const size_t size = usable ? status.st_size : 0;
  if (buffer.size() < size) buffer.resize(size);
  size_t done = 0;
  while (done < size) {
    const ssize_t got = read(file, buffer.data() + done, size - done);
    if (got > 0)
      done += got;
    else if (got == 0 || errno != EINTR)
      break;
  }
  close(file);
  return {buffer.data(), done == size ? size : 0};
}

}  // namespace gpuload
