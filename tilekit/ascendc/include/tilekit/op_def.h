// The two ways to register an operator: an OpDef with OP_ADD, and the IMPL_OP macros.
#pragma once

#include "context.h"

typedef uint32_t UINT32;

namespace tilekit_host {

using TilingFunction = uint32_t (*)(gert::TilingContext *);
using ParseFunction = uint32_t (*)(gert::TilingParseContext *);
using ShapeFunction = uint32_t (*)(gert::InferShapeContext *);
using TypeFunction = uint32_t (*)(gert::InferDataTypeContext *);

struct Registered {
  TilingFunction tiling = nullptr;
  ParseFunction parse = nullptr;
  ShapeFunction infer_shape = nullptr;
  TypeFunction infer_type = nullptr;
  std::shared_ptr<void> (*new_compile_info)() = nullptr;
  Json (*define)(const char *) = nullptr;  // runs the OpDef's constructor
};
inline std::map<std::string, Registered> &TheRegistry() {
  static std::map<std::string, Registered> registry;
  return registry;
}

}  // namespace tilekit_host

// A chainable setter that matters only to CANN's code generators.
#define TILEKIT_IGNORED(Class, Name) \
  template <typename... Values> Class &Name(const Values &...) { return *this; }

namespace gert {

enum class TilingPlacement { TILING_ON_HOST = 0, TILING_ON_AICPU = 1 };

class OpImplRegisterV2 {
 public:
  explicit OpImplRegisterV2(const char *type) : op_(&tilekit_host::TheRegistry()[type]) {}
  OpImplRegisterV2 &Tiling(tilekit_host::TilingFunction function, size_t = 2048) {
    op_->tiling = function;
    return *this;
  }
  template <typename Info>
  OpImplRegisterV2 &TilingParse(tilekit_host::ParseFunction function) {
    op_->parse = function;
    op_->new_compile_info = [] { return std::shared_ptr<void>(new Info()); };
    return *this;
  }
  OpImplRegisterV2 &InferShape(tilekit_host::ShapeFunction function) {
    op_->infer_shape = function;
    return *this;
  }
  OpImplRegisterV2 &InferDataType(tilekit_host::TypeFunction function) {
    op_->infer_type = function;
    return *this;
  }
  OpImplRegisterV2 &InputsDataDependency(std::initializer_list<int32_t>) { return *this; }
  OpImplRegisterV2 &HostInputs(std::initializer_list<int32_t>) { return *this; }
  OpImplRegisterV2 &OutputShapeDependOnCompute(std::initializer_list<int32_t>) { return *this; }
  OpImplRegisterV2 &TilingInputsDataDependency(std::initializer_list<int32_t>,
                                               std::initializer_list<TilingPlacement> = {}) {
    return *this;
  }
  TILEKIT_IGNORED(OpImplRegisterV2, InferShapeRange)
  TILEKIT_IGNORED(OpImplRegisterV2, InferOutDataTypeSameWithFirstInput)
  TILEKIT_IGNORED(OpImplRegisterV2, PrivateAttr)
  TILEKIT_IGNORED(OpImplRegisterV2, GenSimplifiedKey)

 private:
  tilekit_host::Registered *op_;
};

}  // namespace gert

