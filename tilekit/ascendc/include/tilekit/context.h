// Namespace gert: the contexts that tiling and inference functions take.
#pragma once

#include "attrs.h"

namespace fe {
class PlatFormInfos;
}

namespace tilekit_host {

// What the running call has put into the tiling data, so that Python can name the fields.
struct Saved {
  const uint8_t *begin = nullptr;
  size_t capacity = 0;
  size_t refused = 0;  // the size of a struct that did not fit
  Json structs = Row();

  bool Holds(const void *at) const { return begin != nullptr && at >= begin && at <= begin + capacity; }
  size_t Offset(const void *at) const { return static_cast<size_t>(static_cast<const uint8_t *>(at) - begin); }
};
inline Saved &TheSaved() {
  static Saved saved;
  return saved;
}

// Python finds the members of T in the debug information, under this function's name.
template <typename T>
void NotePlainStruct(const void *at) {
  Saved &saved = TheSaved();
  if (saved.Holds(at)) saved.structs.Add(Row({saved.Offset(at), __PRETTY_FUNCTION__, sizeof(T), Json()}));
}

}  // namespace tilekit_host

namespace gert {

class TilingData {
 public:
  TilingData(size_t capacity = 0, void *data = nullptr) : capacity_(capacity), data_(static_cast<uint8_t *>(data)) {}
  static std::unique_ptr<uint8_t[]> CreateCap(size_t capacity) {
    std::unique_ptr<uint8_t[]> block = TkAllocate<TilingData>(capacity);
    new (block.get()) TilingData(capacity, block.get() + sizeof(TilingData));
    return block;
  }
  size_t GetCapacity() const { return capacity_; }
  size_t GetDataSize() const { return size_; }
  void SetDataSize(size_t size) { size_ = size; }
  void *GetData() { return data_; }
  const void *GetData() const { return data_; }
  void *Expand(size_t count) {
    if (size_ > capacity_ || count > capacity_ - size_) {
      tilekit_host::TheSaved().refused = size_ + count;
      return nullptr;
    }
    size_ += count;
    return data_ + size_ - count;
  }
  template <typename T>
  ge::graphStatus Append(const T *values, size_t count) {
    void *at = Expand(sizeof(T) * count);
    if (at == nullptr) return ge::GRAPH_FAILED;
    std::memcpy(at, values, sizeof(T) * count);
    if (std::is_class<T>::value && count == 1) tilekit_host::NotePlainStruct<T>(at);
    return ge::GRAPH_SUCCESS;
  }
  template <typename T> ge::graphStatus Append(const T &value) { return Append(&value, 1); }

 private:
  size_t capacity_, size_ = 0;
  uint8_t *data_;
};

class AnchorInstanceInfo {
 public:
  size_t GetInstanceStart() const { return start; }
  size_t GetInstanceNum() const { return count; }
  size_t start = 0, count = 0;
};

// Everything that is known about one node.
class ComputeNodeInfo {
 public:
  const char *GetNodeName() const { return name.c_str(); }
  const char *GetNodeType() const { return type.c_str(); }
  size_t GetIrInputsNum() const { return declared.size(); }
  size_t GetInputsNum() const { return inputs.size(); }
  size_t GetOutputsNum() const { return outputs.size(); }
  const RuntimeAttrs *GetAttrs() const { return &attrs; }
  const CompileTimeTensorDesc *GetInputTdInfo(size_t i) const { return i < inputs.size() ? &inputs[i] : nullptr; }
  const CompileTimeTensorDesc *GetOutputTdInfo(size_t i) const { return i < outputs.size() ? &outputs[i] : nullptr; }
  const AnchorInstanceInfo *GetInputInstanceInfo(size_t i) const {
    return i < declared.size() ? &declared[i] : nullptr;
  }

  // Declares an input with that many instances, and gives the number of instances so far.
  size_t Declare(size_t count) {
    AnchorInstanceInfo input;
    input.start = declared.empty() ? 0 : declared.back().start + declared.back().count;
    input.count = count;
    declared.push_back(input);
    return input.start + count;
  }
  // A program calls tiling functions itself, so helpers that take no platform go by the context that was used last.
  ComputeNodeInfo &Use() {
    if (!chip.empty()) tilekit_host::TheLine().context_chip = &chip;
    return *this;
  }

