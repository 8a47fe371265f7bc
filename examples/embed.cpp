// Ranks sentences by how close their meaning is to the first, with a BERT model from an ONNX file.
//
//   hf download Xenova/all-MiniLM-L6-v2 onnx/model.onnx vocab.txt --local-dir minilm
//   example_embed minilm/onnx/model.onnx minilm/vocab.txt "a hungry cat" "tax law" "feed the
//   kitten"
#include <kiln/kiln.h>

#include <cctype>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <fstream>
#include <numeric>
#include <regex>
#include <string>
#include <unordered_map>
#include <vector>

using Vocabulary = std::unordered_map<std::string, std::int64_t>;

// WordPiece: each word is cut into the longest pieces that the vocabulary has. Only ASCII letters
// are made lower case, and accents are not removed.
std::vector<std::int64_t> tokenize(std::string text, const Vocabulary& vocabulary) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  const std::regex word("[^[:space:][:punct:]]+|[[:punct:]]");
  std::vector<std::int64_t> ids{vocabulary.at("[CLS]")};
  for (std::sregex_iterator next(text.begin(), text.end(), word), end; next != end; ++next) {
    for (std::string rest = next->str(), mark; !rest.empty(); mark = "##") {
      std::size_t length = rest.size();
      while (length > 0 && !vocabulary.contains(mark + rest.substr(0, length))) --length;
      ids.push_back(vocabulary.at(length > 0 ? mark + rest.substr(0, length) : "[UNK]"));
      rest.erase(0, length > 0 ? length : rest.size());
    }
  }
  ids.push_back(vocabulary.at("[SEP]"));
  return ids;
}

// The sum of the tokens' vectors, scaled to length 1.
std::vector<float> embed(const kiln::CompiledFunction& model,
                         const std::vector<std::int64_t>& ids) {
  const std::vector<std::int64_t> mask(ids.size(), 1);
  const std::vector<std::int64_t> types(ids.size(), 0);
  const kiln::Extents shape{1, ids.size()};
  const kiln::OwnedTensor states =
      model({kiln::view(ids, shape), kiln::view(mask, shape), kiln::view(types, shape)})[0];

  std::vector<float> sum(states.shape()[2]);
  const auto* numbers = reinterpret_cast<const float*>(states.data());
  for (std::int64_t k = 0; k < states.shape().count(); ++k) sum[k % sum.size()] += numbers[k];
  const float length = std::sqrt(std::inner_product(sum.begin(), sum.end(), sum.begin(), 0.0F));
  for (float& number : sum) number /= length;
  return sum;
}

int main(int argc, char** argv) try {
  if (argc < 5) {
    std::fputs("usage: example_embed MODEL.onnx vocab.txt SENTENCE SENTENCE...\n", stderr);
    return 2;
  }
  Vocabulary vocabulary;
  std::ifstream file(argv[2]);
  std::int64_t id = 0;
  for (std::string piece; file >> piece;) vocabulary.emplace(piece, id++);
  if (!vocabulary.contains("[CLS]"))
    throw std::runtime_error(std::string(argv[2]) + " is no BERT vocabulary");

  // One compilation serves every length.
  const kiln::CompiledFunction model = kiln::compile(kiln::Program::load(argv[1])).function("main");
  const std::vector<float> first = embed(model, tokenize(argv[3], vocabulary));
  for (int k = 4; k < argc; ++k) {
    const std::vector<float> other = embed(model, tokenize(argv[k], vocabulary));
    std::printf("%6.3f  %s\n", std::inner_product(first.begin(), first.end(), other.begin(), 0.0),
                argv[k]);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
