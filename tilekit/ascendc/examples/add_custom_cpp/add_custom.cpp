// AddCustom: z = x + y. The twin of ../add_custom.py, which saves the same bytes.
#include "add_custom_tiling.h"
#include "register/op_def_registry.h"
#include "tiling/platform/platform_ascendc.h"

namespace optiling {
constexpr uint64_t kBlocks = 8, kLeastTiles = 8, kCopies = 2, kKeptByAscendC = 8192;

static ge::graphStatus TileAdd(gert::TilingContext* context) {
    uint64_t ub = 0;
    platform_ascendc::PlatformAscendC(context->GetPlatformInfo()).GetCoreMemSize(platform_ascendc::CoreMemType::UB, ub);
    const uint64_t width = ge::GetSizeByDataType(context->GetInputDesc(0)->GetDataType());
    const uint64_t perRound = kBlocks * ((ub - kKeptByAscendC) / (3 * kCopies) / 32 * 32 / width);
    const uint64_t length = context->GetInputShape(0)->GetStorageShape().GetShapeSize();

    AddCustomTiling tiling;
    tiling.set_totalLength(length);
    tiling.set_tileNum(std::max(kLeastTiles, (length + perRound - 1) / perRound));
    auto* raw = context->GetRawTilingData();
    tiling.SaveToBuffer(raw->GetData(), raw->GetCapacity());
    raw->SetDataSize(tiling.GetDataSize());
    context->GetWorkspaceSizes(1)[0] = 0;
    return context->SetBlockDim(kBlocks);
}
}  // namespace optiling

namespace ge {
static graphStatus SameShape(gert::InferShapeContext* context) {
    *context->GetOutputShape(0) = *context->GetInputShape(0);
    return GRAPH_SUCCESS;
}
}  // namespace ge

namespace ops {
class AddCustom : public OpDef {
public:
    explicit AddCustom(const char* name) : OpDef(name) {
        Input("x").ParamType(REQUIRED).DataType({ge::DT_FLOAT16, ge::DT_FLOAT}).Format({ge::FORMAT_ND, ge::FORMAT_ND});
        Input("y").ParamType(REQUIRED).DataType({ge::DT_FLOAT16, ge::DT_FLOAT}).Format({ge::FORMAT_ND, ge::FORMAT_ND});
        Output("z").ParamType(REQUIRED).DataType({ge::DT_FLOAT16, ge::DT_FLOAT}).Format({ge::FORMAT_ND, ge::FORMAT_ND});
        SetInferShape(ge::SameShape);
        AICore().SetTiling(optiling::TileAdd).AddConfig("ascend910b");
    }
};

OP_ADD(AddCustom);
}  // namespace ops
