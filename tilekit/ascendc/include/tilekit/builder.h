// Namespace context_ascendc: building a context and loading a tiling library, in a test program.
#pragma once

#include <dlfcn.h>

#include <fstream>

#include "host.h"

namespace context_ascendc {

using TilingFunc = uint32_t (*)(gert::TilingContext *);

// Owns a node, and each kind of context over it.
struct KernelRunContextHolder {
  KernelRunContextHolder() = default;
  KernelRunContextHolder(const KernelRunContextHolder &) = delete;
  ~KernelRunContextHolder() {
    if (tilekit_host::TheLine().context_chip == &tk_node.chip) tilekit_host::TheLine().context_chip = nullptr;
  }
  template <typename T> T *GetContext() const { return Pick(static_cast<T *>(nullptr)); }
  gert::ComputeNodeInfo *MutableComputeNodeInfo() { return &tk_node; }

  mutable gert::ComputeNodeInfo tk_node;
  mutable gert::TilingContext tk_tiling{tk_node};
  fe::PlatFormInfos tk_platform;

 private:
  gert::TilingContext *Pick(const gert::TilingContext *) const { return &tk_tiling; }
  gert::KernelContext *Pick(const gert::KernelContext *) const { return &tk_tiling; }
  gert::TilingParseContext *Pick(const gert::TilingParseContext *) const { return &parsing_; }
  gert::InferShapeContext *Pick(const gert::InferShapeContext *) const { return &shapes_; }
  gert::InferDataTypeContext *Pick(const gert::InferDataTypeContext *) const { return &types_; }
  mutable gert::TilingParseContext parsing_{tk_node};
  mutable gert::InferShapeContext shapes_{tk_node};
  mutable gert::InferDataTypeContext types_{tk_node};
};

class ContextBuilder {
 public:
  ContextBuilder() {
    node_.name = "default_name";
    node_.type = "default_type";
  }
  ContextBuilder(const ContextBuilder &) = delete;

  ContextBuilder &NodeIoNum(size_t inputs, size_t outputs) {
    output_count_ = outputs;
    return IrInstanceNum(std::vector<uint32_t>(inputs, 1));
  }
  ContextBuilder &IrInstanceNum(std::vector<uint32_t> counts) {
    node_.declared.clear();
    input_count_ = 0;
    for (uint32_t count : counts) input_count_ = node_.Declare(count);
    return *this;
  }
  ContextBuilder &SetOpNameType(const std::string &name, const std::string &type) {
    node_.name = name;
    node_.type = type;
    return *this;
  }

  ContextBuilder &AddInputTd(int32_t index, ge::DataType type, ge::Format origin, ge::Format storage,
                             gert::StorageShape shape) {
    Add(inputs_, "Input", index, type, origin, storage, shape);
    return *this;
  }
  // A constant. As in CANN, float16 and bfloat16 values are given as floats.
  ContextBuilder &AddInputTd(int32_t index, ge::DataType type, ge::Format origin, ge::Format storage,
                             gert::StorageShape shape, void *values) {
    gert::Tensor *tensor = Add(inputs_, "Input", index, type, origin, storage, shape);
    if (tensor == nullptr || values == nullptr) return *this;
    if (type != ge::DT_FLOAT16 && type != ge::DT_BF16) {
      tensor->SetBytes(std::string(static_cast<const char *>(values), tensor->GetSize()));
      return *this;
    }
    const tilekit_host::Json floats =
        tilekit_host::Hex(static_cast<const uint8_t *>(values), tensor->GetShapeSize() * sizeof(float));
    tensor->SetBytes(tilekit_host::Ask("constant", "AddInputTd", tilekit_host::Row({type, floats})).bytes);
    return *this;
  }
  ContextBuilder &AddInputTd(int32_t index, ge::DataType type, ge::Format origin, ge::Format storage,
                             gert::StorageShape shape, const std::string &path) {
    gert::Tensor *tensor = Add(inputs_, "Input", index, type, origin, storage, shape);
    if (tensor == nullptr) return *this;
    std::string bytes(tensor->GetSize(), '\0');
    if (!std::ifstream(path, std::ios::binary).read(&bytes[0], bytes.size())) {
      faults_ += " " + std::to_string(bytes.size()) + " bytes cannot be read from " + path + ".";
    }
    tensor->SetBytes(bytes);
    return *this;
  }
  ContextBuilder &AddOutputTd(int32_t index, ge::DataType type, ge::Format origin, ge::Format storage,
                              gert::StorageShape shape) {
    Add(outputs_, "Output", index, type, origin, storage, shape);
    return *this;
  }

