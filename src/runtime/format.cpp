#include "runtime/format.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <map>
#include <utility>

#include "runtime/crc32.h"
#include "runtime/files.h"

namespace kiln::runtime {
namespace {

// ---- What a module holds ----

// Names every field of a struct, for both writing and reading; leaving one out does not compile.
// A new field goes last. A record that ends before it leaves it at its default, so older files
// load.
#define KILN_RECORD(Type, ...)                            \
  template <class Stream, class Record>                   \
    requires std::same_as<std::remove_cv_t<Record>, Type> \
  void transfer_fields(Stream& stream, Record& record) {  \
    auto& [__VA_ARGS__] = record;                         \
    stream.fields(__VA_ARGS__);                           \
  }

KILN_RECORD(Variant, code, plans, bind_plan, strict_fp)
KILN_RECORD(Code, target, architecture, features, image, kernels, jit)
KILN_RECORD(Code::Kernel, symbol, offset, stack_bytes)
KILN_RECORD(Plan, name, signature, inputs, outputs, weights, registers, instructions, requirements,
            constants, slots, steps, flow, is_part)
KILN_RECORD(Signature, inputs, outputs)
KILN_RECORD(Signature::Parameter, name, type, shape, is_strided, alias, is_unsigned)
KILN_RECORD(Signature::Axis, size, text, is_computed)
KILN_RECORD(Argument, address, axes, is_read)
KILN_RECORD(Argument::Axis, size, sets_size, stride)
KILN_RECORD(Instruction, code, result, lhs, rhs)
KILN_RECORD(Requirement, relation, lhs, rhs, reason, location)
KILN_RECORD(SourceLocation, file, line, column)
KILN_RECORD(Constant, address, data)
KILN_RECORD(Slot, address, bytes)
KILN_RECORD(Launch, kernel, description, arguments, tasks, scratch_bytes, threads, instructions,
            bytes, flops, tensor_maps, is_persistent)
KILN_RECORD(TensorMap, address, offset, element_bytes, axes)
KILN_RECORD(TensorMap::Axis, size, stride, box)
KILN_RECORD(Assertion, address, message, location, index)
KILN_RECORD(Assertion::Index, address, size)
KILN_RECORD(Flow, steps, results, tensors)
KILN_RECORD(Flow::Call, part, inputs, sizes, outputs)
KILN_RECORD(Flow::Read, result, tensor, axis)
KILN_RECORD(Flow::Jump, condition, target)
KILN_RECORD(Flow::Assign, to, from)
KILN_RECORD(Flow::Allocate, tensor, type, shape)
KILN_RECORD(Flow::Stack, stack, slice, position, location)
KILN_RECORD(BindPlan, weights, steps, uses)
KILN_RECORD(BindPlan::Step, routine, inputs)
KILN_RECORD(BindPlan::Use, declared, checks, inputs)
KILN_RECORD(BindPlan::Input, tensor, is_read)

#undef KILN_RECORD

// ---- How it is encoded ----

using Bytes = std::vector<std::byte>;

// A blob starts at a multiple of this in the file, so that kernels can read it where it was loaded.
constexpr std::size_t kBlobAlignment = 64;

std::size_t padding_at(std::size_t offset) { return -offset % kBlobAlignment; }

template <class T>
concept Number = std::integral<T> || std::is_enum_v<T>;

[[noreturn]] void refuse_module(const std::string& cause) {
  throw Error(Error::Kind::program, cause);
}

[[noreturn]] void refuse_encoding(const char* cause) {
  refuse_module(std::string("it is malformed: ") + cause);
}

class Writer {
 public:
  Bytes bytes;
  std::vector<std::span<const std::byte>> blobs;

  template <class... Fields>
  void fields(const Fields&... values) {
    (write(values), ...);
  }

  template <Number T>
  void write(T number) {
    const auto value = static_cast<std::int64_t>(number);
    std::uint64_t zigzag = (static_cast<std::uint64_t>(value) << 1) ^ (value >> 63);
    for (; zigzag >= 0x80; zigzag >>= 7) bytes.push_back(static_cast<std::byte>(zigzag | 0x80));
    bytes.push_back(static_cast<std::byte>(zigzag));
  }

  void write_sized(std::span<const std::byte> data) {
    write(data.size());
    bytes.insert(bytes.end(), data.begin(), data.end());
  }

  void write(const std::string& text) { write_sized(std::as_bytes(std::span(text))); }

  void write(const Code::Jit& /*unsaved*/) {}

  // Variants share their constants, which are stored once.
  template <class Data>
  void write(const std::shared_ptr<const Data>& blob) {
    const auto [entry, is_new] = numbers_.try_emplace(blob.get(), blobs.size());
    if (is_new) blobs.emplace_back(blob->data(), blob->size());
    write(entry->second);
  }

