// A file is a magic string, a version, the length of a header, the header and the elements. The
// header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (5, 37), }
#include "runner/npy.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <optional>
#include <system_error>
#include <utility>
#include <vector>

#include "runtime/access.h"
#include "runtime/plan.h"
#include "runtime/view.h"

namespace kiln::runner {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::uint32_t kMaxHeaderBytes = 1 << 20;

// NumPy's code for how `type` is written, without the byte order.
std::string code_of(DType type) {
  const bool is_raw = type == bf16 || (is_float(type) && size_of(type) == 1);
  const char kind = type == i1 ? 'b' : is_raw ? 'V' : is_float(type) ? 'f' : 'i';
  return kind + std::to_string(size_of(type));
}

bool holds(std::string_view code, DType type) {
  const std::string written = code_of(type);
  return code == written || (written[0] == 'i' && code == 'u' + written.substr(1)) ||
         (type == f8E5M2 && code == "f1");
}

// "float64" for "f8", since kiln's own "f8" and "i8" count bits where NumPy's count bytes.
std::string numpy_name(const std::string& code) {
  if (code == "b1") return "bool";
  if (code == "f1") return "float8_e5m2";  // the only type that ml_dtypes saves as this
  constexpr std::pair<char, std::string_view> kKinds[] = {
      {'f', "float"}, {'i', "int"}, {'u', "uint"}, {'c', "complex"}};
  for (const auto& [kind, name] : kKinds) {
    for (const int bytes : {1, 2, 4, 8, 16}) {
      if (code == kind + std::to_string(bytes)) return fmt::format("{}{}", name, 8 * bytes);
    }
  }
  return "'" + code + "'";
}

struct Header {
  std::string code;
  bool is_big_endian = false;
  bool is_fortran_order = false;
  Extents shape;
};

class Reader {
 public:
  explicit Reader(const std::filesystem::path& path) : path_(path), file_(path) {}

  Header read_header() {
    std::array<char, 8> start{};
    const std::size_t count = read_some(start.data(), start.size());
    if (count != start.size() || std::string_view(start.data(), kMagic.size()) != kMagic)
      fail("it does not start with the magic string of a .npy file");
    const int version = static_cast<unsigned char>(start[6]);
    if (version < 1 || version > 3)
      fail(fmt::format("it has .npy version {}, but only 1 to 3 are known", version));
    std::uint32_t length = 0;
    read_all(&length, version == 1 ? 2 : 4, "the header's length");
    if (length > kMaxHeaderBytes) fail(fmt::format("its header is too large: {} bytes", length));
    std::string text(length, ' ');
    read_all(text.data(), length, "the header");
    rest_ = text;
    return parse_header();
  }

  // A short file is reported as such, however much memory its header asks for.
  OwnedTensor read_elements(DType type, const Extents& shape, std::string_view purpose) {
    const std::int64_t bytes =
        runtime::evaluate(runtime::Instruction::Code::multiply, shape.count(), size_of(type));
    if (bytes < 0)
      fail(fmt::format("its header says {}, which is too large", runtime::describe(type, shape)));
    if (const std::int64_t left = file_.bytes_left().value_or(bytes); left < bytes)
      fail_truncated("the data", bytes, left);
    OwnedTensor array = runtime::Access::make_tensor(type, shape, purpose);
    read_all(array.data(), bytes, "the data");
    return array;
  }

 private:
  Header parse_header() {
    std::optional<std::string_view> descr;
    std::optional<bool> is_fortran_order;
    std::optional<Extents> shape;
    expect("{");
    while (!accept("}")) {
      const std::string_view key = parse_string();
      expect(":");
      if (key == "descr") {
        if (accept("[")) fail("its header describes records, not numbers");
        descr = parse_string();
      } else if (key == "fortran_order") {
        is_fortran_order = accept("True");
        if (!*is_fortran_order) expect("False");
      } else if (key == "shape") {
        shape = parse_shape();
      } else {
        fail(fmt::format("its header has the unknown key '{}'", key));
      }
      if (!accept(",") && !rest_.starts_with('}')) expect(",");
    }
    if (!descr || !is_fortran_order || !shape)
      fail("its header needs the keys 'descr', 'fortran_order' and 'shape'");
    const std::size_t order = descr->find_first_of("<>|=") == 0 ? 1 : 0;
    return {std::string(descr->substr(order)), descr->starts_with('>'), *is_fortran_order, *shape};
  }