#define TILEKIT_JOIN_NOW(a, b) a##b
#define TILEKIT_JOIN(a, b) TILEKIT_JOIN_NOW(a, b)
#define IMPL_OP(OpType) \
  static ::gert::OpImplRegisterV2 TILEKIT_JOIN(tk_impl_, __COUNTER__) __attribute__((unused)) = \
      ::gert::OpImplRegisterV2(#OpType)
#define IMPL_OP_OPTILING(OpType) IMPL_OP(OpType)
#define IMPL_OP_INFERSHAPE(OpType) IMPL_OP(OpType)

namespace optiling {
using OP_CHECK_FUNC = ge::graphStatus (*)(const ge::Operator &, ge::AscendString &);
}

namespace ops {

enum Option { IGNORE = 0, OPTIONAL = 1, REQUIRED = 2, DYNAMIC = 3, VIRTUAL = 4 };
enum class FollowType { ALL, DTYPE, FORMAT, SHAPE };
enum class DependScope { ALL, TILING };
enum class InitValueType { INIT_VALUE_UINT64_T };
enum class FormatCheckOption { DEFAULT, STRICT };
enum class HcclServerType { AICPU, AICORE, CCU };
enum class CommentSection { CATEGORY, BRIEF, CONSTRAINTS, RESTRICTIONS, SEE, THIRDPARTYFWKCOMPAT };
enum class ScalarType { UINT64, INT64, UINT32, INT32, UINT16, INT16, UINT8, INT8, FLOAT32, FLOAT16 };
struct ScalarVar {
  ScalarVar() {}
  template <typename T> ScalarVar(ScalarType, T) {}
};

class OpParamDef {
 public:
  OpParamDef &ParamType(Option option) { return option_ = option, *this; }
  OpParamDef &DataType(std::vector<ge::DataType> types) { return types_ = types, *this; }
  OpParamDef &DataTypeList(std::vector<ge::DataType> types) { return types_ = types, any_of_ = true, *this; }
  OpParamDef &Follow(const char *name, FollowType what = FollowType::ALL) {
    if (what == FollowType::ALL || what == FollowType::DTYPE) type_of_ = name;
    if (what == FollowType::ALL || what == FollowType::SHAPE) shape_of_ = name;
    return *this;
  }
  OpParamDef &Format(std::vector<ge::Format>) { return *this; }
  OpParamDef &FormatList(std::vector<ge::Format>) { return *this; }
  OpParamDef &UnknownShapeFormat(std::vector<ge::Format>) { return *this; }
  OpParamDef &DataTypeForBinQuery(std::vector<ge::DataType>) { return *this; }
  OpParamDef &FormatForBinQuery(std::vector<ge::Format>) { return *this; }
  OpParamDef &InitValue(const ScalarVar &) { return *this; }
  OpParamDef &InitValue(std::initializer_list<ScalarVar>) { return *this; }
  OpParamDef &InitValue(uint64_t) { return *this; }
  TILEKIT_IGNORED(OpParamDef, ValueDepend)
  TILEKIT_IGNORED(OpParamDef, AutoContiguous)
  TILEKIT_IGNORED(OpParamDef, IgnoreContiguous)
  TILEKIT_IGNORED(OpParamDef, Scalar)
  TILEKIT_IGNORED(OpParamDef, ScalarList)
  TILEKIT_IGNORED(OpParamDef, To)
  TILEKIT_IGNORED(OpParamDef, Version)
  TILEKIT_IGNORED(OpParamDef, Comment)
  TILEKIT_IGNORED(OpParamDef, NeedCompile)
  TILEKIT_IGNORED(OpParamDef, ReshapeType)
  TILEKIT_IGNORED(OpParamDef, OutputShapeDependOnCompute)
  tilekit_host::Json Describe(const std::string &name) const {
    return tilekit_host::Row({name, option_, types_, any_of_, type_of_, shape_of_});
  }

 private:
  Option option_ = REQUIRED;
  std::vector<ge::DataType> types_;
  bool any_of_ = false;
  std::string type_of_, shape_of_;
};

#define TILEKIT_ATTR_KIND(Name, Type)                                                    \
  OpAttrDef &Name() { return kind_ = #Name, *this; }                                     \
  OpAttrDef &Name(Type value) { return default_ = tilekit_host::Json(value), Name(); }

class OpAttrDef {
 public:
  OpAttrDef &AttrType(Option option) { return option_ = option, *this; }
  TILEKIT_ATTR_KIND(Bool, bool)
  TILEKIT_ATTR_KIND(Int, int64_t)
  TILEKIT_ATTR_KIND(Float, float)
  TILEKIT_ATTR_KIND(String, const char *)
  TILEKIT_ATTR_KIND(ListBool, std::vector<bool>)
  TILEKIT_ATTR_KIND(ListInt, std::vector<int64_t>)
  TILEKIT_ATTR_KIND(ListFloat, std::vector<float>)
  TILEKIT_ATTR_KIND(ListListInt, std::vector<std::vector<int64_t>>)
  TILEKIT_IGNORED(OpAttrDef, Version)
  TILEKIT_IGNORED(OpAttrDef, Comment)
  tilekit_host::Json Describe(const std::string &name) const {
    return tilekit_host::Row({name, option_, kind_, default_});
  }

 private:
  Option option_ = REQUIRED;
  const char *kind_ = "";
  tilekit_host::Json default_;
};

}  // namespace ops

namespace tilekit_host {

// Definitions in order of first mention. A reference to one stays valid.
template <typename Definition>
class Named {
 public:
  Definition &operator[](const char *name) {
    for (auto &item : items_) {
      if (item.first == name) return item.second;
    }
    items_.emplace_back(name, Definition());
    return items_.back().second;
  }
  Json Describe() const {
    Json all = Row();
    for (const auto &item : items_) all.Add(item.second.Describe(item.first));
    return all;
  }

 private:
  std::list<std::pair<std::string, Definition>> items_;
};

}  // namespace tilekit_host

namespace ops {

class OpAICoreConfig {
 public:
  OpAICoreConfig(const char * = "") {}
  OpParamDef &Input(const char *name) { return inputs_[name]; }
  OpParamDef &Output(const char *name) { return outputs_[name]; }
  TILEKIT_IGNORED(OpAICoreConfig, DynamicCompileStaticFlag)
  TILEKIT_IGNORED(OpAICoreConfig, DynamicFormatFlag)
  TILEKIT_IGNORED(OpAICoreConfig, DynamicRankSupportFlag)
  TILEKIT_IGNORED(OpAICoreConfig, DynamicShapeSupportFlag)
  TILEKIT_IGNORED(OpAICoreConfig, NeedCheckSupportFlag)
  TILEKIT_IGNORED(OpAICoreConfig, PrecisionReduceFlag)
  TILEKIT_IGNORED(OpAICoreConfig, ExtendCfgInfo)
  tilekit_host::Json Describe(const std::string &soc) const {
    return tilekit_host::Row({soc, inputs_.Describe(), outputs_.Describe()});
  }

 private:
  tilekit_host::Named<OpParamDef> inputs_, outputs_;
};

class OpAICoreDef {
 public:
  OpAICoreDef &SetTiling(tilekit_host::TilingFunction function) { return tiling = function, *this; }
  OpAICoreDef &AddConfig(const char *soc) { return configs[soc], *this; }
  OpAICoreDef &AddConfig(const char *soc, const OpAICoreConfig &config) { return configs[soc] = config, *this; }
  TILEKIT_IGNORED(OpAICoreDef, SetCheckSupport)
  TILEKIT_IGNORED(OpAICoreDef, SetOpSelectFormat)
  TILEKIT_IGNORED(OpAICoreDef, SetOpSupportInfo)
  TILEKIT_IGNORED(OpAICoreDef, SetOpSpecInfo)
  TILEKIT_IGNORED(OpAICoreDef, SetParamGeneralize)
  TILEKIT_IGNORED(OpAICoreDef, LaunchWithZeroEleOutputTensors)
  tilekit_host::TilingFunction tiling = nullptr;
  tilekit_host::Named<OpAICoreConfig> configs;
};

class OpMC2Def {
 public:
  OpMC2Def &HcclGroup(const char *) { return *this; }
  OpMC2Def &HcclGroup(std::initializer_list<const char *>) { return *this; }
  TILEKIT_IGNORED(OpMC2Def, HcclServerType)
};

class OpDef {
 public:
  explicit OpDef(const char *) {}
  OpParamDef &Input(const char *name) { return tk_tensors_.Input(name); }
  OpParamDef &Output(const char *name) { return tk_tensors_.Output(name); }
  OpAttrDef &Attr(const char *name) { return tk_attrs_[name]; }
  OpAICoreDef &AICore() { return tk_core_; }
  OpMC2Def &MC2() { return tk_mc2_; }
  OpDef &SetInferShape(tilekit_host::ShapeFunction function) { return tk_shape_ = function, *this; }
  OpDef &SetInferDataType(tilekit_host::TypeFunction function) { return tk_type_ = function, *this; }
  TILEKIT_IGNORED(OpDef, SetInferShapeRange)
  TILEKIT_IGNORED(OpDef, FormatMatchMode)
  TILEKIT_IGNORED(OpDef, EnableFallBack)
  TILEKIT_IGNORED(OpDef, Comment)

  tilekit_host::Json TkRegister(const char *type) const {
    tilekit_host::Registered &op = tilekit_host::TheRegistry()[type];
    if (tk_core_.tiling != nullptr) op.tiling = tk_core_.tiling;
    if (tk_shape_ != nullptr) op.infer_shape = tk_shape_;
    if (tk_type_ != nullptr) op.infer_type = tk_type_;
    return tilekit_host::Row({tk_tensors_.Describe(""), tk_attrs_.Describe(), tk_core_.configs.Describe()});
  }

 private:
  OpAICoreConfig tk_tensors_;
  tilekit_host::Named<OpAttrDef> tk_attrs_;
  OpAICoreDef tk_core_;
  OpMC2Def tk_mc2_;
  tilekit_host::ShapeFunction tk_shape_ = nullptr;
  tilekit_host::TypeFunction tk_type_ = nullptr;
};

}  // namespace ops

#define OP_ADD(OpType, ...)                                                                   \
  static const bool tk_added_##OpType __attribute__((unused)) =                               \
      (::tilekit_host::TheRegistry()[#OpType].define = [](const char *tk_type) {              \
        OpType tk_definition(tk_type);                                                        \
        return tk_definition.TkRegister(tk_type);                                             \
      }, true);
