#include "frontend/mlir/literal.h"

#include <fmt/core.h>
#include <llvm/ADT/StringExtras.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <numeric>

#include "frontend/mlir/limits.h"
#include "frontend/mlir/program_file.h"
#include "ir/blob.h"
#include "ir/hex.h"

namespace kiln::mlir {
namespace {

using Bytes = std::vector<std::byte>;
using LiteralShape = std::vector<std::int64_t>;

std::int64_t count_of(const LiteralShape& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies<>());
}

double read_real(Scanner& in) {
  const Scanner start = in;
  const std::string_view text = in.number();
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  // Only LLVM's slower parser rounds to zero or infinity.
  if (end != text.data() + text.size() ||
      (error != std::errc() && llvm::StringRef(text).getAsDouble(value))) {
    start.expected("a number");
  }
  return value;
}

void append(Bytes& bytes, ir::Scalar value) {
  for (int i = 0; i < size_of(value.type); ++i)
    bytes.push_back(static_cast<std::byte>(value.bits >> (8 * i)));
}

using BlobRef = std::shared_ptr<const ir::Blob>;

BlobRef make_blob(Bytes bytes) { return std::make_shared<const ir::Blob>(std::move(bytes)); }

// What follows the first `skipped` bytes of "0x...".
BlobRef read_hex(std::string_view text, std::size_t skipped, const Scanner& where) {
  const SourceLocation location = where.location().source();
  const ProgramFile* origin = where.source().origin;
  if (BlobRef blob = origin ? origin->find_blob(text, skipped, location) : nullptr) return blob;
  const std::size_t first = 2 + 2 * skipped;
  const bool opens_well = text.starts_with("0x") && text.size() >= first;
  Bytes bytes(opens_well ? (text.size() - first) / 2 : 1);
  ir::decode_hex(opens_well ? text.substr(first) : "", bytes, location);
  return make_blob(std::move(bytes));
}

// Booleans come eight to a byte, or one to a byte.
Bytes unpack_booleans(Bytes bytes, std::int64_t count) {
  const bool is_splat = bytes == Bytes{std::byte{0}} || bytes == Bytes{std::byte{0xFF}};
  if (is_splat || std::ssize(bytes) != (count + 7) / 8) return bytes;
  Bytes unpacked(count);
  for (std::int64_t i = 0; i < count; ++i) unpacked[i] = bytes[i / 8] >> (i % 8) & std::byte{1};
  return unpacked;
}

// Nested lists, which give `shape`, or one element, which leaves it empty.
Bytes read_lists(Scanner& in, DType type, LiteralShape& shape) {
  Bytes bytes;
  int element_depth = -1;
  const auto read = [&](const auto& self, int depth) -> void {
    const Scanner start = in;
    bool regular = true;
    if (in.at('[')) {
      if (depth == ir::kMaxRank) in.fail("this literal is nested deeper than any tensor's rank");
      if (depth == std::ssize(shape)) shape.push_back(kDynamic);
      std::int64_t length = 0;
      in.list("[", "]", [&] {
        self(self, depth + 1);
        ++length;
      });
      if (shape[depth] == kDynamic) shape[depth] = length;
      regular = shape[depth] == length && (element_depth < 0 || depth < element_depth);
    } else {
      append(bytes, read_scalar(in, type));
      if (element_depth < 0) element_depth = depth;
      regular = depth == element_depth && depth == std::ssize(shape);
    }
    if (!regular) start.fail("the lists of this literal differ in length or depth");
  };
  read(read, 0);
  return bytes;
}

// Every element, or just one that they all equal.
BlobRef read_elements(Scanner& in, const Type& type) {
  const Scanner start = in;
  if (in.at('>')) return make_blob({});
  if (in.at('"')) {
    BlobRef blob = read_hex(in.raw_string(), 0, start);
    return type.element == i1 ? make_blob(unpack_booleans(blob->bytes(), count_of(type.shape)))
                              : blob;
  }
  Type written = type;
  written.shape.clear();
  Bytes bytes = read_lists(in, type.element, written.shape);
  if (!written.shape.empty() && written != type)
    start.fail(
        fmt::format("this literal is a {}, but its type is {}", written.text(), type.text()));
  return make_blob(std::move(bytes));
}

BlobRef read_resource(Scanner& in) {
  const Scanner start = in;
  const std::string_view name = in.word_or_string();
  const auto found = in.source().resources.find(name);
  if (found == in.source().resources.end())
    start.fail(fmt::format("the file has no data for the resource '{}'", name));
  return read_hex(found->second, /*skipped=*/4, start);  // a blob opens with its alignment
}

// A list of positions, and the elements at them.
Bytes read_sparse(Scanner& in, const Type& type) {
  const Scanner start = in;
  const std::size_t width = size_of(type.element);
  if (in.at('>')) return Bytes(width);
  if (count_of(type.shape) > kMaxSparseElements) in.fail("this sparse constant is too large");
  LiteralShape layout;
  const Bytes subscripts = read_lists(in, i64, layout);
  const std::int64_t count = layout.empty() ? 1 : layout[0];
  in.expect(",");
  const Bytes values = read_elements(in, {type.element, type.is_index, true, {count}})->bytes();
  if ((!layout.empty() && count_of(layout) != count * type.rank()) ||
      (values.size() != width && values.size() != width * count)) {
    start.fail(fmt::format("this sparse constant does not fit {}", type.text()));
  }
  Bytes bytes(count_of(type.shape) * width);
  for (std::int64_t i = count - 1; i >= 0; --i) {  // the first of equal positions counts
    std::int64_t offset = 0;
    for (int axis = 0; axis < type.rank(); ++axis) {
      std::int64_t subscript = 0;
      std::memcpy(&subscript, &subscripts[layout.empty() ? 0 : 8 * (i * type.rank() + axis)], 8);
      if (subscript < 0 || subscript >= type.shape[axis])
        start.fail(fmt::format("the subscript {} is outside {}", subscript, type.text()));
      offset = offset * type.shape[axis] + subscript;
    }
    std::memcpy(&bytes[offset * width], &values[i * width % values.size()], width);
  }
  return bytes;
}

}  // namespace

