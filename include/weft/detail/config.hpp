// The macro and the namespaces that every core header needs, whether weft is used header-only or compiled.
#pragma once

// A public header only declares its functions. Their definitions are marked WEFT_INLINE, and live in a header under
// detail/ whose name ends in "_impl.hpp". Without WEFT_COMPILED, the public header ends by including the definitions.
// Linking weft::weft defines WEFT_COMPILED, and src/core/core.cpp then compiles each definition once.
// clang-tidy sees the definitions as inline, so that it can still report a function that lacks the macro.
#if defined(WEFT_COMPILED) && !defined(__clang_analyzer__)
#define WEFT_INLINE
#else
#define WEFT_INLINE inline
#endif

namespace weft::inline v1 {

/// The helpers with which weft's own passes are written. They have a namespace of their own, so that argument-dependent
/// lookup never makes a helper compete with a host's function of the same name.
namespace pass_helpers {}

namespace detail {
using namespace pass_helpers;
}

}  // namespace weft::inline v1
