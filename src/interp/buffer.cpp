#include "interp/buffer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <new>

namespace kiln::interp {

static_assert(std::endian::native == std::endian::little, "an element is the low bytes of a word");

Buffer Buffer::view(const Array& array) {
  return {array.type, array.shape, std::ssize(array.data) / size_of(array.type), array.data.data()};
}

Buffer Buffer::sized(DType type, std::vector<std::int64_t> shape, const ir::Location& location) {
  if (const auto count = count_elements(type, shape)) return {type, std::move(shape), *count};
  const bool negative = std::ranges::min(shape) < 0;
  throw Error(negative ? Error::Kind::argument : Error::Kind::resource,
              fmt::format("a tensor of type {}[{}] {}", name_of(type), fmt::join(shape, ", "),
                          negative ? "has a negative size" : "is too large for any memory"),
              location.source());
}

void Buffer::place_in(std::shared_ptr<Storage> memory) {
  storage = std::move(memory);
  data = storage->data();
}

std::optional<std::int64_t> count_elements(DType type, std::span<const std::int64_t> shape) {
  const std::int64_t least = shape.empty() ? 1 : std::ranges::min(shape);
  if (least <= 0) return least == 0 ? std::optional<std::int64_t>(0) : std::nullopt;
  std::int64_t bytes = size_of(type);
  for (const std::int64_t size : shape) {
    if (__builtin_mul_overflow(bytes, size, &bytes)) return std::nullopt;
  }
  return bytes / size_of(type);
}

std::shared_ptr<Storage> allocate(std::int64_t bytes, const ir::Location& location) {
  const auto unavailable = [&] {
    return Error(Error::Kind::resource, fmt::format("cannot allocate {} bytes of memory", bytes),
                 location.source());
  };
  // The system may promise more than it has, and then kill the process that fills it.
  static const std::int64_t physical = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGE_SIZE);
  if (physical > 0 && bytes > physical) throw unavailable();
  try {
    return std::make_shared<Storage>(bytes, kPoison);
  } catch (const std::bad_alloc&) {
    throw unavailable();
  }
}

}  // namespace kiln::interp
