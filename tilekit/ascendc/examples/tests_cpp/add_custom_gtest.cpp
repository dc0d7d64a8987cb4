// AddCustom's tiling under GoogleTest: whatever the length, six tiles must fit UB.
#include <gtest/gtest.h>

#include "tiling/context/context_builder.h"
#include "tiling/platform/platform_ascendc.h"

struct Saved {
    uint32_t totalLength, tileNum;
};

class AddCustom : public testing::TestWithParam<int64_t> {};

TEST_P(AddCustom, TilesFitUb) {
    const int64_t length = GetParam();
    gert::StorageShape shape = {{length}, {length}};
    auto data = gert::TilingData::CreateCap(4096);
    auto workspace = gert::ContinuousVector::Create<size_t>(16);
    auto holder = context_ascendc::ContextBuilder()
                      .NodeIoNum(2, 1)
                      .AddInputTd(0, ge::DT_FLOAT16, ge::FORMAT_ND, ge::FORMAT_ND, shape)
                      .AddInputTd(1, ge::DT_FLOAT16, ge::FORMAT_ND, ge::FORMAT_ND, shape)
                      .AddOutputTd(0, ge::DT_FLOAT16, ge::FORMAT_ND, ge::FORMAT_ND, shape)
                      .TilingData(data.get())
                      .Workspace(reinterpret_cast<gert::ContinuousVector*>(workspace.get()))
                      .AddPlatformInfo("Ascend910B1")
                      .BuildTilingContext();
    auto* context = holder->GetContext<gert::TilingContext>();

    context_ascendc::OpTilingRegistry registry;
    ASSERT_TRUE(registry.LoadTilingLibrary("./liboptiling.so"));
    ASSERT_EQ(registry.GetTilingFunc("AddCustom")(context), ge::GRAPH_SUCCESS);

    const auto* saved = static_cast<const Saved*>(context->GetRawTilingData()->GetData());
    uint64_t ub = 0;
    platform_ascendc::PlatformAscendC(context->GetPlatformInfo()).GetCoreMemSize(platform_ascendc::CoreMemType::UB, ub);
    const uint64_t tileBytes = 2 * length / context->GetBlockDim() / saved->tileNum;
    EXPECT_EQ(saved->totalLength, length);
    EXPECT_LE(6 * tileBytes, ub);
}

INSTANTIATE_TEST_SUITE_P(Lengths, AddCustom, testing::Values(64, 16384, 100000000));
