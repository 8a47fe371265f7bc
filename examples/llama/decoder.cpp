#include "decoder.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace llama {
namespace {

using kiln::f32;

// Long prompts go through in pieces of this many tokens.
constexpr std::int64_t kMostNewTokens = 512;

// The first rows of `memory`.
kiln::View first_rows(const kiln::View& memory, const kiln::Extents& shape) {
  const kiln::View rows(memory.data(), memory.type(), shape);
  return memory.is_on_device() ? rows.on_device() : rows;
}

// Layers whose tensors have the same names and types share their code.
std::string form_of(const Checkpoint& checkpoint, const std::string& prefix) {
  std::string form;
  for (const auto& [name, stored] : checkpoint.tensors) {
    if (!name.starts_with(prefix)) continue;
    form += name.substr(prefix.size()) + std::string(name_of(stored.view.type())) +
            (stored.format ? std::to_string(static_cast<int>(*stored.format)) : "");
  }
  return form;
}

}  // namespace

Decoder::Decoder(const Checkpoint& checkpoint, const Settings& settings)
    : checkpoint_(checkpoint),
      config_(checkpoint.config),
      settings_(settings),
      context_(settings.threads ? kiln::Context(*settings.threads) : kiln::Context()) {
  const Network ends = build_ends(checkpoint, settings);
  ends_ = bind(compile(ends), ends, "");
  stream_ = allocate(f32, {kMostNewTokens, config_.width});
  rotations_ = allocate(f32, {kMostNewTokens, 2, config_.depth});
  const std::int64_t pages = (settings.most_tokens + kPageTokens - 1) / kPageTokens;
  for (std::int64_t page = pages; page-- > 0;) free_pages_.push_back(page);

  std::map<std::string, std::pair<Network, kiln::Module>> compiled;
  for (int number = 0; number < config_.layers; ++number) {
    const std::string prefix = "model.layers." + std::to_string(number) + ".";
    const std::string form = form_of(checkpoint, prefix);
    if (!compiled.contains(form)) {
      const Network network = build_layer(checkpoint, settings, prefix);
      compiled.try_emplace(form, network, compile(network));
    }
    const auto& [network, module] = compiled.at(form);
    std::vector<kiln::View> caches;
    for (int keys_then_values = 0; keys_then_values < 2; ++keys_then_values) {
      caches.push_back(allocate(settings.int8_cache ? kiln::i8 : kiln::f16,
                                {pages, config_.groups, kPageTokens, config_.depth}));
      if (settings.int8_cache)
        caches.push_back(allocate(f32, {pages, config_.groups, kPageTokens}));
    }
    layers_.push_back({bind(module, network, prefix).function("layer"), caches});
  }
}

kiln::Module Decoder::compile(const Network& network) const {
  return kiln::compile(
      network.program,
      {.target = settings_.target, .weights = network.weights, .cache = settings_.cache});
}

kiln::Module Decoder::bind(const kiln::Module& module, const Network& network,
                           const std::string& prefix) {
  std::vector<kiln::Weight> weights;
  for (const std::string& name : network.weights)
    weights.push_back({name, checkpoint_.tensor(prefix + name).view});
  kiln::Module bound = module.bind(weights, context_);
  checkpoint_.release_pages();
  return bound;
}

kiln::View Decoder::allocate(kiln::DType type, const kiln::Extents& shape) {
  // A stray NaN past the end of a sequence would change no result, but would slow its attention.
  kiln::OwnedTensor zeros(type, shape);
  std::fill_n(zeros.data(), zeros.bytes(), std::byte{});
  if (settings_.target.starts_with("cpu") || settings_.target == "interp")
    return on_host_.emplace_back(std::move(zeros)).view();
  return on_device_.emplace_back(*ends_, zeros.view()).view();
}