ir::Scalar read_scalar(Scanner& in, DType type) {
  if (type == i1 && in.take("true")) return {i1, 1};
  if (type == i1 && in.take("false")) return {i1, 0};
  const Scanner start = in;
  if (is_float(type) && !in.rest().starts_with("0x")) return ir::Scalar::real(type, read_real(in));

  const bool negative = in.take("-");
  const std::uint64_t magnitude = in.unsigned_integer();
  const std::uint64_t all_ones = ir::Scalar::integer(type, -1).bits;
  if (magnitude > (negative ? all_ones / 2 + 1 : all_ones))
    start.fail(fmt::format("{} does not fit in {}", in.text_since(start), name_of(type)));
  return {type, (negative ? -magnitude : magnitude) & all_ones};
}

std::vector<std::int64_t> read_integers(Scanner in, std::size_t count) {
  const Scanner start = in;
  in.expect("dense");
  in.expect("<");
  const Bytes bytes =
      read_elements(in, {i64, false, true, {static_cast<std::int64_t>(count)}})->bytes();
  if (bytes.size() != 8 && bytes.size() != 8 * count)
    start.expected(fmt::format("{} integers", count));
  std::vector<std::int64_t> integers(count);
  for (std::size_t i = 0; i < count; ++i)
    std::memcpy(&integers[i], &bytes[8 * i % bytes.size()], 8);
  return integers;
}

ir::Val read_tensor(ir::Builder& builder, Scanner in, const Type& type) {
  const Scanner start = in;
  if (std::ranges::count(type.shape, kDynamic) > 0)
    in.fail(fmt::format("a constant needs a static shape, but has the type {}", type.text()));
  const std::string_view form = in.peek_word();
  if (form != "dense" && form != "dense_resource" && form != "sparse")
    in.expected("'dense', 'dense_resource' or 'sparse'");
  in.word();
  in.expect("<");
  BlobRef blob = form == "dense"    ? read_elements(in, type)
                 : form == "sparse" ? make_blob(read_sparse(in, type))
                                    : read_resource(in);
  in.expect(">");
  if (type.element == i1) {
    Bytes bytes = blob->bytes();
    for (std::byte& byte : bytes) byte = std::byte{byte != std::byte{0}};
    blob = make_blob(std::move(bytes));
  }

  const ir::Shape shape(type.shape.begin(), type.shape.end());
  const std::size_t width = size_of(type.element);
  const std::size_t needed = count_of(type.shape) * width;
  const bool is_splat = blob->size() == width && form != "dense_resource";
  if (!is_splat && blob->size() != needed) {
    start.fail(fmt::format("this constant has {} bytes, but {} needs {}", blob->size(), type.text(),
                           needed));
  }
  if (blob->size() > width) return builder.dense(type.element, shape, std::move(blob));
  const Bytes& bytes = blob->bytes();
  ir::Scalar element{type.element};
  for (std::size_t i = 0; i < bytes.size(); ++i)
    element.bits |= std::to_integer<std::uint64_t>(bytes[i]) << (8 * i);
  return builder.fill(shape, element);
}

}  // namespace kiln::mlir
