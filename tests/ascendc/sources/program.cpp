// The calls of the vendor's pages and the whole builder, in a plain main. It prints what it finds, a name to a line.
#include "tiling/context/context_builder.h"
#include "tiling/tiling_api.h"

#define SHOW(name, value) std::cout << name << "=" << (value) << "\n"
using context_ascendc::ContextBuilder;

static uint32_t RoundSpace(gert::TilingContext *context) {
    uint32_t most = 7, least = 7;
    const platform_ascendc::PlatformAscendC platform(context->GetPlatformInfo());
    AscendC::GetRoundMaxMinTmpSize(platform, ge::Shape({1024}), 2, false, most, least);
    return most;
}

static ge::graphStatus Power(gert::TilingContext *context) {
    uint32_t most = 0, least = 0;
    const ge::Shape shape({context->GetInputShape(0)->GetStorageShape().GetShapeSize()});
    AscendC::GetPowerMaxMinTmpSize(shape, shape, false, 2, false, most, least);  // this one takes no platform
    return context->SetTilingKey(most);
}
IMPL_OP_OPTILING(Linked).Tiling(Power);

static std::shared_ptr<context_ascendc::KernelRunContextHolder> On(const char *chip, int64_t length = 1024) {
    return ContextBuilder().NodeIoNum(1, 0).AddInputTd(0, ge::DT_FLOAT16, ge::FORMAT_ND, ge::FORMAT_ND, {{length}, {length}})
        .AddPlatformInfo(chip).BuildTilingContext();
}

template <typename Call> std::string Thrown(Call call) {
    try { call(); } catch (const std::exception &error) { return error.what(); }
    return "nothing";
}

static void Pages() {
    const ge::Shape tile(std::vector<int64_t>{1024, 320});
    const uint32_t space = AscendC::GetLogSoftMaxMaxTmpSize(tile, 4, false);
    optiling::LogSoftMaxTiling split;
    AscendC::LogSoftMaxTilingFunc(tile, 4, space, split);
    SHOW("log_softmax", std::to_string(space) + " " + std::to_string(split.get_splitM()));

    AscendC::SortConfig config;
    config.isDescend = true;
    uint32_t most = 0, least = 0;
    AscendC::GetSortMaxMinTmpSize(ge::Shape({1024}), ge::DT_UINT32, ge::DT_UINT32, false, config, most, least);
    SHOW("sort", std::to_string(most) + " " + std::to_string(least));

    using namespace matmul_tiling;
    const auto holder = On("Ascend910B1");
    MatmulApiTiling tiler(platform_ascendc::PlatformAscendC(holder->GetContext<gert::TilingContext>()->GetPlatformInfo()));
    tiler.SetAType(TPosition::GM, CubeFormat::ND, DataType::DT_FLOAT16);
    tiler.SetBType(TPosition::GM, CubeFormat::ND, DataType::DT_FLOAT16);
    tiler.SetShape(1024, 1024, 1024);
    tiler.SetBias(true);
    optiling::TCubeTiling cube;
    SHOW("matmul", tiler.GetTiling(cube));
    SHOW("cube", std::to_string(cube.get_singleCoreK()) + " " + std::to_string(cube.get_isBias()));
    tiler.SetAType(TPosition::GM, CubeFormat::ND, DataType::DT_INT8);
    tiler.SetBType(TPosition::GM, CubeFormat::ND, DataType::DT_INT8);
    tiler.SetCType(TPosition::GM, CubeFormat::ND, DataType::DT_FLOAT16);
    tiler.SetBias(false);
    tiler.SetDequantType(DequantType::TENSOR);
    SHOW("scaled", tiler.GetTiling(cube));
    SHOW("refusal", Thrown([&] { tiler.SetSparse(true); }));
}

static void Chips() {
    const auto first = On("Ascend910B1"), second = On("Ascend310P3"), third = On("Ascend950PR");
    const context_ascendc::TilingFunc tile = context_ascendc::OpTilingRegistry().GetTilingFunc("Linked");
    std::string found;
    for (const auto &holder : {first, second, third}) {
        gert::TilingContext *context = holder->GetContext<gert::TilingContext>();
        tile(context);
        found += std::to_string(context->GetTilingKey()) + "/" + std::to_string(RoundSpace(context)) + " ";
    }
    SHOW("chips", found);
    SHOW("named", platform_ascendc::PlatformAscendCManager::GetInstance("Ascend310P3")->GetCoreNum());
    fe::PlatformInfo file;
    fe::OptionalInfo optional;
    fe::PlatformInfoManager::Instance().GetPlatformInfoWithOutSocVersion(file, optional);
    SHOW("file", file.str_info.short_soc_version + " " + std::to_string(file.ai_core_spec.ub_size / sizeof(half)));
    SHOW("unknown", On("Ascendxxxyy")->GetContext<gert::TilingContext>()->GetPlatformInfo() == nullptr);
    SHOW("empty", On("Ascend910B1", 0) == nullptr);
    SHOW("missing", context_ascendc::OpTilingRegistry().LoadTilingLibrary("nowhere.so"));
}

static void Values() {
    float halves[] = {1.5f, -2.0f};
    const auto holder = ContextBuilder().NodeIoNum(2, 0).IrInstanceNum({0, 1})
        .AddInputTd(0, ge::DT_FLOAT16, ge::FORMAT_ND, ge::FORMAT_ND, {{2}, {2}}, halves)
        .AddAttr("axis", int64_t(-1)).AddAttr("gain", 0.5f).AddAttr("on", true).AddAttr("mode", std::string("sum"))
        .AddAttr("pads", std::vector<int64_t>{3, 4}).AddAttr("rows", std::vector<std::vector<int64_t>>{{1}, {2, 5}})
        .BuildTilingContext();
    const gert::TilingContext *context = holder->GetContext<gert::TilingContext>();
    const gert::RuntimeAttrs *attrs = context->GetAttrs();
    SHOW("absent", context->GetOptionalInputTensor(0) == nullptr);
    SHOW("half", context->GetRequiredInputTensor(1)->GetData<uint16_t>()[1]);
    std::cout << "attrs=" << *attrs->GetAttrPointer<int32_t>(0) << " " << *attrs->GetFloat(1) << " " << *attrs->GetBool(2)
              << " " << attrs->GetStr(3) << " " << attrs->GetListInt(4)->GetData()[1] << " "
              << static_cast<const int64_t *>(attrs->GetListListInt(5)->Get(1)->GetData())[1] << "\n";
    SHOW("misread", Thrown([&] { attrs->GetFloat(0); }));

    int info = 0;
    char json[] = "{\"cores\": 8}";
    const auto parsing = ContextBuilder().Inputs({json}).Outputs({&info}).BuildKernelRunContext();
    *parsing->GetContext<gert::TilingParseContext>()->GetCompiledInfo<int>() = 8;
    SHOW("parse", parsing->GetContext<gert::TilingParseContext>()->GetCompiledJson() + std::to_string(info));
}

int main() {
    Pages();
    Chips();
    Values();
}