  template <class T>
  void write(const std::vector<T>& list) {
    write(list.size());
    for (const T& item : list) write(item);
  }

  template <class T>
  void write(const std::optional<T>& optional) {
    write(optional.has_value());
    if (optional) write(*optional);
  }

  template <class... Choices>
  void write(const std::variant<Choices...>& choice) {
    write(choice.index());
    std::visit([&](const auto& chosen) { this->write(chosen); }, choice);
  }

  template <class Record>
    requires std::is_aggregate_v<Record>
  void write(const Record& record) {
    Bytes before = std::exchange(bytes, {});
    transfer_fields(*this, record);
    write_sized(std::exchange(bytes, std::move(before)));
  }

 private:
  std::map<const void*, std::size_t> numbers_;
};

class Reader {
 public:
  Reader(std::shared_ptr<const Buffer> file, std::span<const std::byte> payload)
      : file_(std::move(file)), rest_(payload) {
    for (std::size_t count = read_size(); count > 0; --count) {
      const std::size_t size = read_size();
      take(padding_at(rest_.data() - file_->data()));
      blobs_.push_back({take(size)});
    }
  }

  bool is_done() const { return rest_.empty(); }

  template <class... Fields>
  void fields(Fields&... values) {
    ((is_done() ? void() : read(values)), ...);
  }

  template <Number T>
  void read(T& number) {
    const std::int64_t value = read_integer();
    number = static_cast<T>(value);
    if (static_cast<std::int64_t>(number) != value) refuse_encoding("a number is out of range");
  }

  void read(std::string& text) {
    const std::span<const std::byte> data = read_sized();
    text.assign(reinterpret_cast<const char*>(data.data()), data.size());
  }

  void read(Code::Jit& /*unsaved*/) {}

  void read(std::shared_ptr<const Bytes>& image) {
    auto& [data, as_image, as_constant] = next_blob();
    require_memory(std::ssize(data), "a module's code");
    if (!as_image) as_image = std::make_shared<const Bytes>(data.begin(), data.end());
    image = as_image;
  }

  void read(std::shared_ptr<const Buffer>& constant) {
    auto& [data, as_image, as_constant] = next_blob();
    if (!as_constant) as_constant = Buffer::part_of(file_, data);
    constant = as_constant;
  }

  template <class T>
  void read(std::vector<T>& list) {
    for (std::size_t count = read_size(); count > 0; --count) read(list.emplace_back());
  }

  template <class T>
  void read(std::optional<T>& optional) {
    bool is_present = false;
    read(is_present);
    if (is_present) read(optional.emplace());
  }

  template <class... Choices>
  void read(std::variant<Choices...>& choice) {
    std::int64_t index = read_integer();
    if (index < 0 || std::cmp_greater_equal(index, sizeof...(Choices))) refuse_newer();
    ((index-- == 0 ? read(choice.template emplace<Choices>()) : void()), ...);
  }

  template <class Record>
    requires std::is_aggregate_v<Record>
  void read(Record& record) {
    const std::span<const std::byte> inside = read_sized();
    const std::span<const std::byte> after = std::exchange(rest_, inside);
    transfer_fields(*this, record);
    if (!is_done()) refuse_newer();
    rest_ = after;
  }

 private:
  struct Blob {
    std::span<const std::byte> data;
    std::shared_ptr<const Bytes> as_image;
    std::shared_ptr<const Buffer> as_constant;
  };

  Blob& next_blob() {
    const auto number = static_cast<std::uint64_t>(read_integer());
    if (number >= blobs_.size()) refuse_encoding("it refers to data that it does not hold");
    return blobs_[number];
  }

  [[noreturn]] static void refuse_newer() {
    refuse_module("it holds fields that only a newer version of kiln knows");
  }

  std::int64_t read_integer() {
    std::uint64_t zigzag = 0;
    for (int shift = 0;; shift += 7) {
      if (rest_.empty() || shift >= 64) refuse_encoding("a number has no end");
      const auto byte = static_cast<std::uint64_t>(rest_.front());
      rest_ = rest_.subspan(1);
      zigzag |= (byte & 0x7f) << shift;
      if (byte < 0x80) return static_cast<std::int64_t>((zigzag >> 1) ^ -(zigzag & 1));
    }
  }

  // Of a list or a string. Every item takes at least a byte.
  std::size_t read_size() {
    const auto size = static_cast<std::uint64_t>(read_integer());
    if (size > rest_.size()) refuse_encoding("a part is longer than the whole");
    return size;
  }

  std::span<const std::byte> take(std::size_t size) {
    if (size > rest_.size()) refuse_encoding("a part is longer than the whole");
    return std::exchange(rest_, rest_.subspan(size)).first(size);
  }

  std::span<const std::byte> read_sized() { return take(read_size()); }

