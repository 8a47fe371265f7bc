// The bytes of a model and of its tensors. Large tensors stay in their files until they are needed.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string_view>

#include "frontend/source_file.h"
#include "ir/blob.h"
#include "kiln/builder.h"
#include "onnx/proto.h"

namespace kiln::onnx {

class Storage {
 public:
  using OnDataFile = std::function<void(const std::filesystem::path&)>;

  Storage(const std::filesystem::path& file, OnDataFile on_data_file);
  explicit Storage(std::string_view bytes) : bytes_(bytes) {}  // which must outlive it

  std::string_view bytes() const { return bytes_; }

  // A constant with the tensor's elements.
  Tensor constant(const proto::Tensor& tensor);

 private:
  using File = std::shared_ptr<const frontend::SourceFile>;
  using Blob = std::shared_ptr<const ir::Blob>;

  Blob read(const proto::Tensor& tensor, std::size_t size, int width);
  Blob read_external(const proto::Tensor& tensor, std::size_t size);
  File open_external(std::string_view location);

  std::filesystem::path path_;
  OnDataFile on_data_file_;
  File file_;
  std::shared_ptr<const char> mapping_;
  std::string_view bytes_;
  std::map<std::string_view, File> external_files_;
  std::map<const proto::Tensor*, Blob> blobs_;  // a function's constant is held once
};

}  // namespace kiln::onnx