  // The name is discarded: attributes are read by position.
  template <typename T, typename std::enable_if<std::is_arithmetic<T>::value, int>::type = 0>
  ContextBuilder &AddAttr(const std::string &, T value) {
    return AddRows(0, std::vector<std::vector<T>>{std::vector<T>(1, value)});
  }
  ContextBuilder &AddAttr(const std::string &, const std::string &text) {
    return AddRows(0, std::vector<std::vector<std::string>>{std::vector<std::string>(1, text)});
  }
  template <typename T>
  ContextBuilder &AddAttr(const std::string &, const std::vector<T> &values) {
    return AddRows(1, std::vector<std::vector<T>>(1, values));
  }
  template <typename T>
  ContextBuilder &AddAttr(const std::string &, const std::vector<std::vector<T>> &rows) { return AddRows(2, rows); }

  ContextBuilder &CompileInfo(void *info) { return node_.compile_info = info, *this; }
  ContextBuilder &PlatformInfo(void *info) { return node_.platform = static_cast<fe::PlatFormInfos *>(info), *this; }
  ContextBuilder &AddPlatformInfo(const char *soc) {
    node_.chip = tilekit_host::Ask("chip", "AddPlatformInfo", tilekit_host::Row({soc})).bytes;  // empty if unknown
    return *this;
  }
  ContextBuilder &TilingData(void *data) { return data_ = static_cast<gert::TilingData *>(data), *this; }
  ContextBuilder &Workspace(gert::ContinuousVector *sizes) { return workspace_ = sizes, *this; }
  ContextBuilder &Inputs(std::vector<void *> pointers) { return node_.raw_inputs = pointers, *this; }
  ContextBuilder &Outputs(std::vector<void *> pointers) { return node_.raw_outputs = pointers, *this; }

  // Null, with the cause on standard error, if a tensor is unusable.
  std::shared_ptr<KernelRunContextHolder> BuildTilingContext() {
    std::shared_ptr<KernelRunContextHolder> holder = BuildKernelRunContext();
    const std::string faults = faults_ + List(inputs_, "Input", input_count_, holder->tk_node.inputs) +
                               List(outputs_, "Output", output_count_, holder->tk_node.outputs);
    if (!faults.empty()) {
      tilekit_host::Log(3, "ContextBuilder", "No context was built." + faults);
      return nullptr;
    }
    holder->tk_tiling.data = data_;
    holder->tk_tiling.workspace = workspace_;
    return holder;
  }
  // For a TilingParse function, Inputs are the compiler's JSON and the platform, and Outputs is the compile info.
  std::shared_ptr<KernelRunContextHolder> BuildKernelRunContext() {
    const std::shared_ptr<KernelRunContextHolder> holder = std::make_shared<KernelRunContextHolder>();
    gert::ComputeNodeInfo &node = holder->tk_node = node_;
    if (node.platform == nullptr && node.raw_inputs.size() > 1) {
      node.platform = static_cast<fe::PlatFormInfos *>(node.raw_inputs[1]);
    }
    if (node.compile_info == nullptr && !node.raw_outputs.empty()) node.compile_info = node.raw_outputs[0];
    if (!node.chip.empty()) {
      holder->tk_platform.soc = node.chip;
      node.platform = &holder->tk_platform;
    }
    node.Use();
    return holder;
  }

 private:
  using Tensors = std::map<int32_t, gert::Tensor>;

  gert::Tensor *Add(Tensors &tensors, const std::string &role, int32_t index, ge::DataType type, ge::Format origin,
                    ge::Format storage, const gert::StorageShape &shape) {
    const std::string name = role + " " + std::to_string(index);
    if (tensors.count(index) != 0) {
      tilekit_host::Log(2, "ContextBuilder", name + " is already described, and the first description stays.");
      return nullptr;
    }
    gert::Tensor &tensor = tensors[index];
    tensor.SetDataType(type);
    tensor.SetOriginFormat(origin);
    tensor.SetStorageFormat(storage);
    tensor.GetShape() = shape;
    bool usable = tensor.GetShapeSize() > 0 && tensor.GetShapeSize() <= INT64_MAX / 16;
    for (size_t axis = 0; axis < shape.GetStorageShape().GetDimNum(); ++axis) usable &= shape.GetStorageShape()[axis] > 0;
    if (!usable) faults_ += " " + name + " has no elements, or its size overflows 64 bits.";
    return usable ? &tensor : nullptr;
  }

