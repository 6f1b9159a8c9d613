// The cases of the GEMM benchmarks. Each is a group of products y[m, n] = x[m, k] w[n, k]ᵀ.
#pragma once

#include <algorithm>
#include <cinttypes>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <optional>
#include <random>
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

inline Case uniform_case(Index members, Shape s) {
  std::string name = std::to_string(members);
  for (const Index size : {s.m, s.k, s.n}) name.append("x").append(std::to_string(size));
  return {name, members, [=](Index) { return s; }};
}

/// Draws sizes that are log-uniform. A seed gives the same sizes with every standard library.
class RandomSizes {
 public:
  explicit RandomSizes(std::uint64_t seed) : random_(seed) {}

  bool one_in(std::uint64_t count) { return random_() % count == 0; }
  Index between(double least, double most, Index multiple = 1) {
    const double size = least * std::pow(most / least, static_cast<double>(random_()) * 0x1p-64);
    return std::llround(size / static_cast<double>(multiple)) * multiple;
  }

 private:
  std::mt19937_64 random_;
};

/// Draws groups whose members have one shape, the same for every dtype. Three in four have k and n rounded to multiples
/// of 8.
inline std::vector<Case> drawn_cases(std::uint64_t seed, std::size_t count, bool on_gpu = false) {
  const double most_flops = on_gpu ? 300e9 : 2e9, most_floats = 2e9 / sizeof(float);
  RandomSizes random(seed);
  std::vector<Case> cases;
  while (cases.size() < count) {
    const Index multiple = random.one_in(4) ? 1 : 8, members = random.between(2, 512);
    const Shape s{random.between(1, 4096), random.between(8, 4096, multiple), random.between(8, 4096, multiple)};
    if (static_cast<double>(2 * members * s.m * s.k * s.n) <= most_flops &&
        static_cast<double>(members * ((s.m + s.n) * s.k + s.m * s.n)) <= most_floats)
      cases.push_back(uniform_case(members, s));
  }
  return cases;
}

/// Draws groups like the layers of small models, of which `drawn_cases` has few: they have round sizes, often one
/// member, and so little work that latency sets their time.
inline std::vector<Case> layer_cases(std::uint64_t seed, std::size_t count) {
  constexpr Index least_products = 5'000'000, most_products = 1'000'000'000;
  RandomSizes random(seed);
  std::vector<Case> cases;
  while (cases.size() < count) {
    const Index members = random.one_in(3) ? 1 : random.between(2, 128);
    const Shape s{random.between(16, 1024, 16), random.between(32, 8192, 64), random.between(16, 4096, 32)};
    if (const Index products = members * s.m * s.k * s.n; products >= least_products && products <= most_products)
      cases.push_back(uniform_case(members, s));
  }
  return cases;
}

/// Parses a case of the form MEMBERSxMxKxN.
inline std::optional<Case> parse_case(const char* text) {
  Index members = 0;
  Shape s{};
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): a size that overflows could not be run anyway.
  const int read = std::sscanf(text, "%" SCNd64 "x%" SCNd64 "x%" SCNd64 "x%" SCNd64, &members, &s.m, &s.k, &s.n);
  if (read != 4 || std::min({members, s.m, s.k, s.n}) < 1) return std::nullopt;
  return uniform_case(members, s);
}

/// Returns the cases that an argument names: a standard case, MEMBERSxMxKxN, drawn:SEED:COUNT or layers:SEED:COUNT. Any
/// other text names none.
inline std::vector<Case> cases_named(const std::string& text, bool on_gpu = false) {
  for (const Case& c : standard_cases(on_gpu)) {
    if (c.name == text) return {c};
  }
  if (const std::optional<Case> c = parse_case(text.c_str())) return {*c};
  std::uint64_t seed = 0;
  std::uint16_t count = 0;
  const auto matches = [&](const std::string& family) {
    // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): any seed and any count will do.
    return text.starts_with(family) && std::sscanf(&text[family.size()], "%" SCNu64 ":%" SCNu16, &seed, &count) == 2;
  };
  if (matches("drawn:")) return drawn_cases(seed, count, on_gpu);
  return matches("layers:") ? layer_cases(seed, count) : std::vector<Case>();
}

}  // namespace weft::bench
