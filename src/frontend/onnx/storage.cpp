#include "onnx/storage.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "frontend/builder/emitter.h"
#include "kiln/ops.h"
#include "kiln/view.h"

namespace kiln::onnx {
namespace {

namespace fs = std::filesystem;
using frontend::fail;

std::shared_ptr<const ir::Blob> file_blob(const std::shared_ptr<const frontend::SourceFile>& file,
                                          std::size_t offset, std::size_t size) {
  const auto read = [file, offset](std::span<std::byte> bytes) {
    const std::span rest(reinterpret_cast<char*>(bytes.data()), bytes.size());
    for (std::size_t done = 0, count = 1; done < rest.size() && count > 0; done += count)
      count = file->read_at(offset + done, rest.subspan(done)).size();
    file->require_unchanged();
  };
  if (size >= ir::Blob::kDeferredFrom) return std::make_shared<const ir::Blob>(size, read);
  ir::Blob::Bytes bytes(size);
  read(bytes);
  return std::make_shared<const ir::Blob>(std::move(bytes));
}

bool is_inside(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

void check_size(const proto::Tensor& tensor, std::size_t held, std::size_t needed) {
  if (held == needed) return;
  fail(fmt::format("the shape of '{}' takes {} bytes, but it has {}", tensor.name, needed, held));
}

}  // namespace

Storage::Storage(const fs::path& file, OnDataFile on_data_file)
    : path_(file),
      on_data_file_(std::move(on_data_file)),
      file_(std::make_shared<const frontend::SourceFile>(file)),
      mapping_(file_->map()),
      bytes_(mapping_.get(), file_->size()) {}

Tensor Storage::constant(const proto::Tensor& tensor) {
  const int bits = bits_of(tensor.type);
  const std::int64_t count =
      tensor.dims.size() > Extents::kMaxRank ? -1 : Extents(tensor.dims).count();
  if (count < 0 || count > ir::kMaxDimension)
    fail(fmt::format("'{}' has a negative size, too large a one, or over 8 axes", tensor.name));
  const std::int64_t size = (count * bits + 7) / 8;
  Blob& blob = blobs_[&tensor];
  if (!blob) blob = read(tensor, size, std::max(bits / 8, 1));

  const Shape shape(tensor.dims.begin(), tensor.dims.end());
  // Any byte but 0 is true.
  const DType stored = tensor.type == Type::boolean ? i8 : dtype_of(tensor.type);
  const frontend::Nodes sizes = frontend::sizes_of(bits < 8 ? Shape{size} : shape);
  const auto node = frontend::make_node(
      frontend::Kind::tensor, stored, {}, [=](frontend::Emitter& out, const ir::Vals&) {
        return out.ir.dense(stored, frontend::exprs_of(sizes), blob);
      });
  node->shape = sizes;
  if (bits >= 8) return cast(Tensor(node), dtype_of(tensor.type));
  // Rows of whole bytes keep their shape, so that a product can repack them as they are.
  if (count == 0 || shape.empty() || tensor.dims.back() * bits % 8 != 0)
    return reshape(ops::unpack_bits(Tensor(node), bits, count, is_unsigned(tensor.type)), shape);
  Shape rows = shape;
  rows.back() = tensor.dims.back() * bits / 8;
  return ops::unpack_bits(reshape(Tensor(node), rows), bits, shape.back(),
                          is_unsigned(tensor.type));
}

Storage::Blob Storage::read(const proto::Tensor& tensor, std::size_t size, int width) {
  if (tensor.external) return read_external(tensor, size);
  ir::Blob::Bytes bytes;
  if (tensor.listed.empty()) {
    std::size_t held = 0;
    for (const std::string_view piece : tensor.raw) held += piece.size();
    check_size(tensor, held, size);
    if (file_ && tensor.raw.size() == 1)
      return file_blob(file_, tensor.raw[0].data() - bytes_.data(), size);
    for (const std::string_view piece : tensor.raw)
      std::ranges::copy(std::as_bytes(std::span(piece)), std::back_inserter(bytes));
  } else {
    check_size(tensor, tensor.listed.size() * width, size);
    bytes.reserve(size);
    for (const std::uint64_t bits : tensor.listed) {
      for (int k = 0; k < width; ++k) bytes.push_back(static_cast<std::byte>(bits >> 8 * k));
    }
  }
  return std::make_shared<const ir::Blob>(std::move(bytes));
}

Storage::Blob Storage::read_external(const proto::Tensor& tensor, std::size_t size) {
  const auto& entries = *tensor.external;
  const auto number = [&](std::string_view key, std::size_t value) {
    const auto entry = entries.find(key);
    if (entry == entries.end()) return value;
    const std::string_view text = entry->second;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    if (error != std::errc() || end != text.end())
      fail(fmt::format("the {} of '{}' is '{}', which is no size", key, tensor.name, text));
    return value;
  };
  if (!entries.contains("location")) fail(fmt::format("'{}' names no data file", tensor.name));
  const std::string_view location = entries.at("location");
  File& file = external_files_[location];
  if (!file) file = open_external(location);
  const std::size_t offset = number("offset", 0);
  check_size(tensor, number("length", size), size);
  if (offset > file->size() || size > file->size() - offset) {
    fail(fmt::format("'{}' needs {} bytes from {} on, but '{}' has only {}", tensor.name, size,
                     offset, location, file->size()));
  }
  return file_blob(file, offset, size);
}

// A model must not be able to make its user's other files into weights. Links may stay within its
// folder or, as in a download cache, within the one that the model's own link leads to.
Storage::File Storage::open_external(std::string_view location) {
  if (!file_) fail(fmt::format("its data is in '{}', so it must be loaded from a file", location));
  const auto refuse = [&] {
    fail(fmt::format("the data file '{}' must be a file inside the model's folder", location));
  };
  const fs::path relative = fs::path(location).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." ||
      location.find('\0') != location.npos) {
    refuse();
  }
  std::error_code error;
  const fs::path folder = fs::canonical(fs::absolute(path_).parent_path(), error);
  const fs::path linked_folder = fs::canonical(path_, error).parent_path();
  const fs::path target = fs::canonical(folder / relative, error);
  if (error) {
    throw Error(Error::Kind::resource, fmt::format("cannot read the data file '{}' of '{}': {}",
                                                   location, path_.string(), error.message()));
  }
  const bool is_confined =
      std::ranges::any_of(std::array{folder, linked_folder},
                          [&](const auto& f) { return !f.empty() && is_inside(target, f); });
  if (!is_confined || !fs::is_regular_file(target, error)) refuse();
  if (on_data_file_) on_data_file_(target);
  return std::make_shared<const frontend::SourceFile>(target);
}

}  // namespace kiln::onnx
