#include "frontend/mlir/program_file.h"

#include <algorithm>
#include <utility>

#include "ir/hex.h"

namespace kiln::mlir {
namespace {

constexpr std::size_t kChunkBytes = 1 << 16;  // stays in the cache between reading and decoding
constexpr std::size_t kFewestDigitsLeftOut = 2 * ir::Blob::kDeferredFrom;
constexpr std::string_view kHexOpening = "\"0x";

// Like `find_first_of`, but many times as fast.
std::size_t end_of_string(std::string_view text) {
  text = text.substr(0, text.find('"'));
  return std::min(text.find('\n'), text.size());
}

void decode_from_file(const frontend::SourceFile& file, std::size_t offset,
                      std::span<std::byte> bytes, const SourceLocation& where) {
  file.require_unchanged();
  std::string buffer(kChunkBytes, 0);
  for (std::size_t done = 0; done < bytes.size(); done += kChunkBytes / 2) {
    const std::size_t count = std::min(kChunkBytes / 2, bytes.size() - done);
    ir::decode_hex(file.read_at(offset + 2 * done, {buffer.data(), 2 * count}),
                   bytes.subspan(done, count), where);
  }
  file.require_unchanged();
}

}  // namespace

ProgramFile::ProgramFile(const std::filesystem::path& path)
    : handle_(std::make_shared<const frontend::SourceFile>(path)) {
  std::string buffer(kChunkBytes, 0);
  std::size_t offset = 0;
  for (std::string_view chunk; !(chunk = handle_->read_at(offset, buffer)).empty();) {
    const auto is_long = [&](std::size_t quote) {
      return end_of_string(chunk.substr(quote + 1, kFewestDigitsLeftOut)) == kFewestDigitsLeftOut;
    };
    std::size_t quote = handle_->can_seek() ? chunk.find(kHexOpening) : chunk.npos;
    while (quote != chunk.npos && !is_long(quote)) quote = chunk.find(kHexOpening, quote + 1);
    if (quote == chunk.npos) {
      // A string that starts near the end is judged in the next chunk.
      if (handle_->can_seek() && chunk.size() == kChunkBytes)
        chunk.remove_suffix(kFewestDigitsLeftOut);
      text_ += chunk;
      offset += chunk.size();
      continue;
    }
    text_ += chunk.substr(0, quote + kHexOpening.size());
    const std::size_t first = offset += quote + kHexOpening.size();
    for (std::size_t run = kChunkBytes; run == kChunkBytes; offset += run)
      run = end_of_string(handle_->read_at(offset, buffer));
    left_out_[text_.size() - 2] = {first, offset - first};
  }
}

std::shared_ptr<const ir::Blob> ProgramFile::find_blob(std::string_view string, std::size_t skipped,
                                                       const SourceLocation& where) const {
  const auto found = left_out_.find(string.data() - text_.data());
  if (found == left_out_.end()) return nullptr;
  const Digits& digits = found->second;
  if (digits.count % 2 != 0) ir::decode_hex("0", {}, where);  // throws
  const auto decode = [handle = handle_, offset = digits.offset + 2 * skipped,
                       where](std::span<std::byte> bytes) {
    decode_from_file(*handle, offset, bytes, where);
  };
  if (!digits.blob)
    digits.blob = std::make_shared<const ir::Blob>(digits.count / 2 - skipped, decode);
  return digits.blob;
}

}  // namespace kiln::mlir