  std::shared_ptr<const Buffer> file_;
  std::span<const std::byte> rest_;
  std::vector<Blob> blobs_;
};

// ---- The header ----

static_assert(std::endian::native == std::endian::little);

struct Header {
  // As in PNG, this is no text, and does not survive being treated as text.
  std::array<char, 8> magic = {'\x89', 'K', 'M', 'O', 'D', '\r', '\n', '\x1a'};
  std::uint32_t version = kFormatVersion;
  std::uint32_t checksum = 0;
  std::uint64_t payload_bytes = 0;
};
static_assert(sizeof(Header) == kHeaderBytes);

std::span<const std::byte> checked_payload(std::span<const std::byte> bytes) {
  if (bytes.empty()) refuse_module("it is empty");
  if (!looks_like_module(bytes)) refuse_module("it is not a kiln module");
  if (bytes.size() < kHeaderBytes) refuse_module("it is truncated: it ends inside its header");
  Header header;
  std::memcpy(static_cast<void*>(&header), bytes.data(), sizeof header);
  if (header.version > kFormatVersion) {
    refuse_module(
        fmt::format("its format has version {}, but this kiln reads up to version {}; "
                    "use a newer kiln",
                    header.version, kFormatVersion));
  }
  const std::span<const std::byte> payload = bytes.subspan(kHeaderBytes);
  if (payload.size() != header.payload_bytes) {
    refuse_module(fmt::format("it is {}: {} bytes follow its header, but there should be {}",
                              payload.size() < header.payload_bytes ? "truncated" : "corrupt",
                              payload.size(), header.payload_bytes));
  }
  if (header.version == 0) refuse_module("it is corrupt: no format has version 0");
  if (crc32(payload) != header.checksum)
    refuse_module("it is corrupt: its checksum does not match");
  return payload;
}

// The bytes of a module, as runs that follow one another. Its blobs stay where they are.
class Pieces {
 public:
  explicit Pieces(const std::vector<Variant>& variants) {
    Writer records;
    records.write(variants);
    add_number(records.blobs.size());
    for (const std::span<const std::byte> blob : records.blobs) {
      add_number(blob.size());
      add(owned_.emplace_back(padding_at(size())));
      add(blob);
    }
    add(owned_.emplace_back(std::move(records.bytes)));
  }
  Pieces(const Pieces&) = delete;
  Pieces& operator=(const Pieces&) = delete;

  std::size_t size() const { return kHeaderBytes + header_.payload_bytes; }
  std::span<const std::span<const std::byte>> all() const { return all_; }

 private:
  void add(std::span<const std::byte> piece) {
    all_.push_back(piece);
    header_.checksum = crc32(piece, header_.checksum);
    header_.payload_bytes += piece.size();
  }

  void add_number(std::size_t number) {
    Writer writer;
    writer.write(number);
    add(owned_.emplace_back(std::move(writer.bytes)));
  }

  Header header_;
  std::vector<Bytes> owned_;
  std::vector<std::span<const std::byte>> all_ = {std::as_bytes(std::span(&header_, 1))};
};

}  // namespace

bool looks_like_module(std::span<const std::byte> bytes) {
  const auto magic = Header().magic;
  return !bytes.empty() &&
         std::memcmp(bytes.data(), magic.data(), std::min(bytes.size(), magic.size())) == 0;
}

void write_header(std::span<std::byte> module) {
  const std::span<const std::byte> payload = module.subspan(kHeaderBytes);
  const Header header{.checksum = crc32(payload), .payload_bytes = payload.size()};
  std::memcpy(module.data(), &header, sizeof header);
}

std::vector<std::byte> write_module(const std::vector<Variant>& variants) {
  const Pieces pieces(variants);
  require_memory(static_cast<std::int64_t>(pieces.size()), "saving a module");
  Bytes bytes;
  bytes.reserve(pieces.size());
  for (const auto piece : pieces.all()) bytes.insert(bytes.end(), piece.begin(), piece.end());
  return bytes;
}

void save_module(const std::vector<Variant>& variants, const std::filesystem::path& path) {
  const Pieces pieces(variants);
  OutputFile file(path);
  for (const auto piece : pieces.all()) file.write(piece);
  file.commit();
}

std::vector<Variant> read_module(std::span<const std::byte> bytes) {
  const auto copy = std::make_shared<const Buffer>(std::ssize(bytes), "a module");
  std::ranges::copy(bytes, copy->data());
  return read_module(copy);
}

std::vector<Variant> read_module(const std::shared_ptr<const Buffer>& file) {
  Reader reader(file, checked_payload(file->bytes()));
  std::vector<Variant> variants;
  reader.read(variants);
  if (!reader.is_done()) refuse_encoding("something follows its last variant");
  if (variants.empty()) refuse_encoding("it has no variant");
  std::ranges::for_each(variants, validate);
  return variants;
}

}  // namespace kiln::runtime
