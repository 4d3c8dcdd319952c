// Whole-file reads into one reused buffer. For small frames the system calls cost as much as the
// decode, so files of one folder are opened from it, and most are read without asking their size.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <string_view>
#include <vector>

#include "jpeg/jpeg.h"

namespace gpuload {

constexpr off_t kMaxImageFile = off_t(1) << 30;

// It remembers a folder, which may be replaced later, so it should live for one clip only.
class FileReader {
 public:
  FileReader() = default;
  FileReader(const FileReader&) = delete;
  ~FileReader() { forget_folder(); }

  // The bytes stay valid until this thread's next call. Empty if the file cannot be read whole:
  // Python then opens it, and has the words for why.
  Bytes read(const char* path) {
    static thread_local std::vector<Byte> buffer(1 << 16);
    const int file = open_file(path);
    if (file < 0) return {nullptr, 0};
    // pread refuses pipes and terminals. A short read is trusted only if it ends as a JPEG does.
    const ssize_t got = pread(file, buffer.data(), buffer.size(), 0);
    size_t size = got > 0 ? got : 0;
    if (size < 2 || size == buffer.size() || buffer[size - 2] != 0xff || buffer[size - 1] != 0xd9)
      size = read_rest(file, buffer, size);
    close(file);
    return {buffer.data(), size};
  }

 private:
  int open_file(const char* path) {
    constexpr int kFlags = O_RDONLY | O_CLOEXEC | O_NONBLOCK;
    const std::string_view whole = path, folder = whole.substr(0, whole.rfind('/') + 1);
    if (folder != folder_name_) {
      forget_folder();
      folder_name_ = folder;
    } else if (folder_ < 0) {
      folder_ = open(folder_name_.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC);
    }
    return folder_ < 0 ? open(path, kFlags) : openat(folder_, path + folder.size(), kFlags);
  }

  void forget_folder() {
    if (folder_ >= 0) close(folder_);
    folder_ = -1;
  }

  static size_t read_rest(int file, std::vector<Byte>& buffer, size_t done) {
    struct stat status;
    if (fstat(file, &status) || !S_ISREG(status.st_mode) || status.st_size > kMaxImageFile)
      return 0;
    const size_t size = status.st_size;
    if (buffer.size() <= size) buffer.resize(size + 1);
    while (done < size) {
      const ssize_t got = pread(file, buffer.data() + done, size - done, done);
      if (got > 0)
        done += got;
      else if (got == 0 || errno != EINTR)
        return 0;
    }
    return size;
  }

  std::string folder_name_;
  int folder_ = -1;
};

}  // namespace gpuload