std::span<const float> Decoder::feed(std::span<Sequence* const> sequences, bool for_all) {
  for (Sequence* sequence : sequences) {
    for (const std::int64_t token : std::span(sequence->tokens).subspan(sequence->seen)) {
      if (token < 0 || token >= config_.vocabulary)
        throw std::out_of_range("the vocabulary has no token " + std::to_string(token));
    }
    if (sequence->seen == std::ssize(sequence->tokens))
      throw std::invalid_argument("a prompt is empty");
    for (; std::ssize(sequence->pages) * kPageTokens < std::ssize(sequence->tokens);
         free_pages_.pop_back()) {
      if (free_pages_.empty()) throw std::length_error("the cache is full");
      sequence->pages.push_back(free_pages_.back());
    }
  }
  logits_.clear();
  Batch batch;
  for (Sequence* sequence : sequences) {
    for (auto left = std::ssize(sequence->tokens) - sequence->seen; left > 0;) {
      const std::int64_t count = std::min(left, kMostNewTokens - batch.tokens);
      batch.sequences.push_back(sequence);
      batch.counts.push_back(count);
      batch.tokens += count;
      left -= count;
      if (batch.tokens == kMostNewTokens) run(std::exchange(batch, {}), for_all);
    }
  }
  if (batch.tokens > 0) run(batch, for_all);
  int strays = 0;
  for (const float logit : logits_) strays |= !std::isfinite(logit);
  if (strays != 0)
    throw std::runtime_error(
        "the logits are not finite: a weight is not, or a key or value is too large for f16");
  return logits_;
}

void Decoder::run(const Batch& batch, bool for_all) {
  const kiln::ConstView table = checkpoint_.tensor(checkpoint_.embedding + ".weight").view;
  if (table.shape().rank() != 2 || table.shape()[0] != config_.vocabulary)
    throw std::runtime_error("the embedding does not have a row for each token");
  const std::int64_t row_bytes = table.shape()[1] * size_of(table.type());
  std::size_t most_pages = 0;
  for (const Sequence* sequence : batch.sequences)
    most_pages = std::max(most_pages, sequence->pages.size());

  std::vector<std::byte> rows;
  std::vector<std::int64_t> lengths, pages, wanted;
  for (std::int64_t token = 0; Sequence* sequence : batch.sequences) {
    for (auto left = batch.counts[lengths.size()]; left > 0; --left, ++token) {
      const auto* row = static_cast<const std::byte*>(table.data()) +
                        sequence->tokens[sequence->seen++] * row_bytes;
      rows.insert(rows.end(), row, row + row_bytes);
      if (for_all || sequence->seen == std::ssize(sequence->tokens)) wanted.push_back(token);
    }
    lengths.push_back(sequence->seen);
    pages.insert(pages.end(), sequence->pages.begin(), sequence->pages.end());
    pages.resize(lengths.size() * most_pages);
  }

  const std::int64_t count = std::ssize(lengths);
  const kiln::View stream = first_rows(*stream_, {batch.tokens, config_.width});
  const kiln::View rotations = first_rows(*rotations_, {batch.tokens, 2, config_.depth});
  const std::vector<kiln::ConstView> shared{stream, rotations, kiln::view(batch.counts, {count}),
                                            kiln::view(lengths, {count}),
                                            kiln::view(pages, {count, std::ssize(pages) / count})};
  ends_->function("embed")({kiln::view(rows, table.type(), {batch.tokens, table.shape()[1]}),
                            shared[2], shared[3], shared[4]},
                           {stream, rotations}, context_);
  for (const auto& [layer, caches] : layers_) {
    std::vector<kiln::ConstView> inputs = shared;
    inputs.insert(inputs.end(), caches.begin(), caches.end());
    std::vector<kiln::View> outputs = caches;
    outputs.push_back(stream);
    layer(inputs, outputs, context_);
  }
  const std::size_t before = logits_.size();
  logits_.resize(before + wanted.size() * config_.vocabulary);
  ends_->function("predict")(
      {stream, kiln::view(wanted, {std::ssize(wanted)})},
      {kiln::view(std::span(logits_).subspan(before), {std::ssize(wanted), config_.vocabulary})},
      context_);
}

std::vector<std::int64_t> Decoder::sample(std::span<const float> uniform, float temperature,
                                          float top_p) {
  const std::int64_t rows = std::ssize(uniform);
  std::vector<std::int64_t> tokens(rows);
  ends_->function("sample")(
      {kiln::view(logits_, {rows, config_.vocabulary}), kiln::view(uniform, {rows}),
       kiln::view(&temperature, {}), kiln::view(&top_p, {})},
      {kiln::view(tokens, {rows})}, context_);
  return tokens;
}

void Decoder::forget(Sequence& sequence) {
  free_pages_.insert(free_pages_.end(), sequence.pages.begin(), sequence.pages.end());
  sequence.pages.clear();
  sequence.seen = 0;
}

}  // namespace llama
