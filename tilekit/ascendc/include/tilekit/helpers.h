// How a helper's call reaches the function of that name in tilekit.ascendc; and the softmax, sort and top-k helpers.
#pragma once

#include "host.h"
#include "structs.h"

#ifndef TILEKIT_BARE
struct half { uint16_t bits; };  // sources take its size
#endif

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
// Each of these two says whether there was an answer, and leaves its outputs alone if not.
template <typename Struct>
bool Filled(const Answer &answer, Struct &tiling) {
  Fill(tiling, answer.bytes);
  return !answer.bytes.empty();
}
inline bool Bounds(const Answer &answer, uint32_t &most, uint32_t &least) {
  if (answer.numbers.size() < 2) return false;
  most = static_cast<uint32_t>(answer.numbers[0]);
  least = static_cast<uint32_t>(answer.numbers[1]);
  return true;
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
  return tilekit_host::Bounds(answer, most, least);
}
template <typename Struct>
bool TopKTilingFunc(const platform_ascendc::PlatformAscendC &platform, int32_t inner, int32_t outer, int32_t k,
                    uint32_t size, bool indexed, TopKMode mode, bool largest, Struct &tiling) {
  return tilekit_host::Filled(
      tilekit_host::Help("TopKTilingFunc", {platform.TkDescribe(), inner, outer, k, size, indexed, mode, largest}),
      tiling);
}

}  // namespace AscendC
