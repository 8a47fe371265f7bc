// A weight as it lies in its file.
#pragma once

#include <kiln/serving.h>
#include <kiln/view.h>

#include <map>
#include <optional>
#include <string>

namespace llama {

struct Stored {
  kiln::ConstView view;
  std::optional<kiln::ops::BlockFormat> format = std::nullopt;  // then its last axis is bytes
};

using Tensors = std::map<std::string, Stored>;  // by Hugging Face's names

}  // namespace llama
