#include "tokenizer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <memory>
#include <stdexcept>

namespace llama {
namespace {

using Pieces = std::vector<std::string_view>;

// GPT-2's, which a ByteLevel step applies.
constexpr const char* kWords =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// A byte-level vocabulary writes each byte that does not print as a letter from U+0100 on.
std::string bytes_of(const std::string& letters) {
  static const std::string unprintable = [] {
    std::string all;
    for (int byte = 0; byte < 256; ++byte) {
      if (byte <= ' ' || (byte >= 127 && byte <= 160) || byte == 173)
        all += static_cast<char>(byte);
    }
    return all;
  }();
  std::string bytes;
  for (std::size_t at = 0; at < letters.size(); ++at) {
    std::size_t code = static_cast<unsigned char>(letters[at]);
    if (code >= 0xC0 && at + 1 < letters.size()) code = (code & 31) << 6 | (letters[++at] & 63);
    bytes += code - 256 < unprintable.size() ? unprintable[code - 256] : static_cast<char>(code);
  }
  return bytes;
}

// SentencePiece marks a space with U+2581, and writes a lone byte as <0x0A>.
std::string text_of_piece(std::string piece) {
  if (piece.size() == 6 && piece.starts_with("<0x"))
    return {static_cast<char>(std::stoi(piece.substr(3), nullptr, 16))};
  const std::string space = "\u2581";
  for (auto at = piece.find(space); at != std::string::npos; at = piece.find(space))
    piece.replace(at, space.size(), " ");
  return piece;
}

// The steps of one stage of the pipeline, which may be a sequence of them.
Json steps_of(const Json& tokenizer, const char* stage, const char* list) {
  const Json own = setting(tokenizer, stage, Json());
  return own.is_null() ? Json::array() : setting(own, list, Json::array({own}));
}

// Cuts each piece before and after every match.
Pieces split(const Pieces& pieces, const std::string& pattern) {
  int error = 0;
  PCRE2_SIZE where = 0;
  const std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                    PCRE2_UTF | PCRE2_UCP, &error, &where, nullptr),
      pcre2_code_free);
  if (!code) throw std::runtime_error("the tokenizer has a bad pattern: " + pattern);
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const PCRE2_SIZE* ends = pcre2_get_ovector_pointer(match.get());
  Pieces parts;
  for (std::string_view rest : pieces) {
    for (std::uint32_t checked = 0; !rest.empty(); checked = PCRE2_NO_UTF_CHECK) {
      const int found = pcre2_match(code.get(), reinterpret_cast<PCRE2_SPTR>(rest.data()),
                                    rest.size(), 0, PCRE2_NOTEMPTY | checked, match.get(), nullptr);
      if (found < PCRE2_ERROR_NOMATCH) throw std::runtime_error("the prompt is not UTF-8 text");
      const std::size_t begin = found < 0 ? rest.size() : ends[0];
      const std::size_t end = found < 0 ? rest.size() : ends[1];
      if (begin > 0) parts.push_back(rest.substr(0, begin));
      if (end > begin) parts.push_back(rest.substr(begin, end - begin));
      rest.remove_prefix(end);
    }
  }
  return parts;
}

}  // namespace

