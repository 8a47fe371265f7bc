// Attention over a paged cache, for a flat list of tokens. Each sequence's last token is a query of
// its own, past which the keys stream. The tokens before it go in blocks, which share their keys.
// Masks say where each sequence ends, and the kernels skip what they rule out.
#include <cmath>

#include "kiln/serving.h"
#include "ops/common.h"

namespace kiln::ops {
namespace {

constexpr std::int64_t kQueriesInBlock = 32;

// How many entries of the ascending `ends` lie at or before each of `count` positions.
Tensor owners(const Tensor& ends, const Index& count) {
  const Tensor passed = reduce(Combiner::add, {count}, ends.shape(),
                               [&](Index at, Index s) { return cast(ends(s) <= at, i64); });
  return minimum(passed, ends.size(0) - 1);
}

// Where the tokens lie. Reads are unchecked, as this checks the whole description once.
struct Layout {
  Layout(const Sequences& sequences, const Index& tokens)
      : counts(cast(sequences.counts, i64)), lengths(cast(sequences.lengths, i64)) {
    expect_rank(counts, 1, "counts");
    expect_rank(lengths, 1, "lengths");
    expect_rank(sequences.pages, 2, "page table");
    for (const Index& rows : {lengths.size(0), sequences.pages.size(0)})
      require(rows == counts.size(0),
              "the lengths and the page table must have a row for each count");
    require(counts.size(0) <= tokens, "each sequence must have a new token");
    frontend::assert_that(counts >= 1 && counts <= lengths && counts <= tokens,
                          "each sequence must have from one new token up to its length");
    frontend::assert_that(sum(counts, {0}) == tokens, "the counts must add up to the tokens");
    ends = cumsum(counts, 0);
    owner = owners(ends, tokens);
  }

  Scalar first_token(const Scalar& s) const { return ends.at_or({s}, 0) - counts.at_or({s}, 0); }
  Scalar position(const Scalar& s, const Scalar& token) const {
    return lengths.at_or({s}, 0) - ends.at_or({s}, 0) + token;
  }

