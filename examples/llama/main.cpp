// Continues prompts with a language model. See docs/serving.md.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <fstream>
#include <iostream>
#include <random>
#include <stdexcept>
#include <utility>

#include "decoder.h"
#include "tokenizer.h"

namespace {

struct Options {
  std::string model;
  std::vector<std::int64_t> ids;
  std::vector<std::string> prompts;
  std::int64_t count = 128;
  float temperature = 0;
  float top_p = 1;
  unsigned seed = 0;
  std::string logits_file;
  bool ignores_stop = false;
  bool scores = false;
  llama::Settings settings;
};

// The seconds since it was last asked.
double lap() {
  static auto last = std::chrono::steady_clock::now();
  const auto before = std::exchange(last, std::chrono::steady_clock::now());
  return std::chrono::duration<double>(last - before).count();
}

// Prints the log-probability of each token but the first.
void score(llama::Decoder& decoder, llama::Sequence* sequence, std::int64_t vocabulary) {
  const std::span<const float> logits = decoder.feed({&sequence, 1}, /*for_all=*/true);
  for (std::size_t k = 1; k < sequence->tokens.size(); ++k) {
    const std::span<const float> row = logits.subspan((k - 1) * vocabulary, vocabulary);
    double sum = 0;
    for (const float logit : row) sum += std::exp(double{logit} - row[sequence->tokens[k]]);
    std::cout << -std::log(sum) << ' ';
  }
  std::cout << '\n';
}

// One text appears as it grows. Several each appear when they end, after their number.
void generate(const Options& options, llama::Decoder& decoder, const llama::Config& config,
              const llama::Tokenizer& tokenizer, std::vector<llama::Sequence>& sequences) {
  std::ofstream record;
  record.exceptions(std::ios::failbit | std::ios::badbit);
  if (!options.logits_file.empty()) record.open(options.logits_file, std::ios::binary);
  std::vector<llama::Sequence*> live;
  double fed = 0;
  for (llama::Sequence& sequence : sequences)
    fed += std::ssize(live.emplace_back(&sequence)->tokens);
  std::vector<std::string> texts(sequences.size());
  std::mt19937 random(options.seed);
  std::span<const float> logits = decoder.feed(live);
  const double prompt_rate = std::exchange(fed, 0) / lap();
  for (std::int64_t step = 1; !live.empty(); ++step) {
    if (record.is_open())
      record.write(reinterpret_cast<const char*>(logits.data()), logits.size_bytes());
    std::vector<float> uniform(live.size());
    for (float& number : uniform) number = std::ldexp(static_cast<float>(random() >> 8), -24);
    const auto tokens = decoder.sample(uniform, options.temperature, options.top_p);
    auto token = tokens.begin();
    for (llama::Sequence* sequence : std::exchange(live, {})) {
      const bool stops =
          !options.ignores_stop && std::ranges::count(config.stop_tokens, *token) > 0;
      std::string& text = texts[sequence - sequences.data()];
      if (!stops) text += tokenizer.decode(sequence->tokens.emplace_back(*token));
      ++token;
      if (sequences.size() == 1) std::cout << std::exchange(text, "") << std::flush;
      if (!stops && step < options.count) {
        live.push_back(sequence);
        continue;
      }
      if (sequences.size() > 1) std::cout << '[' << sequence - sequences.data() + 1 << "] ";
      std::cout << text << '\n';
      decoder.forget(*sequence);
    }
    fed += std::ssize(live);
    logits = decoder.feed(live);
  }
  if (record.is_open()) record.close();  // its destructor would hide a failure
  std::cerr << "prompt: " << prompt_rate << " tokens/s\ndecoding: " << fed / lap() << " tokens/s\n";
}

void run(Options options) {
  lap();
  const llama::Checkpoint checkpoint(options.model);
  const llama::Tokenizer tokenizer(checkpoint.tokenizer, checkpoint.config.vocabulary);
  std::vector<llama::Sequence> sequences;
  if (!options.ids.empty()) sequences.push_back({options.ids});
  for (const std::string& prompt : options.prompts) sequences.push_back({tokenizer.encode(prompt)});
  if (sequences.empty()) throw std::invalid_argument("give a --prompt, or token ids");
  options.settings.most_tokens = 0;
  for (const llama::Sequence& sequence : sequences)
    options.settings.most_tokens +=
        std::ssize(sequence.tokens) + options.count + llama::kPageTokens;
  llama::Decoder decoder(checkpoint, options.settings);
  std::cerr << "loaded, compiled and bound in " << lap() << " s\n";
  if (!options.scores) generate(options, decoder, checkpoint.config, tokenizer, sequences);
  for (llama::Sequence& sequence : sequences) {
    if (options.scores) score(decoder, &sequence, checkpoint.config.vocabulary);
  }
  if (!(std::cout << std::flush)) throw std::runtime_error("cannot write the text");
}

}  // namespace

int main(int argc, char** argv) try {
  Options options;
  llama::Settings& settings = options.settings;
  CLI::App app("Continues prompts with a LLaMA or a Qwen");
  app.add_option("MODEL", options.model, "A GGUF file, or a Hugging Face folder")->required();
  app.add_option("TOKEN", options.ids, "A prompt, as token ids");
  app.add_option("--prompt", options.prompts, "A prompt, as text; several are decoded together")
      ->allow_extra_args(false);
  app.add_option("--tokens", options.count, "How many to generate")->check(CLI::Range(1, 1 << 20));
  app.add_option("--temperature", options.temperature, "The default, 0, takes the likeliest token")
      ->check(CLI::NonNegativeNumber);
  app.add_option("--top-k", settings.top_k, "Draw from so many tokens; the default is 40")
      ->check(CLI::PositiveNumber);
  app.add_option("--top-p", options.top_p, "And from the fewest that have this probability")
      ->check(CLI::Range(0.0, 1.0));
  app.add_option("--seed", options.seed, "Of the random numbers");
  app.add_option("--target", settings.target, "Any of kiln's; the default is cpu");
  app.add_option("--threads", settings.threads, "The default is one for each CPU");
  app.add_option("--cache", settings.cache, "A directory that keeps the compiled code");
  app.add_flag("--int8", settings.int8, "Quantize float weights, in blocks of 32");
  app.add_flag("--int8-cache", settings.int8_cache, "Keep keys and values as bytes");
  app.add_flag("--ignore-stop", options.ignores_stop, "Go on past the end of the text");
  app.add_flag("--score", options.scores, "Instead, print each prompt token's log-probability");
  app.add_option("--logits", options.logits_file, "Write each step's logits there, as raw f32");
  CLI11_PARSE(app, argc, argv);
  run(options);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "llama: " << error.what() << '\n';
  return 1;
}