  // Puts the tensors in order, and says what is wrong with their indices. Getters give null past the last one.
  static std::string List(const Tensors &tensors, const std::string &role, size_t count,
                          std::vector<gert::Tensor> &listed) {
    for (const auto &entry : tensors) {
      if (static_cast<size_t>(entry.first) >= count) {
        return " " + role + " " + std::to_string(entry.first) + " is beyond the " + std::to_string(count) +
               " that NodeIoNum declared.";
      }
      if (static_cast<size_t>(entry.first) != listed.size()) {
        return " " + role + " " + std::to_string(listed.size()) + " is not described. Call Add" + role + "Td for it.";
      }
      listed.push_back(entry.second);
    }
    return "";
  }

  static std::string Stored(const std::string &text) { return text + '\0'; }
  template <typename T>
  static std::string Stored(T value) {
    using Number = typename std::conditional<std::is_floating_point<T>::value, float, int64_t>::type;
    const typename std::conditional<std::is_same<T, bool>::value, bool, Number>::type stored = value;
    return std::string(reinterpret_cast<const char *>(&stored), sizeof stored);
  }
  template <typename T>
  ContextBuilder &AddRows(int depth, const std::vector<std::vector<T>> &rows) {
    const tilekit_host::AttrKind kind =
        std::is_same<T, std::string>::value ? tilekit_host::kString : tilekit_host::ReadingOf<T>::Get().kind;
    node_.attrs.items.push_back(std::make_shared<tilekit_host::Attr>(depth, kind));
    for (const std::vector<T> &row : rows) {
      std::string bytes;
      for (size_t i = 0; i < row.size(); ++i) bytes += Stored(static_cast<T>(row[i]));
      node_.attrs.items.back()->AddRow(bytes, row.size());
    }
    return *this;
  }

  gert::ComputeNodeInfo node_;
  Tensors inputs_, outputs_;
  size_t input_count_ = 0, output_count_ = 0;
  gert::TilingData *data_ = nullptr;
  gert::ContinuousVector *workspace_ = nullptr;
  std::string faults_;
};

// As in CANN, registrations are process-wide. They include the operators that are linked into the program.
class OpTilingRegistry {
 public:
  bool LoadTilingLibrary(const char *path) const {
    const std::unique_ptr<char, void (*)(void *)> file(path == nullptr ? nullptr : realpath(path, nullptr), std::free);
    if (file == nullptr) return Refuse(path, "There is no such file. Check the path.");
    void *const library = dlopen(file.get(), RTLD_NOW | RTLD_LOCAL);
    const char *const rebuild = " Build it with: g++ -shared op_host/*.cpp $(tilekit cxx-flags) -o liboptiling.so";
    if (library == nullptr) return Refuse(path, dlerror() + std::string(".") + rebuild);
    const auto join = reinterpret_cast<decltype(&tilekit_join_1)>(dlsym(library, "tilekit_join_1"));
    if (join == nullptr) return Refuse(path, std::string("It was not built against these headers.") + rebuild);
    join(&tilekit_host::TheLine(), Register);
    return true;
  }

  TilingFunc GetTilingFunc(const char *type) const {
    if (type != nullptr && Loaded().count(type) == 0) tilekit_join_1(&tilekit_host::TheLine(), RegisterIfNew);
    if (type != nullptr && Loaded().count(type) != 0) return Loaded()[type];
    std::string known;
    for (const auto &entry : Loaded()) known += " " + entry.first;
    tilekit_host::Log(3, "OpTilingRegistry", "%s has no tiling function. Loaded:%s", type == nullptr ? "Null" : type,
                      known.empty() ? " none" : known.c_str());
    return nullptr;
  }

 private:
  static std::map<std::string, TilingFunc> &Loaded() {
    static std::map<std::string, TilingFunc> functions;
    return functions;
  }
  static void Register(const char *type, TilingFunc function) { Loaded()[type] = function; }
  static void RegisterIfNew(const char *type, TilingFunc function) { Loaded().emplace(type, function); }
  static bool Refuse(const char *path, const std::string &why) {
    tilekit_host::Log(3, "OpTilingRegistry", "%s was not loaded. %s", path == nullptr ? "Null" : path, why.c_str());
    return false;
  }
};

}  // namespace context_ascendc