  std::string name, type, chip;
  std::vector<AnchorInstanceInfo> declared;
  std::vector<Tensor> inputs, outputs;
  RuntimeAttrs attrs;
  fe::PlatFormInfos *platform = nullptr;
  void *compile_info = nullptr;
  std::vector<void *> raw_inputs, raw_outputs;
};

// Finds an input by its declared position, given the getter that takes its position among the instances.
#define TILEKIT_BY_DECLARED_INDEX(Result, What)                                                     \
  Result GetDynamicInput##What(size_t index, size_t instance) const {                               \
    return GetInput##What(Position(index, instance));                                               \
  }                                                                                                 \
  Result GetOptionalInput##What(size_t index) const { return GetDynamicInput##What(index, 0); }     \
  Result GetRequiredInput##What(size_t index) const { return GetDynamicInput##What(index, 0); }

class ExtendedKernelContext {
 public:
  explicit ExtendedKernelContext(ComputeNodeInfo &node) : node_(node) {}
  const char *GetNodeName() const { return node_.GetNodeName(); }
  const char *GetNodeType() const { return node_.GetNodeType(); }
  const ComputeNodeInfo *GetComputeNodeInfo() const { return &node_; }
  size_t GetComputeNodeInputNum() const { return node_.inputs.size(); }
  size_t GetComputeNodeOutputNum() const { return node_.outputs.size(); }
  const RuntimeAttrs *GetAttrs() const { return &node_.Use().attrs; }
  const AnchorInstanceInfo *GetIrInputInstanceInfo(size_t index) const { return node_.GetInputInstanceInfo(index); }
  const CompileTimeTensorDesc *GetInputDesc(size_t index) const { return node_.Use().GetInputTdInfo(index); }
  const CompileTimeTensorDesc *GetOutputDesc(size_t index) const { return node_.GetOutputTdInfo(index); }
  const Tensor *GetInputTensor(size_t index) const {
    return index < node_.Use().inputs.size() ? &node_.inputs[index] : nullptr;
  }
  TILEKIT_BY_DECLARED_INDEX(const CompileTimeTensorDesc *, Desc)
  TILEKIT_BY_DECLARED_INDEX(const Tensor *, Tensor)

  // The pointers that were given to a builder's Inputs and Outputs.
  size_t GetInputNum() const { return node_.raw_inputs.size(); }
  size_t GetOutputNum() const { return node_.raw_outputs.size(); }
  template <typename T> const T *GetInputPointer(size_t index) const {
    return index < GetInputNum() ? static_cast<const T *>(node_.raw_inputs[index]) : nullptr;
  }
  template <typename T> T *GetOutputPointer(size_t index) {
    return index < GetOutputNum() ? static_cast<T *>(node_.raw_outputs[index]) : nullptr;
  }

 protected:
  size_t Position(size_t index, size_t instance) const {
    const AnchorInstanceInfo *found = node_.GetInputInstanceInfo(index);
    return found != nullptr && instance < found->count ? found->start + instance : SIZE_MAX;
  }
  Tensor *Output(size_t index) const { return index < node_.Use().outputs.size() ? &node_.outputs[index] : nullptr; }
  ComputeNodeInfo &node_;
};
using KernelContext = ExtendedKernelContext;

class InferShapeContext : public ExtendedKernelContext {
 public:
  using ExtendedKernelContext::ExtendedKernelContext;
  const Shape *GetInputShape(size_t index) const {
    return GetInputTensor(index) ? &GetInputTensor(index)->GetOriginShape() : nullptr;
  }
  TILEKIT_BY_DECLARED_INDEX(const Shape *, Shape)
  Shape *GetOutputShape(size_t index) { return Output(index) ? &Output(index)->MutableOriginShape() : nullptr; }
};

class InferDataTypeContext : public ExtendedKernelContext {
 public:
  using ExtendedKernelContext::ExtendedKernelContext;
  ge::DataType GetInputDataType(size_t index) const {
    return GetInputDesc(index) ? GetInputDesc(index)->GetDataType() : ge::DT_UNDEFINED;
  }
  TILEKIT_BY_DECLARED_INDEX(ge::DataType, DataType)
  ge::DataType GetOutputDataType(size_t index) const {
    return Output(index) ? Output(index)->GetDataType() : ge::DT_UNDEFINED;
  }
  ge::graphStatus SetOutputDataType(size_t index, ge::DataType type) {
    if (Output(index) == nullptr) return ge::GRAPH_FAILED;
    Output(index)->SetDataType(type);
    return ge::GRAPH_SUCCESS;
  }
};

