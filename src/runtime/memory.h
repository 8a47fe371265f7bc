// Memory for tensors and workspaces.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

namespace kiln::runtime {

// Throws a resource error, which names `purpose`, unless the machine has `bytes` more to give.
void require_memory(std::int64_t bytes, std::string_view purpose);

class Device;

// Uninitialized bytes that are aligned to 64: on `device`, or else on the host, where they lie on
// huge pages if there are many.
class Buffer {
 public:
  Buffer() = default;
  Buffer(std::int64_t bytes, std::string_view purpose, Device* device = nullptr);

  // Bytes that lie inside `whole`, which they keep alive.
  static std::shared_ptr<const Buffer> part_of(const std::shared_ptr<const Buffer>& whole,
                                               std::span<const std::byte> bytes);

  Device* device() const { return data_ ? data_.get_deleter().device : nullptr; }
  std::byte* data() const { return data_.get(); }
  std::int64_t size() const { return data_ ? data_.get_deleter().bytes : 0; }
  std::span<std::byte> bytes() const { return {data(), static_cast<std::size_t>(size())}; }

  // At least `bytes`, whose contents are lost if the buffer has to grow.
  std::byte* reserve(std::int64_t bytes, std::string_view purpose, Device* device = nullptr) {
    if (bytes > size()) grow(bytes, purpose, device);
    return data();
  }

  // Gives the system the host memory that lies beyond the first `bytes`, whose contents are lost.
  void drop_pages_after(std::int64_t bytes) const noexcept;

 private:
  friend class Slab;
  struct Release {
    std::int64_t bytes;
    Device* device;
    std::shared_ptr<std::byte> mapping;   // null unless the bytes lie on huge pages
    std::shared_ptr<const Buffer> whole;  // null unless another buffer owns them
    void operator()(std::byte* data);
  };

  void grow(std::int64_t bytes, std::string_view purpose, Device* device);

  std::unique_ptr<std::byte, Release> data_;
};

// Lays host buffers end to end on huge pages, which reads faster than small pages do and wastes
// less than whole huge pages for each. Memory goes back only when its neighbours have gone too.
class Slab {
 public:
  // If the buffers will take too little to fill a huge page, they are ordinary ones.
  explicit Slab(std::int64_t expected_bytes) : expected_bytes_(expected_bytes) {}

  Buffer take(std::int64_t bytes, std::string_view purpose);

 private:
  std::int64_t expected_bytes_;
  std::shared_ptr<std::byte> mapping_;
  std::int64_t size_ = 0;
  std::int64_t used_ = 0;
};

}  // namespace kiln::runtime
