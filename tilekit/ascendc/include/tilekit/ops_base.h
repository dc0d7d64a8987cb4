// The further macros and small helpers of CANN's operator base library, for sources that include its headers.
#pragma once

#include "host.h"

#ifndef OPS_LOG_E
#define OPS_LOG_D(subject, ...) TILEKIT_LOG(0, subject, __VA_ARGS__)
#define OPS_LOG_I(subject, ...) TILEKIT_LOG(1, subject, __VA_ARGS__)
#define OPS_LOG_W(subject, ...) TILEKIT_LOG(2, subject, __VA_ARGS__)
#define OPS_LOG_E(subject, ...) TILEKIT_LOG(3, subject, __VA_ARGS__)
#endif
#ifndef OP_LOGE_WITHOUT_REPORT
#define OP_LOGE_WITHOUT_REPORT(subject, ...) TILEKIT_LOG(3, subject, __VA_ARGS__)
#endif
#ifndef OPS_REPORT_VECTOR_INNER_ERR
#define OPS_REPORT_VECTOR_INNER_ERR(subject, ...) TILEKIT_LOG(3, subject, __VA_ARGS__)
#define OPS_REPORT_CUBE_INNER_ERR(subject, ...) TILEKIT_LOG(3, subject, __VA_ARGS__)
#endif
#ifndef VECTOR_INNER_ERR_REPORT_TILIING  // spelt so in CANN
#define VECTOR_INNER_ERR_REPORT_TILIING(subject, ...) TILEKIT_LOG(3, subject, __VA_ARGS__)
#endif
#ifndef CUBE_INNER_ERR_REPORT
#define CUBE_INNER_ERR_REPORT(subject, ...) TILEKIT_LOG(3, subject, __VA_ARGS__)
#endif
#ifndef OP_TILING_CHECK
#define OP_TILING_CHECK(condition, log, statement) OP_CHECK_IF(condition, log, statement)
#endif
#ifndef OPS_ERR_IF
#define OPS_ERR_IF(condition, log, statement) OP_CHECK_IF(condition, log, statement)
#endif
#ifndef OPS_CHECK
#define OPS_CHECK(condition, log, statement) OP_CHECK_IF(condition, log, statement)
#endif
#ifndef OP_CHECK
#define OP_CHECK(condition, log, statement) OP_CHECK_IF(condition, log, statement)
#endif
#ifndef OP_LOGE_IF
#define OP_LOGE_IF(condition, result, subject, ...) \
  OP_CHECK_IF(condition, TILEKIT_LOG(3, subject, __VA_ARGS__), return result)
#endif
#ifndef OPS_LOG_E_IF
#define OPS_LOG_E_IF(condition, subject, statement, ...) \
  OP_CHECK_IF(condition, TILEKIT_LOG(3, subject, __VA_ARGS__), statement)
#endif
#ifndef OPS_LOG_E_IF_NULL
#define OPS_LOG_E_IF_NULL(subject, pointer, statement)      \
  if ((pointer) == nullptr) {                               \
    TILEKIT_LOG(3, subject, "%s is nullptr!", #pointer);    \
    statement;                                              \
  }
#endif
#ifndef OPS_CHECK_NULL_WITH_CONTEXT
#define OPS_CHECK_NULL_WITH_CONTEXT(context, pointer) OP_CHECK_NULL_WITH_CONTEXT(context, pointer)
#endif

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
