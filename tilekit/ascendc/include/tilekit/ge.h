// Namespace ge: status codes, element types, formats and shapes. Sources compare these with bare integers.
#pragma once

#include "standard.h"

namespace ge {

using char_t = char;
using float32_t = float;
using float64_t = double;
using graphStatus = uint32_t;
using Status = uint32_t;
const graphStatus GRAPH_SUCCESS = 0;
const graphStatus GRAPH_FAILED = 0xFFFFFFFF;
const graphStatus GRAPH_NOT_CHANGED = 1343242304;
const graphStatus GRAPH_PARAM_INVALID = 50331649;
const Status SUCCESS = 0;
const Status FAILED = 0xFFFFFFFF;
const Status PARAM_INVALID = 1343225857;
const int64_t UNKNOWN_DIM = -1;
const int64_t UNKNOWN_DIM_NUM = -2;
const int32_t kDataTypeSizeBitOffset = 1000;

// name, value, bits
#define TILEKIT_GE_TYPES(X)                                                                                  \
  X(FLOAT, 0, 32) X(FLOAT16, 1, 16) X(INT8, 2, 8) X(INT32, 3, 32) X(UINT8, 4, 8) X(INT16, 6, 16)             \
  X(UINT16, 7, 16) X(UINT32, 8, 32) X(INT64, 9, 64) X(UINT64, 10, 64) X(DOUBLE, 11, 64) X(BOOL, 12, 8)       \
  X(STRING, 13, 0) X(DUAL_SUB_INT8, 14, 8) X(DUAL_SUB_UINT8, 15, 8) X(COMPLEX64, 16, 64)                     \
  X(COMPLEX128, 17, 128) X(QINT8, 18, 8) X(QINT16, 19, 16) X(QINT32, 20, 32) X(QUINT8, 21, 8)                \
  X(QUINT16, 22, 16) X(RESOURCE, 23, 64) X(STRING_REF, 24, 0) X(DUAL, 25, 40) X(VARIANT, 26, 64)             \
  X(BF16, 27, 16) X(UNDEFINED, 28, 0) X(INT4, 29, 4) X(UINT1, 30, 1) X(INT2, 31, 2) X(UINT2, 32, 2)          \
  X(COMPLEX32, 33, 32) X(HIFLOAT8, 34, 8) X(FLOAT8_E5M2, 35, 8) X(FLOAT8_E4M3FN, 36, 8)                      \
  X(FLOAT8_E8M0, 37, 8) X(FLOAT6_E3M2, 38, 6) X(FLOAT6_E2M3, 39, 6) X(FLOAT4_E2M1, 40, 4)                    \
  X(FLOAT4_E1M2, 41, 4) X(MAX, 42, 0)

#define TILEKIT_GE_FORMATS(X)                                                                                \
  X(NCHW, 0) X(NHWC, 1) X(ND, 2) X(NC1HWC0, 3) X(FRACTAL_Z, 4) X(NC1C0HWPAD, 5) X(NHWC1C0, 6)                \
  X(FSR_NCHW, 7) X(FRACTAL_DECONV, 8) X(C1HWNC0, 9) X(NC1HWC0_C04, 12) X(FRACTAL_Z_C04, 13) X(CHWN, 14)      \
  X(HWCN, 16) X(NC1KHKWHWC0, 17) X(C1HWNCoC0, 25) X(MD, 26) X(NDHWC, 27) X(FRACTAL_ZZ, 28)                   \
  X(FRACTAL_NZ, 29) X(NCDHW, 30) X(DHWCN, 31) X(NDC1HWC0, 32) X(FRACTAL_Z_3D, 33) X(CN, 34) X(NC, 35)        \
  X(DHWNC, 36) X(FRACTAL_Z_3D_TRANSPOSE, 37) X(FRACTAL_ZN_LSTM, 38) X(FRACTAL_Z_G, 39) X(RESERVED, 40)       \
  X(ALL, 41) X(NULL, 42) X(ND_RNN_BIAS, 43) X(FRACTAL_ZN_RNN, 44) X(NCL, 47) X(C1HWC0, 49)                   \
  X(FRACTAL_NZ_C0_16, 50) X(FRACTAL_NZ_C0_32, 51) X(MAX, 255)

#define TILEKIT_EACH(name, value, bits) DT_##name = value,
enum DataType { TILEKIT_GE_TYPES(TILEKIT_EACH) };
#undef TILEKIT_EACH
#define TILEKIT_EACH(name, value) FORMAT_##name = value,
enum Format : int32_t { TILEKIT_GE_FORMATS(TILEKIT_EACH) };
#undef TILEKIT_EACH

// Bytes; for a type under a byte, 1000 plus its bits; -1 where there is no fixed size.
inline int GetSizeByDataType(DataType type) {
  int width = 0;
#define TILEKIT_EACH(name, value, bits) if (type == value) width = bits;
  TILEKIT_GE_TYPES(TILEKIT_EACH)
#undef TILEKIT_EACH
  return width == 0 ? -1 : width < 8 ? kDataTypeSizeBitOffset + width : width / 8;
}
inline int64_t GetSizeInBytes(int64_t count, DataType type) {
  const int size = GetSizeByDataType(type);
  if (count < 0 || size < 0) return -1;
  return size > kDataTypeSizeBitOffset ? (count * (size - kDataTypeSizeBitOffset) + 7) / 8 : count * size;
}
inline int32_t GetPrimaryFormat(int32_t format) { return format & 0xff; }
inline int32_t GetSubFormat(int32_t format) { return (format & 0xffff00) >> 8; }
inline bool HasSubFormat(int32_t format) { return GetSubFormat(format) > 0; }
inline const char *GetFormatName(Format format) {
#define TILEKIT_EACH(name, value) if (format == value) return #name;
  TILEKIT_GE_FORMATS(TILEKIT_EACH)
#undef TILEKIT_EACH
  return "UNKNOWN";
}

class AscendString {
 public:
  AscendString(const char *text = "") : text_(text == nullptr ? "" : text) {}
  const char *GetString() const { return text_.c_str(); }
  size_t GetLength() const { return text_.size(); }
  bool operator==(const AscendString &other) const { return text_ == other.text_; }
  bool operator!=(const AscendString &other) const { return text_ != other.text_; }
  bool operator<(const AscendString &other) const { return text_ < other.text_; }

