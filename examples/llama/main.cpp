// Generates text with a LLaMA, always taking the likeliest token. See docs/models.md.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <fstream>
#include <iostream>
#include <stdexcept>
#include <utility>

#include "decoder.h"

namespace {

struct Request {
  std::string folder;
  std::vector<std::int64_t> prompt;
  std::int64_t count = 128;
  std::string logits_file;
  bool ignores_stop = false;
  llama::Settings settings;
};

// The seconds since it was last asked.
double lap() {
  static auto last = std::chrono::steady_clock::now();
  const auto before = std::exchange(last, std::chrono::steady_clock::now());
  return std::chrono::duration<double>(last - before).count();
}

void generate(Request request) {
  std::optional<llama::Checkpoint> checkpoint(request.folder);
  const llama::Config config = checkpoint->config;
  const std::vector<std::string> texts = llama::read_vocabulary(request.folder, config.vocabulary);
  std::ofstream record;
  record.exceptions(std::ios::failbit | std::ios::badbit);
  if (!request.logits_file.empty()) record.open(request.logits_file, std::ios::binary);

  lap();
  request.settings.most_tokens = std::ssize(request.prompt) + request.count;
  llama::Decoder decoder(*checkpoint, request.settings);
  checkpoint.reset();
  const double start_up = lap();
  std::span<const float> logits = decoder.feed(request.prompt);
  const double prefill = lap();
  std::int64_t decoded = 0;
  for (; decoded < request.count; ++decoded) {
    if (record.is_open())
      record.write(reinterpret_cast<const char*>(logits.data()), logits.size_bytes());
    const std::int64_t token = std::ranges::max_element(logits) - logits.begin();
    if (!request.ignores_stop && std::ranges::count(config.stop_tokens, token) > 0) break;
    std::cout << (texts.empty() ? std::to_string(token) + ' ' : texts[token]) << std::flush;
    logits = decoder.feed({&token, 1});
  }
  if (record.is_open()) record.close();  // its destructor would hide a failure
  if (!(std::cout << '\n' << std::flush)) throw std::runtime_error("cannot write the text");
  std::cerr << "compiled and bound in " << start_up << " s\n"
            << "prompt: " << request.prompt.size() / prefill << " tokens/s\n"
            << "decoding: " << decoded / lap() << " tokens/s\n";
}

}  // namespace

int main(int argc, char** argv) try {
  Request request;
  CLI::App app("Generates text with a LLaMA");
  app.add_option("FOLDER", request.folder, "With config.json and .safetensors files")->required();
  app.add_option("TOKEN", request.prompt, "The prompt, as token ids")->required();
  app.add_option("--tokens", request.count, "How many to generate")->check(CLI::Range(1, 1 << 20));
  app.add_option("--target", request.settings.target, "Any of kiln's; the default is cpu");
  app.add_option("--threads", request.settings.threads, "The default is one for each CPU");
  app.add_flag("--int8", request.settings.int8, "Quantize the weights");
  app.add_flag("--ignore-stop", request.ignores_stop, "Go on past the end of the text");
  app.add_option("--logits", request.logits_file, "Write each step's logits there, as raw f32");
  CLI11_PARSE(app, argc, argv);
  generate(request);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "llama: " << error.what() << '\n';
  return 1;
}
