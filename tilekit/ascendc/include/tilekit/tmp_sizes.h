// The elementwise, reduction, quantisation and normalisation helpers.
#pragma once

#include "helpers.h"

#define TILEKIT_BOUNDS(...) tilekit_host::Bounds(tilekit_host::Help(__func__, {__VA_ARGS__}), most, least)
#define TILEKIT_MOST_LEAST uint32_t &most, uint32_t &least

namespace AscendC {

#define TILEKIT_UNARY(Name)                                                                 \
  inline void Name(const ge::Shape &shape, uint32_t size, bool reuse, TILEKIT_MOST_LEAST) { \
    TILEKIT_BOUNDS(shape.GetDims(), size, reuse);                                           \
  }
TILEKIT_UNARY(GetTanhMaxMinTmpSize)
TILEKIT_UNARY(GetSigmoidMaxMinTmpSize)
TILEKIT_UNARY(GetErfMaxMinTmpSize)
TILEKIT_UNARY(GetLogMaxMinTmpSize)
TILEKIT_UNARY(GetLog2MaxMinTmpSize)
TILEKIT_UNARY(GetLog10MaxMinTmpSize)
TILEKIT_UNARY(GetSinMaxMinTmpSize)
TILEKIT_UNARY(GetCosMaxMinTmpSize)
TILEKIT_UNARY(GetFloorMaxMinTmpSize)
TILEKIT_UNARY(GetClampMaxMinTmpSize)
TILEKIT_UNARY(GetLayerNormMaxMinTmpSize)
TILEKIT_UNARY(GetSwishTmpSize)
TILEKIT_UNARY(GetSiluTmpSize)

#define TILEKIT_WITHOUT_REUSE(Name) \
  inline void Name(const ge::Shape &shape, uint32_t size, TILEKIT_MOST_LEAST) { TILEKIT_BOUNDS(shape.GetDims(), size); }
TILEKIT_WITHOUT_REUSE(GetGeluMaxMinTmpSize)
TILEKIT_WITHOUT_REUSE(GetAscendQuantMaxMinTmpSize)
TILEKIT_WITHOUT_REUSE(GetAscendDequantMaxMinTmpSize)

inline uint32_t GetGeluMaxTmpSize(const ge::Shape &shape, uint32_t size) {
  return tilekit_host::Help(__func__, {shape.GetDims(), size}).numbers.at(0);
}
inline uint32_t GetGeluMinTmpSize(const ge::Shape &shape, uint32_t size) {
  return tilekit_host::Help(__func__, {shape.GetDims(), size}).numbers.at(0);
}
inline bool GetExpMaxMinTmpSize(const ge::Shape &shape, uint32_t size, bool reuse, TILEKIT_MOST_LEAST) {
  return TILEKIT_BOUNDS(shape.GetDims(), size, reuse);
}
inline void GetSwiGLUMaxMinTmpSize(const ge::Shape &shape, uint32_t size, TILEKIT_MOST_LEAST, bool reuse) {
  TILEKIT_BOUNDS(shape.GetDims(), size, reuse);
}
inline void GetRoundMaxMinTmpSize(const platform_ascendc::PlatformAscendC &platform, const ge::Shape &shape,
                                  uint32_t size, bool reuse, TILEKIT_MOST_LEAST) {
  TILEKIT_BOUNDS(platform.TkDescribe(), shape.GetDims(), size, reuse);
}
inline void GetPowerMaxMinTmpSize(const ge::Shape &base, const ge::Shape &exponent, bool integer, uint32_t size,
                                  bool reuse, TILEKIT_MOST_LEAST) {
  TILEKIT_BOUNDS(base.GetDims(), exponent.GetDims(), integer, size, reuse);
}

#define TILEKIT_CONFIGURED(Op)                                                                                 \
  enum class Op##Algo { POLYNOMIAL_APPROXIMATION, RADIAN_REDUCTION };                                          \
  struct Op##Config {                                                                                          \
    constexpr Op##Config(Op##Algo chosen = Op##Algo::POLYNOMIAL_APPROXIMATION) : algo(chosen) {}               \
    Op##Algo algo;                                                                                             \
  };                                                                                                           \
  inline void Get##Op##MaxMinTmpSize(const Op##Config &config, const ge::Shape &shape, uint32_t size,          \
                                     bool reuse, TILEKIT_MOST_LEAST) {                                         \
    TILEKIT_BOUNDS(config.algo, shape.GetDims(), size, reuse);                                                 \
  }
