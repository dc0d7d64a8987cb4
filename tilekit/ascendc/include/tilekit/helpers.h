// The softmax, sort and top-k helpers. Each passes its arguments to the function of that name in tilekit.ascendc.
#pragma once

#include "host.h"
#include "structs.h"

namespace optiling {
#define TILEKIT_EACH(Name, FIELDS) BEGIN_TILING_DATA_DEF(Name) FIELDS(TILING_DATA_FIELD_DEF) END_TILING_DATA_DEF
TILEKIT_LIBRARY_STRUCTS(TILEKIT_EACH)
#undef TILEKIT_EACH
}  // namespace optiling

namespace tilekit_host {

// Both forms of a library struct have the same bytes.
template <typename Struct>
using IfPlain = typename std::enable_if<!std::is_base_of<optiling::TilingDef, Struct>::value, int>::type;
inline void Fill(optiling::TilingDef &tiling, const std::string &bytes) { tiling.TkLoad(bytes); }
inline Json BytesOf(const optiling::TilingDef &tiling) { return tiling.TkBytes(); }
template <typename Struct, IfPlain<Struct> = 0>
void Fill(Struct &tiling, const std::string &bytes) {
  std::memcpy(static_cast<void *>(&tiling), bytes.data(), std::min(bytes.size(), sizeof tiling));
}
template <typename Struct, IfPlain<Struct> = 0>
Json BytesOf(const Struct &tiling) {
  return Hex(reinterpret_cast<const uint8_t *>(&tiling), sizeof tiling);
}

inline Answer Help(const char *name, std::initializer_list<Json> arguments) {
  return Ask("helper", name, Row(arguments));
}
inline void Bounds(const Answer &answer, uint32_t &most, uint32_t &least) {
  if (answer.numbers.size() < 2) return;
  most = static_cast<uint32_t>(answer.numbers[0]);
  least = static_cast<uint32_t>(answer.numbers[1]);
}

}  // namespace tilekit_host

