#include "docs/references.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "cli/shell.h"

namespace kiln::docs {
namespace {

using Words = std::set<std::string>;

// The flags and identifiers in what `command` prints, in the source tree.
const Words& words_of(const std::string& command) {
  static std::map<std::string, Words> known;
  const auto [entry, is_new] = known.try_emplace(command);
  if (is_new) {
    const std::string script =
        fmt::format("cd '{}' && {} | grep -aoE -e '--?[a-z][a-z0-9-]*|\\w+' | LC_ALL=C sort -u",
                    KILN_SOURCE, command);
    for (const std::string& word : split(test::Shell().run(script).out, '\n'))
      entry->second.insert(word);
  }
  return entry->second;
}

const Words& source_words() {
  return words_of(
      "grep -rhI --exclude-dir='.?*' --exclude-dir=docs '' CMake* dev backends benchmarks cmake "
      "examples include python src tests tools");
}

bool is_name_character(unsigned char c) { return std::isalnum(c) || c == '_'; }

std::string leading_name(std::string_view text) {
  return {text.begin(), std::ranges::find_if_not(text, is_name_character)};
}

// "--dim" for "--dim=3" or "[--dim", and nothing for a word that is no flag.
std::string flag_of(std::string_view word) {
  if (word.starts_with('[')) word.remove_prefix(1);
  if (word != "-o" && !(word.starts_with("--") && word.size() > 2)) return {};
  return std::string(word.substr(0, word.find_first_of("=],")));
}

std::string check_command(const Lines& words) {
  const bool is_dev = words[0] == "./dev";
  std::string command = is_dev ? words[0] : std::filesystem::path(words[0]).filename().string();
  if (command != "kiln-run" && words.size() > 1 && std::islower(words[1][0])) {
    const std::string listed = fmt::format("{} --help | grep -E '^ +{} '", command, words[1]);
    if (words_of(listed).empty()) return fmt::format("{} has no command '{}'", command, words[1]);
    if (!is_dev) command += ' ' + words[1];
  }
  for (const std::string& word : words) {
    if (word == "|" || word == "#" || word == "&&") break;
    const std::string flag = flag_of(word);
    if (!flag.empty() && !words_of(command + " --help").contains(flag))
      return fmt::format("{} has no flag {}", command, flag);
  }
  return {};
}

bool is_source_path(std::string_view word) {
  constexpr std::string_view kDirectories[] = {".ci/",      "backends/", "benchmarks/", "cmake/",
                                               "examples/", "include/",  "src/",        "tests/",
                                               "docs/",     "python/"};
  // The others are patterns, or are made on demand.
  return word.find_first_of("*{ABCDEFGHIJKLMNOPQRSTUVWXYZ") == std::string_view::npos &&
         word.find("/.") == std::string_view::npos &&
         std::ranges::any_of(kDirectories, [&](auto start) { return word.starts_with(start); });
}

// Those that are recognizably the project's: a flag or a call that stands first, and its prefixes.
Lines identifiers_of(const std::string& code, const Lines& words) {
  Lines identifiers;
  if (const std::string flag = flag_of(words[0]); !flag.empty()) identifiers.push_back(flag);
  if (const std::string name = leading_name(code); !name.empty() && code[name.size()] == '(')
    identifiers.push_back(name);
  for (const std::string_view prefix : {"KILN_", "kiln_", "kiln::"}) {
    for (std::size_t at = 0; (at = code.find(prefix, at)) != std::string::npos; ++at) {
      const std::size_t start = prefix.ends_with(':') ? at + prefix.size() : at;
      identifiers.push_back(leading_name(std::string_view(code).substr(start)));
    }
  }
  std::erase(identifiers, "");
  return identifiers;
}

}  // namespace

std::string check_link(const Page& page, const std::string& destination) {
  if (destination.find("://") != std::string::npos) return {};
  const std::size_t hash = destination.find('#');
  const std::filesystem::path file =
      hash == 0 ? page.path : page.path.parent_path() / destination.substr(0, hash);
  if (!std::filesystem::exists(file)) return "there is no file for the link " + destination;
  if (hash != std::string::npos &&
      std::ranges::count(Page(file).anchors, destination.substr(hash + 1)) == 0)
    return "there is no heading for the link " + destination;
  return {};
}

std::string check_names(const std::string& code) {
  Lines words = split(code, ' ');
  std::erase(words, "");
  if (words.empty()) return {};
  for (const std::string& name : identifiers_of(code, words)) {
    if (!source_words().contains(name)) return fmt::format("the sources have no '{}'", name);
  }
  for (const std::string& word : words) {
    if (is_source_path(word) && !std::filesystem::exists(std::filesystem::path(KILN_SOURCE) / word))
      return "there is no " + word;
  }
  if (words.size() > 1 && words[0].starts_with("KILN_")) words.erase(words.begin());
  const Words commands = {"./dev", "kiln", "kiln-run", "build/kiln", "build/kiln-run"};
  return commands.contains(words[0]) ? check_command(words) : "";
}

}  // namespace kiln::docs
