#include "exec/reference/elements.hpp"

#include <cstring>

#include "support/stored_types.hpp"

namespace weft::inline v1::detail {
namespace {

/// A stored boolean, for which any non-zero byte is true. Reading an arbitrary byte as a C++ bool would be undefined.
struct StoredBool {
  std::uint8_t byte;
};

template <class Wide, class Stored>
Wide widen(Stored value) {
  if constexpr (std::is_same_v<Stored, StoredBool>) {
    return value.byte != 0 ? 1 : 0;
  } else if constexpr (std::is_arithmetic_v<Stored>) {
    return convert<Wide>(value);
  } else {
    return convert<Wide>(static_cast<float>(value));
  }
}

template <class Stored, class Wide>
Stored narrow(Wide value) {
  if constexpr (std::is_same_v<Stored, StoredBool>) {
    return {static_cast<std::uint8_t>(value != 0)};
  } else if constexpr (std::is_arithmetic_v<Stored>) {
    return convert<Stored>(value);
  } else {
    return Stored(static_cast<float>(value));
  }
}

/// Calls `visit` with the address of each element and its row-major index.
template <class F>
void for_each_element(const View& view, const F& visit) {
  const RowLoop<1> loop({view});
  Eigen::Index index = 0;
  loop.run([&](const RowLoop<1>::Pointers& row) {
    for (std::int64_t i = 0; i < loop.length(); ++i) visit(row[0] + i * loop.step(0), index++);
  });
}

}  // namespace

template <class T>
Elements<T> load(const View& view) {
  Elements<T> elements(view.numel());
  with_stored_type<StoredBool>(view.dtype, [&]<class Stored>(Stored) {
    for_each_element(view, [&](const std::byte* address, Eigen::Index index) {
      Stored value;
      std::memcpy(static_cast<void*>(&value), address, sizeof value);
      elements[index] = widen<T>(value);
    });
  });
  return elements;
}

template <class T>
void store(const Elements<T>& elements, const View& view) {
  with_stored_type<StoredBool>(view.dtype, [&]<class Stored>(Stored) {
    for_each_element(view, [&](std::byte* address, Eigen::Index index) {
      const auto value = narrow<Stored>(elements[index]);
      std::memcpy(address, &value, sizeof value);
    });
  });
}

template Elements<double> load(const View&);
template Elements<std::int64_t> load(const View&);
template void store(const Elements<double>&, const View&);
template void store(const Elements<std::int64_t>&, const View&);

template <class T>
T rounded(T value, DType dtype) {
  with_stored_type<StoredBool>(dtype, [&]<class Stored>(Stored) { value = widen<T>(narrow<Stored>(value)); });
  return value;
}

template double rounded(double, DType);
template std::int64_t rounded(std::int64_t, DType);

}  // namespace weft::inline v1::detail