 private:
  std::string text_;
};

class TypeUtils {
 public:
  static bool GetDataTypeLength(DataType type, uint32_t &length) {
    const int size = GetSizeByDataType(type);
    if (size > 0) length = static_cast<uint32_t>(size);
    return size > 0;
  }
  static std::string DataTypeToSerialString(DataType type) {
#define TILEKIT_EACH(name, value, bits) if (type == value) return value == 27 ? "DT_BFLOAT16" : "DT_" #name;
    TILEKIT_GE_TYPES(TILEKIT_EACH)
#undef TILEKIT_EACH
    return "UNDEFINED";
  }
  static std::string FormatToSerialString(Format format) { return GetFormatName(format); }
  static AscendString DataTypeToAscendString(DataType type) { return DataTypeToSerialString(type).c_str(); }
  static AscendString FormatToAscendString(Format format) { return GetFormatName(format); }
};

class Shape {
 public:
  Shape() {}
  explicit Shape(const std::vector<int64_t> &dims) : dims_(dims) {}
  size_t GetDimNum() const { return dims_.size(); }
  int64_t GetDim(size_t axis) const { return axis < dims_.size() ? dims_[axis] : 0; }
  std::vector<int64_t> GetDims() const { return dims_; }
  graphStatus SetDim(size_t axis, int64_t length) {
    if (axis >= dims_.size()) return GRAPH_FAILED;
    dims_[axis] = length;
    return GRAPH_SUCCESS;
  }
  int64_t GetShapeSize() const {
    int64_t count = dims_.empty() ? 0 : 1;
    for (int64_t length : dims_) {
      if (length < 0) return UNKNOWN_DIM;
      count *= length;
    }
    return count;
  }

 private:
  std::vector<int64_t> dims_;
};

class TensorDesc {
 public:
  TensorDesc() {}
  explicit TensorDesc(Shape shape, Format format = FORMAT_ND, DataType type = DT_FLOAT)
      : shape_(shape), format_(format), type_(type) {}
  Shape GetShape() const { return shape_; }
  Shape GetOriginShape() const { return shape_; }
  Format GetFormat() const { return format_; }
  Format GetOriginFormat() const { return format_; }
  DataType GetDataType() const { return type_; }
  void SetShape(const Shape &shape) { shape_ = shape; }
  void SetFormat(Format format) { format_ = format; }
  void SetDataType(DataType type) { type_ = type; }

 private:
  Shape shape_;
  Format format_ = FORMAT_ND;
  DataType type_ = DT_FLOAT;
};

// Only lets support checks and format selectors compile: tilekit never calls them.
class Operator {
 public:
  template <typename Key> TensorDesc GetInputDesc(const Key &) const { return TensorDesc(); }
  template <typename Key> TensorDesc GetOutputDesc(const Key &) const { return TensorDesc(); }
  TensorDesc GetInputDescByName(const char *) const { return TensorDesc(); }
  TensorDesc GetOutputDescByName(const char *) const { return TensorDesc(); }
  template <typename Key, typename Value> graphStatus GetAttr(const Key &, Value &) const { return GRAPH_FAILED; }
  size_t GetInputsSize() const { return 0; }
  size_t GetOutputsSize() const { return 0; }
};

template <typename From, typename To> To *PtrToPtr(From *from) { return reinterpret_cast<To *>(from); }
template <typename From, typename To> const To *PtrToPtr(const From *from) {
  return reinterpret_cast<const To *>(from);
}

}  // namespace ge
