// The bytes of a constant. A model's weights run to gigabytes, so a blob may hold only the way to
// make them: from a file, or from other blobs.
#pragma once

#include <cstddef>
#include <functional>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

namespace kiln::ir {

class Blob {
 public:
  using Bytes = std::vector<std::byte>;

  // Gives the same bytes each time, on any thread, or throws `Error`.
  using Maker = std::function<void(std::span<std::byte> bytes)>;

  static constexpr std::size_t kDeferredFrom = 4096;  // a smaller one is not worth deferring

  explicit Blob(Bytes bytes) : size_(bytes.size()), bytes_(std::move(bytes)) {}
  Blob(std::size_t size, Maker make) : size_(size), make_(std::move(make)) {}

  std::size_t size() const { return size_; }

  // A pass must not ask for the bytes of a blob that is deferred.
  bool is_deferred() const { return make_ != nullptr; }

  // Keeps no copy.
  void copy_to(std::byte* destination) const;

  // Keeps them for as long as the blob lives.
  const Bytes& bytes() const;

 private:
  std::size_t size_;
  Maker make_;
  mutable std::mutex making_;
  mutable Bytes bytes_;
};

}  // namespace kiln::ir