// Only lets range inference compile: tilekit never calls it.
class InferShapeRangeContext : public ExtendedKernelContext {
 public:
  const Range<Shape> *GetInputShapeRange(size_t) const { return nullptr; }
  TILEKIT_BY_DECLARED_INDEX(const Range<Shape> *, ShapeRange)
  Range<Shape> *GetOutputShapeRange(size_t) { return nullptr; }
};

class TilingParseContext : public ExtendedKernelContext {
 public:
  using ExtendedKernelContext::ExtendedKernelContext;
  const char *GetCompiledJson() const { return GetInputPointer<char>(0) == nullptr ? "{}" : GetInputPointer<char>(0); }
  template <typename T> T *GetCompiledInfo() { return static_cast<T *>(node_.compile_info); }
  fe::PlatFormInfos *GetPlatformInfo() const { return node_.Use().platform; }
};

// A result of the tiling function, which goes back to Python only if it was set.
#define TILEKIT_RESULT(Type, Name)                       \
 private:                                                \
  Type Name##_ = Type();                                 \
                                                         \
 public:                                                 \
  Type Get##Name() const { return Name##_; }             \
  ge::graphStatus Set##Name(Type value) {                \
    Name##_ = value;                                     \
    results[#Name] = static_cast<int64_t>(value);        \
    return ge::GRAPH_SUCCESS;                            \
  }

class TilingContext : public ExtendedKernelContext {
 public:
  using ExtendedKernelContext::ExtendedKernelContext;
  const StorageShape *GetInputShape(size_t index) const {
    return GetInputTensor(index) ? &GetInputTensor(index)->GetShape() : nullptr;
  }
  TILEKIT_BY_DECLARED_INDEX(const StorageShape *, Shape)
  const StorageShape *GetOutputShape(size_t index) const {
    return Output(index) ? &Output(index)->GetShape() : nullptr;
  }
  fe::PlatFormInfos *GetPlatformInfo() const { return node_.Use().platform; }
  const void *GetCompileInfo() const { return node_.compile_info; }
  template <typename T> const T *GetCompileInfo() const { return static_cast<const T *>(node_.compile_info); }
  int32_t GetDeterministic() const { return 0; }
  int32_t GetDeterministicLevel() const { return 0; }

  TILEKIT_RESULT(uint32_t, BlockDim)
  TILEKIT_RESULT(uint64_t, TilingKey)
  TILEKIT_RESULT(bool, NeedAtomic)
  TILEKIT_RESULT(int32_t, TilingCond)
  TILEKIT_RESULT(uint32_t, ScheduleMode)
  TILEKIT_RESULT(uint32_t, DynUBufSize)
  TILEKIT_RESULT(uint32_t, AicpuBlockDim)
  bool NeedAtomic() const { return GetNeedAtomic(); }
  ge::graphStatus SetSimdNumBlocks(uint32_t count) { return SetBlockDim(count); }
  uint32_t GetSimdNumBlocks() const { return GetBlockDim(); }
  ge::graphStatus SetLocalMemorySize(uint32_t size) { return SetDynUBufSize(size); }
  uint32_t GetLocalMemorySize() const { return GetDynUBufSize(); }

  TilingData *GetRawTilingData() const { return data; }
  template <typename T>
  T *GetTilingData() {
    if (data == nullptr) return nullptr;
    if (data->GetCapacity() < sizeof(T)) {
      tilekit_host::TheSaved().refused = sizeof(T);
      return nullptr;
    }
    data->SetDataSize(sizeof(T));
    tilekit_host::NotePlainStruct<T>(data->GetData());
    return static_cast<T *>(data->GetData());
  }
  size_t *GetWorkspaceSizes(size_t count) {
    if (workspace == nullptr || workspace->SetSize(count) != ge::GRAPH_SUCCESS) return nullptr;
    return static_cast<size_t *>(workspace->MutableData());
  }
  size_t GetWorkspaceNum() const { return workspace == nullptr ? 0 : workspace->GetSize(); }

  // Filled by the worker or by a builder.
  TilingData *data = nullptr;
  ContinuousVector *workspace = nullptr;
  std::map<std::string, int64_t> results;
};

}  // namespace gert
