// `kiln explain --html`. Whatever came from the program goes through `escaped`.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <unordered_set>

#include "cli/explain.h"
#include "ir/print.h"

namespace kiln::cli {
namespace {

using Node = Explanation::Node;

constexpr int kNodeWidth = 176;
constexpr int kNodeHeight = 40;
constexpr int kColumn = kNodeWidth + 16;
constexpr int kRow = kNodeHeight + 26;
constexpr std::size_t kNodeCharacters = 25;

constexpr std::string_view kStyle = R"(
body { font: 14px/1.4 system-ui, sans-serif; margin: 20px; color: #1c2128; background: #fff }
h1 { font-size: 22px; margin: 0; overflow-wrap: anywhere }
h2 { font-size: 16px; margin: 20px 0 4px }
p { margin: 4px 0 10px; color: #57606a }
pre, dd, svg text { font: 12px/1.45 ui-monospace, monospace }
.top { display: flex; flex-wrap: wrap; gap: 0 28px; align-items: flex-start }
.graph { max-width: 100%; max-height: 85vh; overflow: auto }
.kernels { flex: 1 1 480px }
svg text { font-size: 11px; text-anchor: middle }
svg path { fill: none; stroke: #8c959f }
svg rect.frame { fill: none; stroke: #57606a }
svg .inlined rect.frame { stroke-dasharray: 4 3 }
svg .result rect.frame { stroke: #1c2128; stroke-width: 2.5 }
.kernel { border: 1px solid #d0d7de; border-radius: 6px; margin-bottom: 10px; overflow: hidden }
.kernel h3 { margin: 0; padding: 4px 10px; font-size: 14px }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 1px 12px; margin: 8px 10px }
dt { grid-column: 1; color: #57606a; font-size: 12px }
dd { grid-column: 2; margin: 0; overflow-wrap: anywhere }
.stages { display: flex; gap: 6px; overflow-x: auto; align-items: flex-start }
details { flex: none; border: 1px solid #d0d7de; border-radius: 6px }
summary { padding: 6px 10px; background: #f6f8fa; font-weight: 600; cursor: pointer; white-space: nowrap }
details:not([open]) summary { writing-mode: vertical-rl; padding: 10px 4px; color: #57606a }
pre { margin: 0; padding: 8px; max-width: 76ch; max-height: 80vh; overflow: auto }
mark { background: #e6ffec; color: inherit }
)";

std::string escaped(std::string_view text) {
  std::string result;
  for (const char c : text) {
    const bool is_markup = c == '<' || c == '>' || c == '&' || c == '"' || c == '\'';
    result += is_markup ? fmt::format("&#{};", int{c}) : std::string(1, c);
  }
  return result;
}

// Steps of the golden angle keep neighbours apart, however many there are.
std::string colour_of(int kernel) {
  return fmt::format("hsl({}, 75%, 85%)", (205 + kernel * 137) % 360);
}

std::string clipped(const std::string& text) {
  return escaped(text.size() > kNodeCharacters ? text.substr(0, kNodeCharacters - 3) + "..."
                                               : text);
}

struct Point {
  int x = 0;
  int y = 0;
};

// Each op goes one row below its operands, and each input just above its first reader. Within a
// row, a node takes the free column nearest to its neighbours'.
std::vector<Point> lay_out(const std::vector<Node>& nodes) {
  std::vector<Point> cells(nodes.size());
  std::vector<int> first_reader(nodes.size(), -1);
  for (int k = 0; k < std::ssize(nodes); ++k) {
    for (const int operand : nodes[k].operands) {
      cells[k].y = std::max(cells[k].y, cells[operand].y + 1);
      int& reader = first_reader[operand];
      if (reader < 0) reader = k;
    }
    for (const int operand : nodes[k].operands) {
      if (cells[k].y < cells[first_reader[operand]].y) first_reader[operand] = k;
    }
  }
  std::set<std::pair<int, int>> taken;
  const auto place = [&](int k, int column) {
    while (!taken.emplace(column, cells[k].y).second) ++column;
    cells[k].x = column;
  };
  for (int k = 0; k < std::ssize(nodes); ++k) {
    if (!nodes[k].operands.empty()) place(k, 0);
  }
  for (int k = 0; k < std::ssize(nodes); ++k) {
    if (!nodes[k].operands.empty()) continue;
    const int reader = first_reader[k];
    if (reader >= 0) cells[k].y = cells[reader].y - 1;
    place(k, reader < 0 ? 0 : cells[reader].x);
  }
  return cells;
}

std::string draw_node(const Node& node, Point at) {
  const std::string where =
      node.kernels.empty() ? "" : fmt::format(", kernel {}", fmt::join(node.kernels, ", "));
  const std::string title = node.name.empty() ? node.what : node.name + ' ' + node.what;
  std::string svg =
      fmt::format("<g class=\"{}{}\" transform=\"translate({} {})\"><title>{}</title>",
                  node.is_inlined ? "inlined" : "", node.is_result ? " result" : "", at.x, at.y,
                  escaped(fmt::format("{} {} {}{}", title, node.type, node.place, where)));
  const auto stripe = [&](double x, double width, const std::string& colour) {
    svg += fmt::format(R"(<rect x="{:.1f}" width="{:.1f}" height="{}" fill="{}"/>)", x, width,
                       kNodeHeight, colour);
  };
  stripe(0, kNodeWidth, "#f6f8fa");
  int position = 0;
  for (const int kernel : node.kernels) {
    const double width = kNodeWidth / static_cast<double>(node.kernels.size());
    stripe(width * position++, width, colour_of(kernel));
  }
  return svg +
         fmt::format(
             R"(<rect class="frame" width="{0}" height="{1}"/><text x="{2}" y="17">{3}</text><text x="{2}" y="32">{4}</text></g>)"
             "\n",
             kNodeWidth, kNodeHeight, kNodeWidth / 2, clipped(title), clipped(node.type));
}

std::string draw_graph(const std::vector<Node>& nodes) {
  constexpr int kMargin = 48;  // on the left, where the edges that skip rows pass
  std::vector<Point> corners;
  Point size;
  for (const Point cell : lay_out(nodes)) {
    const Point at = corners.emplace_back(Point{kMargin + cell.x * kColumn, 4 + cell.y * kRow});
    size = {std::max(size.x, at.x + kNodeWidth + 4), std::max(size.y, at.y + kNodeHeight + 4)};
  }
  std::string svg = fmt::format("<svg width=\"{}\" height=\"{}\" role=\"img\">\n", size.x, size.y);
  for (std::size_t k = 0; k < nodes.size(); ++k) {
    for (const int operand : nodes[k].operands) {
      const Point from = corners[operand];
      const Point to = corners[k];
      const int rows = (to.y - from.y) / kRow;
      if (rows == 1) {
        svg += fmt::format(R"(<path d="M{} {}L{} {}"/>)", from.x + kNodeWidth / 2,
                           from.y + kNodeHeight, to.x + kNodeWidth / 2, to.y);
      } else if (from.x > to.x) {
        const int gutter = to.x + kNodeWidth + (kColumn - kNodeWidth) / 2;
        svg += fmt::format(R"(<path d="M{} {}L{} {}V{}l-8 8"/>)", from.x + kNodeWidth / 2,
                           from.y + kNodeHeight, gutter, from.y + kRow - 4, to.y + kNodeHeight / 4);
      } else {
        const int bend = std::min(from.x, to.x) - std::min(8 + 9 * rows, kMargin + 12);
        svg += fmt::format(R"(<path d="M{0} {1}C{2} {1} {2} {4} {3} {4}"/>)", from.x,
                           from.y + kNodeHeight * 3 / 4, bend, to.x, to.y + kNodeHeight / 4);
      }
    }
  }
  for (std::size_t k = 0; k < nodes.size(); ++k) svg += draw_node(nodes[k], corners[k]);
  return svg + "</svg>";
}

std::string list_kernels(const Explanation& explanation) {
  std::string html;
  for (int k = 0; k < std::ssize(explanation.kernels); ++k) {
    html += fmt::format(R"(<div class="kernel"><h3 style="background: {}">kernel {}</h3><dl>)",
                        colour_of(k), k);
    std::string_view last;
    for (const auto& [heading, fact] : explanation.kernels[k].facts) {
      if (heading != last) html += fmt::format("<dt>{}</dt>", last = heading);
      html += fmt::format("<dd>{}</dd>", escaped(fact));
    }
    html += "</dl></div>\n";
  }
  return html;
}

std::string list_stages(const Explanation& explanation) {
  std::string html;
  std::string earlier;
  std::unordered_set<std::string> earlier_lines;
  for (const auto& [name, function] : explanation.stages) {
    const std::string text = ir::print_without_weights(function);
    const bool is_same = text == earlier;
    html += fmt::format("<details{}><summary>{}{}</summary><pre>", is_same ? "" : " open", name,
                        is_same ? " (no change)" : "");
    std::unordered_set<std::string> lines;
    for (std::size_t start = 0, end = 0; start < text.size(); start = end + 1) {
      end = std::min(text.find('\n', start), text.size());
      const std::string line = escaped(std::string_view(text).substr(start, end - start));
      const std::string bare = line.substr(std::min(line.find_first_not_of(' '), line.size()));
      html += earlier.empty() || earlier_lines.contains(bare) ? line + '\n'
                                                              : "<mark>" + line + "</mark>\n";
      lines.insert(bare);
    }
    html += "</pre></details>\n";
    earlier = text;
    earlier_lines = std::move(lines);
  }
  return html;
}

}  // namespace

std::string format_page(const Explanation& explanation) {
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>kiln: {0}</title>
<style>{1}</style>
<h1>{0}</h1>
<div class="top">
<section style="max-width: 100%"><h2>Graph</h2><p>Colour: kernel. Dashed: inlined. Bold: result.</p>
<div class="graph">{2}</div></section>
<section class="kernels"><h2>Kernels</h2><p>In order of launch.</p>
{3}</section>
</div>
<h2>IR after each pass</h2><p>New lines are green. Click a heading to fold or unfold its column.</p>
<div class="stages">
{4}</div>
</html>
)",
                     escaped(explanation.function), kStyle, draw_graph(explanation.nodes),
                     list_kernels(explanation), list_stages(explanation));
}

}  // namespace kiln::cli
