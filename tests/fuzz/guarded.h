// Memory between two inaccessible pages, so that an access outside it crashes or shows.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <new>
#include <span>

namespace kiln::fuzz {

class Guarded {
 public:
  // Which end touches its page. With `neither`, the memory is aligned to one element and no more.
  enum class Flush : std::uint8_t { end, start, neither };

  Guarded(std::size_t bytes, std::size_t element_bytes, Flush flush)
      : page_(sysconf(_SC_PAGESIZE)) {
    const std::size_t room = (bytes + element_bytes + page_ - 1) / page_ * page_;
    void* mapped = mmap(nullptr, room + 2 * page_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) throw std::bad_alloc();
    room_ = {static_cast<std::byte*>(mapped) + page_, room};
    if (mprotect(room_.data(), room, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
    std::ranges::fill(room_, kFiller);
    bytes_ = flush == Flush::end ? room_.last(bytes)
                                 : room_.subspan(flush == Flush::start ? 0 : element_bytes, bytes);
  }
  Guarded(const Guarded&) = delete;
  Guarded& operator=(const Guarded&) = delete;
  ~Guarded() { munmap(room_.data() - page_, room_.size() + 2 * page_); }

  std::span<std::byte> bytes() const { return bytes_; }

  bool has_intact_margins() const {
    const auto is_filler = [](std::byte byte) { return byte == kFiller; };
    return std::all_of(room_.data(), bytes_.data(), is_filler) &&
           std::all_of(bytes_.data() + bytes_.size(), room_.data() + room_.size(), is_filler);
  }

 private:
  static constexpr std::byte kFiller{0xA5};

  std::size_t page_;
  std::span<std::byte> room_;
  std::span<std::byte> bytes_;
};

}  // namespace kiln::fuzz
