// Namespace gert: the shapes, tensors and buffers that a context hands out.
#pragma once

#include "ge.h"
#include "wire.h"

namespace gert {

struct Shape {
  enum : size_t { kMaxDimNum = 25 };
  enum : int64_t { kInvalidDimValue = INT64_MIN };
  Shape() {}
  Shape(const std::initializer_list<int64_t> &dims) {
    for (int64_t length : dims) AppendDim(length);
  }
  size_t GetDimNum() const { return count_; }
  void SetDimNum(size_t count) { count_ = count; }
  int64_t GetDim(size_t axis) const { return axis < kMaxDimNum ? dims_[axis] : INT64_MIN; }
  void SetDim(size_t axis, int64_t length) {
    if (axis >= kMaxDimNum) return;
    dims_[axis] = length;
    if (axis >= count_) count_ = axis + 1;
  }
  Shape &AppendDim(int64_t length) {
    if (count_ < kMaxDimNum) dims_[count_++] = length;
    return *this;
  }
  const int64_t &operator[](size_t axis) const { return dims_[Checked(axis)]; }
  int64_t &operator[](size_t axis) { return dims_[Checked(axis)]; }
  bool IsScalar() const { return count_ == 0; }
  void SetScalar() { count_ = 0; }
  int64_t GetShapeSize() const {
    int64_t total = 1;
    for (size_t axis = 0; axis < count_; ++axis) {
      if (__builtin_mul_overflow(total, dims_[axis], &total)) return INT64_MIN;
    }
    return total;
  }
  bool operator==(const Shape &other) const {
    return count_ == other.count_ && std::equal(dims_, dims_ + count_, other.dims_);
  }
  bool operator!=(const Shape &other) const { return !(*this == other); }

 private:
  static size_t Checked(size_t axis) {
    if (axis < kMaxDimNum) return axis;
    tilekit_host::Stop("A gert::Shape is indexed with " + std::to_string(static_cast<int64_t>(axis)) +
                       ", which reaches outside its array. Add the number of axes to a negative axis.");
  }
  size_t count_ = 0;
  int64_t dims_[kMaxDimNum] = {};
};

struct StorageShape {
  StorageShape() {}
  StorageShape(const std::initializer_list<int64_t> &origin, const std::initializer_list<int64_t> &storage)
      : origin_(origin), storage_(storage) {}
  const Shape &GetOriginShape() const { return origin_; }
  const Shape &GetStorageShape() const { return storage_; }
  const Shape &GetShape() const { return origin_; }
  Shape &MutableOriginShape() { return origin_; }
  Shape &MutableStorageShape() { return storage_; }
  Shape &MutableShape() { return origin_; }
  bool operator==(const StorageShape &other) const { return origin_ == other.origin_ && storage_ == other.storage_; }
  bool operator!=(const StorageShape &other) const { return !(*this == other); }

 private:
  Shape origin_, storage_;
};

struct StorageFormat {
  ge::Format GetOriginFormat() const { return origin; }
  ge::Format GetStorageFormat() const { return storage; }
  ge::Format origin = ge::FORMAT_ND, storage = ge::FORMAT_ND;
};

class CompileTimeTensorDesc {
 public:
  ge::DataType GetDataType() const { return type_; }
  const StorageFormat &GetFormat() const { return format_; }
  ge::Format GetOriginFormat() const { return format_.origin; }
  ge::Format GetStorageFormat() const { return format_.storage; }
  void SetDataType(ge::DataType type) { type_ = type; }
  void SetOriginFormat(ge::Format format) { format_.origin = format; }
  void SetStorageFormat(ge::Format format) { format_.storage = format; }

 private:
  ge::DataType type_ = ge::DT_UNDEFINED;
  StorageFormat format_;
};

enum TensorPlacement { kOnDeviceHbm, kOnHost, kFollowing, kOnDeviceP2p, kTensorPlacementEnd };
using TensorAddress = void *;

// Only a constant input has data.
class Tensor : public CompileTimeTensorDesc {
 public:
  const StorageShape &GetShape() const { return shape_; }
  StorageShape &GetShape() { return shape_; }
  const Shape &GetStorageShape() const { return shape_.GetStorageShape(); }
  const Shape &GetOriginShape() const { return shape_.GetOriginShape(); }
  Shape &MutableStorageShape() { return shape_.MutableStorageShape(); }
  Shape &MutableOriginShape() { return shape_.MutableOriginShape(); }
  int64_t GetShapeSize() const { return GetStorageShape().GetShapeSize(); }
  size_t GetSize() const { return static_cast<size_t>(ge::GetSizeInBytes(GetShapeSize(), GetDataType())); }
  const void *GetAddr() const { return bytes_.empty() ? nullptr : bytes_.data(); }
  template <typename T> const T *GetData() const { return static_cast<const T *>(GetAddr()); }
  template <typename T> T *GetData() { return static_cast<T *>(const_cast<void *>(GetAddr())); }
  TensorPlacement GetPlacement() const { return bytes_.empty() ? kOnDeviceHbm : kOnHost; }
  void SetBytes(const std::string &bytes) { bytes_ = bytes; }

 private:
  StorageShape shape_;
  std::string bytes_;
};

// A `Header` over zeroed bytes that follow it, in one allocation that the caller casts.
template <typename Header>
std::unique_ptr<uint8_t[]> TkAllocate(size_t bytes) {
  return std::unique_ptr<uint8_t[]>(new uint8_t[sizeof(Header) + bytes]());
}

class ContinuousVector {
 public:
  ContinuousVector(void *data = nullptr, size_t size = 0) : data_(data), size_(size), capacity_(size) {}
  template <typename T>
  static std::unique_ptr<uint8_t[]> Create(size_t capacity) {
    std::unique_ptr<uint8_t[]> block = TkAllocate<ContinuousVector>(capacity * sizeof(T));
    (new (block.get()) ContinuousVector(block.get() + sizeof(ContinuousVector), capacity))->SetSize(0);
    return block;
  }
  size_t GetSize() const { return size_; }
  ge::graphStatus SetSize(size_t size) {
    if (size > capacity_) return ge::GRAPH_FAILED;
    size_ = size;
    return ge::GRAPH_SUCCESS;
  }
  size_t GetCapacity() const { return capacity_; }
  const void *GetData() const { return data_; }
  void *MutableData() { return data_; }

 private:
  void *data_;
  size_t size_, capacity_;
};

template <typename T>
class TypedContinuousVector : public ContinuousVector {
 public:
  const T *GetData() const { return static_cast<const T *>(ContinuousVector::GetData()); }
  T *MutableData() { return static_cast<T *>(ContinuousVector::MutableData()); }
};

class ContinuousVectorVector {
 public:
  size_t GetSize() const { return rows.size(); }
  const ContinuousVector *Get(size_t row) const { return row < rows.size() ? &rows[row] : nullptr; }
  std::vector<ContinuousVector> rows;
};

template <typename T>
class Range {
 public:
  Range(T *low = nullptr, T *high = nullptr) : low_(low), high_(high) {}
  const T *GetMin() const { return low_; }
  const T *GetMax() const { return high_; }
  T *GetMin() { return low_; }
  T *GetMax() { return high_; }
  void SetMin(T *low) { low_ = low; }
  void SetMax(T *high) { high_ = high; }

 private:
  T *low_, *high_;
};

}  // namespace gert