  Tensor counts;
  Tensor lengths;
  Tensor ends;   // of each sequence's tokens
  Tensor owner;  // of each token
};

void check_cache(const Pages& cache, const Sequences& sequences, const Layout& layout) {
  const Tensor& elements = cache.elements;
  expect_rank(elements, 4, "cache");
  if (elements.size(2).as_constant().value_or(0) < 1) fail("the size of a page must be static");
  if (cache.scales.has_value() != (elements.type() == i8))
    fail("a cache must be of floats, or of i8 with scales");
  if (cache.scales) {
    expect_rank(*cache.scales, 3, "scales");
    for (int axis = 0; axis < 3; ++axis)
      require(cache.scales->size(axis) == elements.size(axis), "each head must have a scale");
  }
  const Tensor& table = sequences.pages;
  frontend::assert_that(layout.lengths <= table.size(1) * elements.size(2),
                        "a sequence is longer than its pages");
  frontend::assert_that(generic(table.shape(),
                                [&](Index s, Index k) {
                                  const Scalar page = cast(table(s, k), i64);
                                  return k * elements.size(2) >= layout.lengths(s) ||
                                         (page >= 0 && page < elements.size(0));
                                }),
                        "a sequence has a page that the cache lacks");
}

// [the entries of `owner`, groups, positions, depth]
Tensor gathered(const Pages& cache, const Tensor& table, const Tensor& owner) {
  const Tensor& elements = cache.elements;
  const Index size = elements.size(2);
  const Shape shape{owner.size(0), elements.size(1), table.size(1) * size, elements.size(3)};
  return generic(shape, [&](Index row, Index group, Index key, Index d) {
    const Scalar page = table.at_or({owner(row), key / size}, 0);
    Scalar element = elements.at_or({page, group, key % size, d}, 0);
    if (!cache.scales) return element;
    return cast(element, f32) * cast(cache.scales->at_or({page, group, key % size}, 0), f32);
  });
}

}  // namespace

Tensor positions_in(const Sequences& sequences, const Index& tokens, Caller at) {
  const Call call("positions_in", at);
  const Layout layout(sequences, tokens);
  return generic({tokens}, [&](Index t) { return layout.position(layout.owner(t), t); });
}

Pages append(const Pages& cache, const Sequences& sequences, const Tensor& x, Caller at) {
  const Call call("append", at);
  expect_rank(x, 3, "input");
  expect_floats(x, "input");
  const Layout layout(sequences, x.size(0));
  check_cache(cache, sequences, layout);
  require(x.size(1) == cache.elements.size(1), "the input must have the cache's groups");
  require(x.size(2) == cache.elements.size(3), "the input must have the cache's depth");
  const Index size = cache.elements.size(2);
  const Tensor places = generic({x.size(0)}, [&](Index t) {
    const Scalar position = layout.position(layout.owner(t), t);
    return cast(sequences.pages.at_or({layout.owner(t), position / size}, 0), i64) * size +
           position % size;
  });
  const auto write = [&](const Tensor& old, const Tensor& part) {
    const auto place = [&](Indices loops) {
      std::vector<Scalar> subscripts{places(loops[0]) / size, loops[1], places(loops[0]) % size};
      subscripts.insert(subscripts.end(), loops.begin() + 2, loops.end());
      return subscripts;
    };
    return scatter_unique(
        old, part.shape(), place,
        [&](Scalar, Indices loops) { return cast(part(loops), old.type()); }, OutOfRange::skip);
  };
  if (!cache.scales) return {write(cache.elements, x)};
  const std::optional<std::int64_t> depth = x.size(2).as_constant();
  if (!depth) fail("the depth of an i8 cache must be static");
  const BlockMatrix rounded = quantize_blocks(x, *depth);
  return {write(cache.elements, reshape(rounded.integers, x.shape())),
          write(*cache.scales, reshape(rounded.scale[0], {x.size(0), x.size(1)}))};
}

Tensor paged_attention(const Tensor& q, const Pages& keys, const Pages& values,
                       const Sequences& sequences, const PagedOptions& options, Caller at) {
  const Call call("paged_attention", at);
  expect_rank(q, 3, "queries");
  if (options.window < 0) fail("the window must not be negative");
  const Index tokens = q.size(0);
  const Layout layout(sequences, tokens);
  for (const Pages* cache : {&keys, &values}) check_cache(*cache, sequences, layout);

  // Block b has `rows` queries from the token `first(b)` on, which see no key past `last(b)`.
  const auto attend = [&](const Tensor& owner, const Tensor& first, const Tensor& last,
                          std::int64_t rows) {
    const Tensor position =
        generic(owner.shape(), [&](Index b) { return layout.position(owner(b), first(b)); });
    const Tensor queries = generic({owner.size(0), q.size(1), rows, q.size(2)},
                                   [&](Index b, Index head, Index row, Index d) {
                                     return q.at_or({first(b) + row, head, d}, 0);
                                   });
    const auto mask = [&](Scalar score, Index b, Index, Index row, Index key) {
      Scalar sees = key <= position(b) + row && key <= last(b);
      if (options.window > 0) sees = sees && key > position(b) + row - options.window;
      return select(sees, score, -INFINITY);
    };
    return attention(queries, gathered(keys, sequences.pages, owner),
                     gathered(values, sequences.pages, owner),
                     {.scale = options.scale, .score = mask});
  };
  const Index count = layout.counts.size(0);
  const Tensor lasts = attend(iota(count), layout.ends - 1, layout.lengths - 1, 1);

  const Tensor own_blocks = (layout.counts + (kQueriesInBlock - 2)) / kQueriesInBlock;
  const Tensor block_ends = cumsum(own_blocks, 0);
  const auto first_block = [&](const Scalar& s) {
    return block_ends.at_or({s}, 0) - own_blocks.at_or({s}, 0);
  };
  const Index most =
      minimum(tokens - count, (tokens + count * (kQueriesInBlock - 2)) / kQueriesInBlock);
  const Tensor owner = owners(block_ends, most);
  const Tensor first = generic({most}, [&](Index b) {
    return layout.first_token(owner(b)) + (b - first_block(owner(b))) * kQueriesInBlock;
  });
  const Tensor last = generic({most}, [&](Index b) {
    return select(b < block_ends.at_or({owner(b)}, 0), layout.lengths.at_or({owner(b)}, 0) - 1, -1);
  });
  const Tensor blocks = attend(owner, first, last, kQueriesInBlock);

  return generic({tokens, q.size(1), values.elements.size(3)}, [&](Index t, Index head, Index d) {
    const Scalar s = layout.owner(t);
    const Scalar row = t - layout.first_token(s);
    const Scalar block = first_block(s) + row / kQueriesInBlock;
    return select(t + 1 == layout.ends.at_or({s}, 0), lasts.at_or({s, head, 0, d}, 0),
                  blocks.at_or({block, head, row % kQueriesInBlock, d}, 0));
  });
}

}  // namespace kiln::ops
