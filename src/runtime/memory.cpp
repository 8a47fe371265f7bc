#include "runtime/memory.h"

#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <new>

#include "kiln/error.h"
#include "runtime/device.h"
#include "runtime/float_mode.h"
#include "runtime/host.h"

namespace kiln::runtime {
namespace {

constexpr std::align_val_t kAlignment{64};
constexpr std::int64_t kHugePage = std::int64_t{2} << 20;
constexpr std::int64_t kMappedFrom = kHugePage / 2;
constexpr std::int64_t kLargestSlab = std::int64_t{256} << 20;

// Asking the system what is left takes about as long as touching a few megabytes.
constexpr std::int64_t kCheckedFrom = std::int64_t{16} << 20;

std::atomic<std::int64_t> held_bytes = 0;  // by all buffers

std::int64_t whole_huge_pages(std::int64_t bytes) { return (bytes + kHugePage - 1) & -kHugePage; }

std::shared_ptr<std::byte> map_huge_pages(std::int64_t bytes) {
  const std::int64_t length = whole_huge_pages(bytes);
  void* const mapped =
      mmap(nullptr, length + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const auto address = reinterpret_cast<std::intptr_t>(mapped);
  const std::int64_t before = whole_huge_pages(address) - address;
  std::byte* const data = static_cast<std::byte*>(mapped) + before;
  if (before > 0) munmap(mapped, before);
  munmap(data + length, kHugePage - before);
  madvise(data, length, MADV_HUGEPAGE);  // only a hint: small pages work too
  return {data, [length](std::byte* start) { munmap(start, length); }};
}

[[noreturn]] void out_of_memory(std::int64_t bytes, std::string_view purpose,
                                const std::string& cause) {
  throw Error(Error::Kind::resource,
              fmt::format("out of memory: {} needs {} bytes, but {}", purpose, bytes, cause));
}

}  // namespace

void require_memory(std::int64_t bytes, std::string_view purpose) {
  if (bytes < kCheckedFrom) return;
  const DefaultFloatMode mode;
  // Linux grants more than it has, and kills the process that touches it.
  const std::int64_t available = std::min(available_memory(held_bytes), std::int64_t{1} << 56);
  if (bytes > available)
    out_of_memory(bytes, purpose, fmt::format("only {} are available", available));
}

Buffer::Buffer(std::int64_t bytes, std::string_view purpose, Device* device) {
  if (device) {
    if (bytes > 0) data_ = {device->allocate(bytes, purpose), Release{bytes, device}};
    return;
  }
  if (bytes >= kMappedFrom) {
    *this = Slab(bytes).take(bytes, purpose);
    return;
  }
  void* const data = ::operator new(bytes, kAlignment, std::nothrow);
  if (!data) out_of_memory(bytes, purpose, "the system refused them");
  held_bytes += bytes;
  data_ = {static_cast<std::byte*>(data), Release{bytes, nullptr}};
}

std::shared_ptr<const Buffer> Buffer::part_of(const std::shared_ptr<const Buffer>& whole,
                                              std::span<const std::byte> bytes) {
  auto part = std::make_shared<Buffer>();
  part->data_ = {whole->data() + (bytes.data() - whole->data()),
                 Release{.bytes = std::ssize(bytes), .whole = whole}};
  return part;
}

void Buffer::Release::operator()(std::byte* data) {
  if (whole) return whole.reset();
  if (device) return device->release(data);
  held_bytes -= bytes;
  if (!mapping) ::operator delete(data, kAlignment);
  mapping.reset();
}

void Buffer::drop_pages_after(std::int64_t bytes) const noexcept {
  const auto start = reinterpret_cast<std::intptr_t>(data());
  const std::int64_t first = whole_huge_pages(start + bytes);
  const std::int64_t last = (start + size()) & -kHugePage;
  if (first < last) madvise(reinterpret_cast<void*>(first), last - first, MADV_DONTNEED);
}

Buffer Slab::take(std::int64_t bytes, std::string_view purpose) {
  if (std::max(bytes, expected_bytes_) < kMappedFrom) return {bytes, purpose};
  require_memory(bytes, purpose);
  if (!mapping_ || bytes > size_ - used_) {
    size_ = whole_huge_pages(std::max(bytes, std::min(expected_bytes_, kLargestSlab)));
    used_ = 0;
    mapping_ = map_huge_pages(size_);
    if (!mapping_) out_of_memory(bytes, purpose, "the system refused them");
  }
  Buffer part;
  part.data_ = {mapping_.get() + used_, Buffer::Release{bytes, nullptr, mapping_}};
  held_bytes += bytes;
  used_ += (bytes + 63) & -64;
  return part;
}

void Buffer::grow(std::int64_t bytes, std::string_view purpose, Device* device) {
  // With room to spare, a sequence that lengthens on every call seldom moves its workspace.
  const std::int64_t roomy = size() + std::min(size() / 2, std::int64_t{64} << 20);
  data_.reset();
  *this = Buffer(std::max(bytes, roomy), purpose, device);
}

}  // namespace kiln::runtime
