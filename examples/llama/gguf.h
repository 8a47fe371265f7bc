// Reads a model from a GGUF file, into the terms of a Hugging Face folder.
#pragma once

#include <span>

#include "config.h"
#include "stored.h"

namespace llama {

struct GgufModel {
  Config config;
  Json tokenizer;
  Tensors tensors;  // views of the file
};

// Throws, with the `name` of the file, if it is damaged or has what the decoder cannot compute.
GgufModel read_gguf_model(std::span<const std::byte> file, const std::string& name);

}  // namespace llama
