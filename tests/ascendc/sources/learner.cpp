// Uses what learners' and contest sources use, and misbehaves as its attribute "mode" asks.
#include "graph/utils/type_utils.h"
#include "register/op_def_registry.h"
#include "register/tilingdata_base.h"
#include "tiling/platform/platform_ascendc.h"
#include "tiling/tiling_api.h"

namespace optiling {
BEGIN_TILING_DATA_DEF(TilingData)
  TILING_DATA_FIELD_DEF(uint8_t, rank)
  TILING_DATA_FIELD_DEF(uint32_t, length);
  TILING_DATA_FIELD_DEF(float, alpha);
  TILING_DATA_FIELD_DEF_ARR(int64_t, 3, dims);
  TILING_DATA_FIELD_DEF(uint32_t, width);
  TILING_DATA_FIELD_DEF(uint32_t, tmp);
  TILING_DATA_FIELD_DEF(uint64_t, ub);
  TILING_DATA_FIELD_DEF_STRUCT(SoftMaxTiling, softmax);
END_TILING_DATA_DEF
REGISTER_TILING_DATA_CLASS(Learner, TilingData);

static ge::graphStatus TilingFunc(gert::TilingContext* context) {
    auto platform = platform_ascendc::PlatformAscendC(context->GetPlatformInfo());
    uint64_t ub;
    platform.GetCoreMemSize(platform_ascendc::CoreMemType::UB, ub);
    const gert::StorageShape* x = context->GetInputShape(0);
    const gert::RuntimeAttrs* attrs = context->GetAttrs();
    std::string mode = attrs->GetStr(0);
    const gert::TypedContinuousVector<int64_t>* pads = attrs->GetListInt(2);
    uint32_t width = 0, length = context->GetInputTensor(0)->GetShapeSize();
    ge::TypeUtils::GetDataTypeLength(context->GetInputDesc(0)->GetDataType(), width);
    std::cout << "length " << length << std::endl;
    if (mode == "crash") return context->GetOptionalInputTensor(1)->GetShapeSize();
    if (mode == "divide") return 1 / (length - length);
    if (mode == "fail") return ge::GRAPH_FAILED;
    if (mode == "throw") return std::vector<int>().at(1);
    while (mode == "loop") {}
    while (mode == "hoard") memset(new char[1 << 20], 1, 1 << 20);
    const int axis = -1;
    int64_t extents[8] = {};
    if (mode == "array") return extents[axis];
    if (mode == "vector") return std::vector<int64_t>(8)[axis];
    if (mode == "shape") return x->GetStorageShape()[axis] * 0;
    if (mode == "signed") length = int32_t(length) * INT32_MAX;
    if (mode == "list_as_float") return *attrs->GetFloat(2) * 0;
    if (mode == "float_as_double") return *attrs->GetAttrPointer<double>(1) * 0;
    if (mode == "narrow_list") return attrs->GetAttrPointer<gert::TypedContinuousVector<int32_t>>(2)->GetSize() * 0;

    TilingData tiling;
    int64_t dims[3] = {x->GetStorageShape()[0], int64_t(pads->GetSize()), pads->GetData()[0]};
    tiling.set_rank(x->GetStorageShape().GetDimNum());
    tiling.set_length(length);
    tiling.set_alpha(*attrs->GetAttrPointer<float>(1));
    tiling.set_dims(dims);
    tiling.set_width(width);
    tiling.set_ub(ub);
    if (mode == "softmax") {
        ge::Shape tile({8, 64});
        tiling.set_tmp(AscendC::GetSoftMaxMaxTmpSize(tile, width, false));
        AscendC::SoftMaxTilingFunc(tile, width, tiling.get_tmp(), tiling.softmax);
    }
    tiling.SaveToBuffer(context->GetRawTilingData()->GetData(), context->GetRawTilingData()->GetCapacity());
    context->GetRawTilingData()->SetDataSize(tiling.GetDataSize());
    context->SetTilingKey(context->GetInputTensor(0)->GetDataType() == 27 ? 2 : 1);
    context->SetBlockDim(mode == "rows" ? dims[0] * ((x->GetStorageShape().GetDim(1) + 255) / 256) : platform.GetCoreNumAiv());
    size_t* workspace = context->GetWorkspaceSizes(1);
    workspace[0] = uint32_t(147456) * uint32_t(dims[0]);
    return ge::GRAPH_SUCCESS;
}
}

namespace ge {
static ge::graphStatus InferShape(gert::InferShapeContext* context) {
    gert::Shape* y = context->GetOutputShape(0);
    y->SetDimNum(1);
    y->SetDim(0, context->GetInputShape(0)->GetDim(0));
    return GRAPH_SUCCESS;
}
static ge::graphStatus InferDataType(gert::InferDataTypeContext* context) {
    context->SetOutputDataType(0, context->GetInputDataType(0));
    return GRAPH_SUCCESS;
}
}

namespace ops {
class Learner : public OpDef {
public:
    explicit Learner(const char* name) : OpDef(name) {
        this->Input("x").ParamType(REQUIRED).DataType({ge::DT_FLOAT, ge::DT_BF16})
            .Format({ge::FORMAT_ND, ge::FORMAT_ND}).UnknownShapeFormat({ge::FORMAT_ND, ge::FORMAT_ND});
        this->Input("extra").ParamType(OPTIONAL).DataType({ge::DT_FLOAT, ge::DT_BF16}).Format({ge::FORMAT_ND, ge::FORMAT_ND});
        this->Output("y").ParamType(REQUIRED).DataType({ge::DT_FLOAT, ge::DT_BF16}).Format({ge::FORMAT_ND, ge::FORMAT_ND});
        this->Attr("mode").AttrType(OPTIONAL).String("plain");
        this->Attr("alpha").AttrType(OPTIONAL).Float(0.5);
        this->Attr("pads").AttrType(OPTIONAL).ListInt({7, 9});
        this->SetInferShape(ge::InferShape).SetInferDataType(ge::InferDataType);
        this->AICore().SetTiling(optiling::TilingFunc);
        this->AICore().AddConfig("ascend910b").AddConfig("ascend310b");
    }
};
OP_ADD(Learner);
}