TILEKIT_CONFIGURED(Sin)
TILEKIT_CONFIGURED(Cos)

enum class ReducePattern : uint32_t { AR, RA };
#define TILEKIT_REDUCTION(Name)                                                                                \
  inline void Name(const ge::Shape &shape, ge::DataType type, ReducePattern pattern, bool padded, bool reuse,  \
                   TILEKIT_MOST_LEAST) {                                                                       \
    TILEKIT_BOUNDS(shape.GetDims(), type, pattern, padded, reuse);                                             \
  }
TILEKIT_REDUCTION(GetReduceSumMaxMinTmpSize)
TILEKIT_REDUCTION(GetReduceMeanMaxMinTmpSize)
TILEKIT_REDUCTION(GetReduceMaxMaxMinTmpSize)
TILEKIT_REDUCTION(GetReduceMinMaxMinTmpSize)

inline void GetSumMaxMinTmpSize(uint32_t count, uint32_t size, bool reuse, TILEKIT_MOST_LEAST) {
  TILEKIT_BOUNDS(count, size, reuse);
}
inline void GetMeanMaxMinTmpSize(uint32_t count, uint32_t size, uint32_t summed, bool reuse, TILEKIT_MOST_LEAST) {
  TILEKIT_BOUNDS(count, size, summed, reuse);
}
inline void GetCumSumMaxMinTmpSize(const ge::Shape &shape, uint32_t size, bool last, bool reuse, TILEKIT_MOST_LEAST) {
  TILEKIT_BOUNDS(shape.GetDims(), size, last, reuse);
}
inline void GetBroadCastMaxMinTmpSize(const platform_ascendc::PlatformAscendC &platform, const ge::Shape &from,
                                      const ge::Shape &to, uint32_t size, bool reuse, TILEKIT_MOST_LEAST) {
  TILEKIT_BOUNDS(platform.TkDescribe(), from.GetDims(), to.GetDims(), size, reuse);
}
inline void GetAscendAntiQuantMaxMinTmpSize(const ge::Shape &shape, const ge::Shape &scale, bool transposed,
                                            ge::DataType from, ge::DataType to, TILEKIT_MOST_LEAST) {
  TILEKIT_BOUNDS(shape.GetDims(), scale.GetDims(), transposed, from, to);
}