Tokenizer::Tokenizer(const Json& json, std::int64_t size) {
  if (!json.contains("model")) return;
  const Json& model = json["model"];
  const auto is_byte_level = [](const Json& step) { return step.at("type") == "ByteLevel"; };
  const Json decoders = steps_of(json, "decoder", "decoders");
  const bool has_bytes = std::any_of(decoders.begin(), decoders.end(), is_byte_level);
  texts_.resize(size);
  for (const auto& [token, id] : model.at("vocab").items())
    ids_.emplace(texts_.at(id) = has_bytes ? bytes_of(token) : text_of_piece(token), id);
  for (const Json& added : setting(json, "added_tokens", Json::array())) {
    if (added.at("id") < size)
      added_.emplace_back(texts_.at(added["id"]) = added.at("content"), added["id"]);
  }
  if (!has_bytes) return;
  for (const Json& merge : setting(model, "merges", Json::array())) {
    const std::string both =
        merge.is_string() ? merge.get<std::string>()
                          : merge.at(0).get<std::string>() + ' ' + merge.at(1).get<std::string>();
    const std::size_t space = both.find(' ');
    ranks_.try_emplace({bytes_of(both.substr(0, space)), bytes_of(both.substr(space + 1))},
                       ranks_.size());
  }
  takes_whole_words_ = setting(model, "ignore_merges", false);
  for (const Json& step : steps_of(json, "post_processor", "processors")) {
    for (const Json& item : setting(step, "single", Json::array())) {
      if (!item.contains("SpecialToken")) break;
      for (const Json& id :
           step.at("special_tokens").at(item["SpecialToken"].at("id").get<std::string>()).at("ids"))
        prefix_.push_back(id);
    }
  }
  for (const Json& step : steps_of(json, "pre_tokenizer", "pretokenizers")) {
    if (step.at("type") == "Digits") {
      patterns_.emplace_back(setting(step, "individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)");
    } else if (step["type"] == "Split" && step.at("behavior") == "Isolated" &&
               step.at("pattern").contains("Regex")) {
      patterns_.push_back(step["pattern"]["Regex"]);
    } else if (!is_byte_level(step) || setting(step, "add_prefix_space", false)) {
      patterns_.clear();
      return;
    } else if (setting(step, "use_regex", true)) {
      patterns_.emplace_back(kWords);
    }
  }
}

std::string Tokenizer::decode(std::int64_t token) const {
  return texts_.empty() ? std::to_string(token) + ' ' : texts_.at(token);
}

std::vector<std::int64_t> Tokenizer::encode(std::string_view text) const {
  if (patterns_.empty())
    throw std::runtime_error(
        "the model has no byte-level tokenizer of a known kind; give token ids");
  std::vector<std::int64_t> tokens = prefix_;
  while (!text.empty()) {
    // The first added token in the text, and of several there the longest.
    const auto place = [&](const auto& added) {
      return std::pair(added.first.empty() ? text.npos : text.find(added.first),
                       -std::ssize(added.first));
    };
    const auto added = std::ranges::min_element(added_, {}, place);
    const std::size_t at = added == added_.end() ? text.npos : place(*added).first;
    Pieces words{text.substr(0, at)};
    for (const std::string& pattern : patterns_) words = split(words, pattern);
    for (const std::string_view word : words) encode_word(std::string(word), tokens);
    if (at == text.npos) break;
    tokens.push_back(added->second);
    text.remove_prefix(at + added->first.size());
  }
  return tokens;
}

void Tokenizer::encode_word(const std::string& word, std::vector<std::int64_t>& tokens) const {
  std::vector<std::string> parts;
  for (const char byte : word) parts.emplace_back(1, byte);
  if (takes_whole_words_ && ids_.contains(word)) parts = {word};
  const auto rank_at = [&](std::size_t k) {
    const auto found = k + 1 < parts.size() ? ranks_.find({parts[k], parts[k + 1]}) : ranks_.end();
    return found == ranks_.end() ? SIZE_MAX : found->second;
  };
  std::vector<std::size_t> ranks;
  while (ranks.size() < parts.size()) ranks.push_back(rank_at(ranks.size()));
  for (auto best = std::ranges::min_element(ranks); *best != SIZE_MAX;
       best = std::ranges::min_element(ranks)) {
    const auto k = best - ranks.begin();
    parts[k] += parts[k + 1];
    parts.erase(parts.begin() + k + 1);
    ranks.erase(best);
    ranks[k] = rank_at(k);
    if (k > 0) ranks[k - 1] = rank_at(k - 1);
  }
  for (const std::string& part : parts) {
    if (!ids_.contains(part)) throw std::runtime_error("the vocabulary lacks a byte of: " + word);
    tokens.push_back(ids_.at(part));
  }
}

}  // namespace llama