  Extents parse_shape() {
    std::vector<std::int64_t> sizes;
    expect("(");
    while (!accept(")")) {
      std::int64_t& size = sizes.emplace_back();
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
      if (error != std::errc() || size < 0)
        fail("a size in its header is malformed, negative or too large");
      rest_.remove_prefix(end - rest_.data());
      accept("L");  // Python 2
      if (!accept(",") && !rest_.starts_with(')')) expect(",");
    }
    if (sizes.size() > Extents::kMaxRank) {
      fail(fmt::format("it has rank {}, but a tensor has at most {} axes", sizes.size(),
                       Extents::kMaxRank));
    }
    return sizes;
  }

  std::string_view parse_string() {
    const char quote = accept("\"") ? '"' : '\'';
    if (quote == '\'') expect("'");
    const std::string_view content = rest_.substr(0, rest_.find(quote));
    rest_.remove_prefix(content.size());
    expect({&quote, 1});
    return content;
  }

  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail(fmt::format("its header is malformed: expected {}", token));
  }

  std::size_t read_some(void* to, std::size_t bytes) {
    return file_.read({static_cast<std::byte*>(to), bytes});
  }

  void read_all(void* to, std::int64_t bytes, std::string_view part) {
    const auto count = static_cast<std::int64_t>(read_some(to, bytes));
    if (count < bytes) fail_truncated(part, bytes, count);
  }

  [[noreturn]] void fail(const std::string& cause) const {
    throw Error(Error::Kind::argument, fmt::format("cannot read '{}': {}", path_.string(), cause));
  }

  [[noreturn]] void fail_truncated(std::string_view part, std::int64_t needed,
                                   std::int64_t found) const {
    fail(fmt::format("it is truncated: {} takes {} bytes, but {} are left", part, needed, found));
  }

  std::filesystem::path path_;
  runtime::InputFile file_;
  std::string_view rest_;  // of the header, while it is parsed
};

// Row-major elements from column-major ones.
OwnedTensor from_fortran_order(const OwnedTensor& stored, std::string_view purpose) {
  const Extents& shape = stored.shape();
  std::vector<std::int64_t> strides(shape.rank(), 1);
  for (int axis = 1; axis < shape.rank(); ++axis)
    strides[axis] = strides[axis - 1] * shape[axis - 1];
  return runtime::dense_copy(stored.view().with_strides(strides), purpose);
}

}  // namespace

OwnedTensor read_npy(const std::filesystem::path& path, DType type, std::string_view purpose) {
  Reader reader(path);
  const Header header = reader.read_header();
  if (!holds(header.code, type)) {
    throw Error(
        Error::Kind::argument,
        fmt::format("{} must have type {} (NumPy's {}), but '{}' holds {}", purpose, name_of(type),
                    numpy_name(code_of(type)), path.string(), numpy_name(header.code)));
  }
  OwnedTensor array = reader.read_elements(type, header.shape, purpose);
  std::byte* const end = array.data() + array.bytes();
  if (header.is_big_endian) {
    for (std::byte* element = array.data(); element != end; element += size_of(type))
      std::reverse(element, element + size_of(type));
  }
  if (type == i1)
    std::replace_if(array.data(), end, [](std::byte b) { return b > std::byte{1}; }, std::byte{1});
  if (header.is_fortran_order && array.bytes() > 0) return from_fortran_order(array, purpose);
  return array;
}

void write_npy(runtime::OutputFile& file, const OwnedTensor& array) {
  const Extents& shape = array.shape();
  std::string code = code_of(array.type());
  if (array.is_unsigned()) code[0] = 'u';
  std::string header =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  code[0] == 'V' || code[1] == '1' ? '|' : '<', code,
                  fmt::join(shape.begin(), shape.end(), ", "), shape.rank() == 1 ? "," : "");
  const std::size_t before = kMagic.size() + 4;
  header.append(63 - (before + header.size()) % 64, ' ') += '\n';  // aligns the data
  const std::array<char, 4> version_and_length{1, 0, static_cast<char>(header.size() & 0xff),
                                               static_cast<char>(header.size() >> 8)};
  file.write(std::string(kMagic).append(version_and_length.data(), 4) + header);
  file.write(std::span(array.data(), array.bytes()));
}

}  // namespace kiln::runner