namespace AscendC {

#define TILEKIT_SOFTMAX_SIZE(Name)                                                          \
  inline uint32_t Name(const ge::Shape &shape, uint32_t size, bool reuse) {                 \
    return tilekit_host::Help(#Name, {shape.GetDims(), size, reuse}).numbers.at(0);         \
  }
TILEKIT_SOFTMAX_SIZE(GetSoftMaxMaxTmpSize)
TILEKIT_SOFTMAX_SIZE(GetSoftMaxMinTmpSize)
TILEKIT_SOFTMAX_SIZE(GetLogSoftMaxMaxTmpSize)
TILEKIT_SOFTMAX_SIZE(GetLogSoftMaxMinTmpSize)

#define TILEKIT_SOFTMAX_TILING(Name)                                                                  \
  template <typename Struct>                                                                          \
  void Name(const ge::Shape &shape, uint32_t size, uint32_t workspace, Struct &tiling) {              \
    tilekit_host::Fill(tiling, tilekit_host::Help(#Name, {shape.GetDims(), size, workspace}).bytes);  \
  }
TILEKIT_SOFTMAX_TILING(SoftMaxTilingFunc)
TILEKIT_SOFTMAX_TILING(LogSoftMaxTilingFunc)

#define TILEKIT_FLASH_SIZE(Name)                                                                                 \
  inline uint32_t Name(const ge::Shape &shape, uint32_t size1, uint32_t size2, bool update, bool basic = false,  \
                       bool broadcast = false) {                                                                 \
    return tilekit_host::Help(#Name, {shape.GetDims(), size1, size2, update, basic, broadcast}).numbers.at(0);   \
  }
TILEKIT_FLASH_SIZE(GetSoftMaxFlashV2MaxTmpSize)
TILEKIT_FLASH_SIZE(GetSoftMaxFlashV2MinTmpSize)

template <typename Struct>
void SoftMaxFlashV2TilingFunc(const ge::Shape &shape, uint32_t size1, uint32_t size2, uint32_t workspace,
                              Struct &tiling, bool update, bool basic = false, bool broadcast = false) {
  const tilekit_host::Answer answer = tilekit_host::Help(
      "SoftMaxFlashV2TilingFunc", {shape.GetDims(), size1, size2, workspace, update, basic, broadcast});
  tilekit_host::Fill(tiling, answer.bytes);
}

template <typename Struct>
bool IsBasicBlockInSoftMax(const Struct &tiling, uint32_t size = 2) {
  return tilekit_host::Help("IsBasicBlockInSoftMax", {tilekit_host::BytesOf(tiling), size}).numbers.at(0) != 0;
}

enum class SortType { RADIX_SORT, MERGE_SORT };
struct SortConfig {
  SortConfig(SortType kind = SortType::RADIX_SORT, bool descend = false, bool source = false, bool result = false)
      : type(kind), isDescend(descend), hasSrcIndex(source), hasDstIndex(result) {}
  SortType type;
  bool isDescend, hasSrcIndex, hasDstIndex;
};

inline void GetSortMaxMinTmpSize(const ge::Shape &shape, ge::DataType value, ge::DataType index, bool reuse,
                                 const SortConfig &config, uint32_t &most, uint32_t &least) {
  const tilekit_host::Json settings = tilekit_host::Row(
      {config.type == SortType::RADIX_SORT ? "RADIX_SORT" : "MERGE_SORT", config.isDescend, config.hasSrcIndex,
       config.hasDstIndex});
  tilekit_host::Bounds(tilekit_host::Help("GetSortMaxMinTmpSize", {shape.GetDims(), value, index, reuse, settings}),
                       most, least);
}
inline uint32_t GetSortTmpSize(const platform_ascendc::PlatformAscendC &platform, uint32_t count, uint32_t size) {
  return tilekit_host::Help("GetSortTmpSize", {platform.TkDescribe(), count, size}).numbers.at(0);
}
inline uint32_t GetConcatTmpSize(const platform_ascendc::PlatformAscendC &platform, uint32_t count, uint32_t size) {
  return tilekit_host::Help("GetConcatTmpSize", {platform.TkDescribe(), count, size}).numbers.at(0);
}

enum class TopKMode { TOPK_NORMAL, TOPK_NSMALL };
inline bool GetTopKMaxMinTmpSize(const platform_ascendc::PlatformAscendC &platform, int32_t inner, int32_t outer,
                                 bool reuse, bool indexed, TopKMode mode, bool largest, uint32_t size,
                                 uint32_t &most, uint32_t &least) {
  const char *name = mode == TopKMode::TOPK_NORMAL ? "TOPK_NORMAL" : "TOPK_NSMALL";
  const tilekit_host::Answer answer = tilekit_host::Help(
      "GetTopKMaxMinTmpSize", {platform.TkDescribe(), inner, outer, reuse, indexed, name, largest, size});
  tilekit_host::Bounds(answer, most, least);
  return answer.numbers.size() == 2;
}

// Helpers whose figures tilekit does not know. A source that names one compiles, and a call that reaches one is
// reported by name.
#define TILEKIT_UNMODELLED(Name) \
  template <typename... Values> uint32_t Name(Values &&...) { return tilekit_host::Help(#Name, {}).numbers.at(0); }
#define TILEKIT_UNMODELLED_SIZES(Op) \
  TILEKIT_UNMODELLED(Get##Op##MaxMinTmpSize) TILEKIT_UNMODELLED(Get##Op##TmpBufferFactorSize)
#define TILEKIT_UNMODELLED_SIX(a, b, c, d, e, f)                                          \
  TILEKIT_UNMODELLED_SIZES(a) TILEKIT_UNMODELLED_SIZES(b) TILEKIT_UNMODELLED_SIZES(c)     \
  TILEKIT_UNMODELLED_SIZES(d) TILEKIT_UNMODELLED_SIZES(e) TILEKIT_UNMODELLED_SIZES(f)
TILEKIT_UNMODELLED_SIX(Sin, Cos, Tan, Asin, Acos, Atan)
TILEKIT_UNMODELLED_SIX(Sinh, Cosh, Tanh, Asinh, Acosh, Atanh)
TILEKIT_UNMODELLED_SIX(Exp, Log, Log2, Log10, Power, Sigmoid)
TILEKIT_UNMODELLED_SIX(Erf, Erfc, Lgamma, Digamma, Sign, Xor)
TILEKIT_UNMODELLED_SIX(Floor, Ceil, Round, Trunc, Frac, Fmod)
TILEKIT_UNMODELLED_SIX(Gelu, GeGLU, ReGlu, SwiGLU, Clamp, Axpy)
TILEKIT_UNMODELLED_SIX(Sum, Mean, CumSum, ReduceSum, ReduceMax, ReduceMin)
TILEKIT_UNMODELLED_SIX(ReduceMean, ReduceProd, ReduceAny, ReduceAll, BroadCast, SelectWithBytesMask)
TILEKIT_UNMODELLED_SIX(AscendQuant, AscendDequant, AscendAntiQuant, DropOut, LayerNorm, RmsNorm)
TILEKIT_UNMODELLED(GetGeluMaxTmpSize)
TILEKIT_UNMODELLED(GetGeluMinTmpSize)
TILEKIT_UNMODELLED(GetSiluTmpSize)
TILEKIT_UNMODELLED(GetSwishTmpSize)
TILEKIT_UNMODELLED(GetSoftMaxFlashMaxTmpSize)
TILEKIT_UNMODELLED(GetSoftMaxFlashMinTmpSize)
TILEKIT_UNMODELLED(SoftMaxFlashTilingFunc)
TILEKIT_UNMODELLED(GetSoftMaxGradMaxTmpSize)
TILEKIT_UNMODELLED(GetSoftMaxGradMinTmpSize)
TILEKIT_UNMODELLED(SoftMaxGradTilingFunc)
TILEKIT_UNMODELLED(TopKTilingFunc)

}  // namespace AscendC