inline bool GetRmsNormMaxMinTmpSize(const ge::Shape &shape, uint32_t size, TILEKIT_MOST_LEAST, bool basic = false) {
  return TILEKIT_BOUNDS(shape.GetDims(), size, basic);
}
template <typename Struct>
bool GetRmsNormTilingInfo(const ge::Shape &shape, const ge::Shape &origin, uint32_t space, uint32_t size,
                          Struct &tiling, bool basic = false) {
  return tilekit_host::Filled(tilekit_host::Help(__func__, {shape.GetDims(), origin.GetDims(), space, size, basic}),
                              tiling);
}
inline void GetLayerNormMaxMinTmpSize(const ge::Shape &shape, uint32_t size, bool reuse, bool rstd, bool only_output,
                                      TILEKIT_MOST_LEAST) {
  TILEKIT_BOUNDS(shape.GetDims(), size, reuse, rstd, only_output);
}
// Both LayerNorm structs have 104 bytes, so only their types keep one from being filled as the other.
#define TILEKIT_LAYER_NORM(Name, Space)                                                                        \
  inline void Name(const ge::Shape &shape, uint32_t space, uint32_t size, bool reuse,                          \
                   Space::LayerNormTiling &filled) {                                                           \
    tilekit_host::Filled(tilekit_host::Help(#Name, {shape.GetDims(), space, size, reuse}), filled);            \
  }                                                                                                            \
  inline void Name(const ge::Shape &shape, uint32_t space, uint32_t size, bool reuse, bool rstd,               \
                   Space::LayerNormSeparateTiling &filled) {                                                   \
    tilekit_host::Filled(tilekit_host::Help(#Name, {shape.GetDims(), space, size, reuse, rstd}), filled);      \
  }
TILEKIT_LAYER_NORM(GetLayerNormNDTilingInfo, optiling)
TILEKIT_LAYER_NORM(GetLayerNormNDTilingInfo, tiling)
TILEKIT_LAYER_NORM(GetLayerNormNDTillingInfo, optiling)
TILEKIT_LAYER_NORM(GetLayerNormNDTillingInfo, tiling)

// Helpers whose figures tilekit does not know. A source that names one compiles, and a call that reaches one is
// reported by name. docs/ascendc.md lists them.
#define TILEKIT_UNMODELLED(Name) \
  template <typename... Values> uint32_t Name(Values &&...) { return tilekit_host::Help(#Name, {}).numbers.at(0); }
#define TILEKIT_NO_FACTOR(Op) TILEKIT_UNMODELLED(Get##Op##TmpBufferFactorSize)
#define TILEKIT_NO_SIZE(Op) TILEKIT_UNMODELLED(Get##Op##MaxMinTmpSize) TILEKIT_NO_FACTOR(Op)
#define TILEKIT_SIX(X, a, b, c, d, e, f) X(a) X(b) X(c) X(d) X(e) X(f)
TILEKIT_SIX(TILEKIT_NO_FACTOR, Sin, Cos, Tanh, Exp, Log, Log2)
TILEKIT_SIX(TILEKIT_NO_FACTOR, Log10, Power, Sigmoid, Erf, Floor, Round)
TILEKIT_SIX(TILEKIT_NO_FACTOR, SwiGLU, Clamp, Mean, AscendQuant, AscendDequant, AscendAntiQuant)
TILEKIT_SIX(TILEKIT_NO_SIZE, Tan, Asin, Acos, Atan, Sinh, Cosh)
TILEKIT_SIX(TILEKIT_NO_SIZE, Asinh, Acosh, Atanh, Erfc, Lgamma, Digamma)
TILEKIT_SIX(TILEKIT_NO_SIZE, Sign, Xor, Ceil, Trunc, Frac, Fmod)
TILEKIT_SIX(TILEKIT_NO_SIZE, GeGLU, ReGlu, Axpy, ReduceProd, ReduceAny, ReduceAll)
TILEKIT_SIX(TILEKIT_NO_SIZE, ReduceXorSum, Select, SelectWithBytesMask, DropOut, ArithProgression, Hypot)
TILEKIT_SIX(TILEKIT_NO_SIZE, Pad, UnPad, ConfusionTranspose, Transpose, BatchNorm, GroupNorm)
TILEKIT_SIX(TILEKIT_NO_SIZE, DeepNorm, Normalize, LayerNormGrad, LayerNormGradBeta, WelfordUpdate, WelfordFinalize)
TILEKIT_SIX(TILEKIT_UNMODELLED, GetSoftMaxFlashMaxTmpSize, GetSoftMaxFlashMinTmpSize, SoftMaxFlashTilingFunc,
            GetSoftMaxGradMaxTmpSize, GetSoftMaxGradMinTmpSize, SoftMaxGradTilingFunc)

}  // namespace AscendC

#undef TILEKIT_BOUNDS
#undef TILEKIT_MOST_LEAST
