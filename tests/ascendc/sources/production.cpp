// Registers, logs and fills a plain struct as production sources do.
#include "graph/operator_reg.h"
#include "log/log.h"
#include "register/op_impl_registry.h"
#include "tiling/platform/platform_ascendc.h"

using namespace AscendC;
namespace ge {
REG_OP(Production).INPUT(x, TensorType({DT_FLOAT})).ATTR(gain, Float, 1.0).OP_END_FACTORY_REG(Production)
}

struct Data { int64_t rows; uint32_t perCore; uint16_t tail[2]; float gain; };
struct Info { int64_t cores = 0; };

namespace optiling {
static ge::graphStatus Tile(gert::TilingContext* context) {
    const int64_t rows = context->GetInputShape(0)->GetStorageShape().GetDim(0);
    OP_CHECK_IF(rows < 2, OP_LOGE(context->GetNodeName(), "needs 2 rows, got %ld", rows), return ge::GRAPH_FAILED);
    const int64_t cores = context->GetCompileInfo<Info>()->cores;
    Data* data = context->GetTilingData<Data>();
    data->rows = rows;
    data->perCore = rows / cores;
    data->tail[1] = rows % cores;
    if (const float* gain = context->GetAttrs()->GetFloat(0)) data->gain = *gain;
    return context->SetBlockDim(cores);
}

static ge::graphStatus Parse(gert::TilingParseContext* context) {
    context->GetCompiledInfo<Info>()->cores = platform_ascendc::PlatformAscendC(context->GetPlatformInfo()).GetCoreNumAiv();
    return ge::GRAPH_SUCCESS;
}

IMPL_OP_OPTILING(Production).Tiling(Tile).TilingParse<Info>(Parse);
}
