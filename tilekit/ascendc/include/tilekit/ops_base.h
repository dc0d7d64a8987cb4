// The small helpers of CANN's operator base library, for sources that include its headers.
#pragma once

#include "host.h"
#include "ops_log.h"

namespace Ops {
namespace Base {

// Each gives its first argument back for a divisor of 0, or 0 where it aligns.
template <typename T> T FloorDiv(T x, T y) { return y == 0 ? x : x / y; }
template <typename T> T CeilDiv(T x, T y) { return y == 0 ? x : x / y + (x % y != 0 && (x > 0) == (y > 0)); }
template <typename T> T CeilAlign(T x, T unit) { return CeilDiv(x, unit) * unit; }
template <typename T> T FloorAlign(T x, T unit) { return unit == 0 ? 0 : x / unit * unit; }

inline std::string ToString(ge::DataType type) { return ge::TypeUtils::DataTypeToSerialString(type); }
inline std::string ToString(ge::Format format) { return ge::GetFormatName(format); }
inline std::string ToString(const gert::Shape &shape) {
  std::string text = "[";
  for (size_t axis = 0; axis < shape.GetDimNum(); ++axis) text += (axis ? ", " : "") + std::to_string(shape[axis]);
  return text + "]";
}
inline bool IsUnknownRank(const gert::Shape &shape) { return shape.GetDimNum() == 1 && shape[0] == -2; }
inline bool IsUnknownShape(const gert::Shape &shape) {
  for (size_t axis = 0; axis < shape.GetDimNum(); ++axis) {
    if (shape[axis] == -1) return true;
  }
  return false;
}
inline void SetUnknownRank(gert::Shape &shape) { shape = {-2}; }
inline void SetUnknownShape(int64_t rank, gert::Shape &shape) {
  shape.SetDimNum(0);
  while (rank-- > 0) shape.AppendDim(-1);
}

template <typename Context> uint32_t GetUbBlockSize(Context *) { return 32; }
template <typename Context> uint32_t GetVRegSize(Context *) { return 256; }
template <typename Context> uint32_t GetAivCoreNum(Context *context) {
  return platform_ascendc::PlatformAscendC(context->GetPlatformInfo()).GetCoreNumAiv();
}
template <typename Context> uint32_t GetAicCoreNum(Context *context) {
  return platform_ascendc::PlatformAscendC(context->GetPlatformInfo()).GetCoreNumAic();
}
template <typename Context> uint32_t GetUbSize(Context *context) {
  uint64_t size = 0;
  platform_ascendc::PlatformAscendC(context->GetPlatformInfo()).GetCoreMemSize(platform_ascendc::CoreMemType::UB, size);
  return static_cast<uint32_t>(size);
}

}  // namespace Base
}  // namespace Ops
