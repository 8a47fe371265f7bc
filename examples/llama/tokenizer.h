// Text to tokens and back, as a tokenizer.json describes it. Only byte-level BPE can encode.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <unordered_map>

#include "config.h"

namespace llama {

class Tokenizer {
 public:
  // With an empty description, a token's text is its number.
  Tokenizer(const Json& json, std::int64_t size);

  std::vector<std::int64_t> encode(std::string_view text) const;
  std::string decode(std::int64_t token) const;

 private:
  void encode_word(const std::string& word, std::vector<std::int64_t>& tokens) const;

  std::vector<std::string> texts_;
  std::unordered_map<std::string, std::int64_t> ids_;
  std::vector<std::pair<std::string, std::int64_t>> added_;           // never split or merged
  std::map<std::pair<std::string, std::string>, std::size_t> ranks_;  // the lowest merges first
  std::vector<std::string> patterns_;                                 // that cut a text into words
  std::vector<std::int64_t> prefix_;
  bool takes_whole_words_ = false;
};

}  // namespace llama
