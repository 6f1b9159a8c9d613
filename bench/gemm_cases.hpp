// The cases of the GEMM benchmarks. Each is a group of products y[m, n] = x[m, k] w[n, k]ᵀ.
#pragma once

#include <algorithm>
#include <cinttypes>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace weft::bench {

using Index = std::int64_t;

struct Shape {
  Index m, k, n;
};

struct Case {
  std::string name;
  Index members;
  std::function<Shape(Index member)> shape;
};

inline std::vector<Case> standard_cases(bool on_gpu = false) {
  std::vector<Case> cases{
      {"serve", 64, [](Index) { return Shape{1, 128, 128}; }},
      {"micro", 300, [](Index) { return Shape{16, 32, 32}; }},
      {"tiny", 300, [](Index) { return Shape{64, 64, 64}; }},
      {"towers", 64, [](Index) { return Shape{256, 128, 128}; }},
      {"wide", on_gpu ? 16 : 4, [](Index) { return Shape{2048, 512, 512}; }},
      {"ragged", 64, [](Index i) { return Shape{512, 32 + 32 * (7 * i % 16), 32 + 32 * (5 * i % 8)}; }},
      {"odd", 64, [](Index i) { return Shape{200, 17 + 37 * i % 240, 9 + 23 * i % 120}; }},
  };
  if (!on_gpu) return cases;
  cases.push_back({"large", 8, [](Index) { return Shape{1024, 4096, 4096}; }});
  cases.push_back({"experts", 32, [](Index i) { return Shape{16 + 16 * (11 * i % 32), 2048, 1408}; }});
  return cases;
}

/// Parses a case of the form MEMBERSxMxKxN.
inline std::optional<Case> parse_case(const char* text) {
  Index members = 0;
  Shape s{};
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): a size that overflows could not be run anyway.
  const int read = std::sscanf(text, "%" SCNd64 "x%" SCNd64 "x%" SCNd64 "x%" SCNd64, &members, &s.m, &s.k, &s.n);
  if (read != 4 || std::min({members, s.m, s.k, s.n}) < 1) return std::nullopt;
  return Case{text, members, [=](Index) { return s; }};
}

}  // namespace weft::bench
