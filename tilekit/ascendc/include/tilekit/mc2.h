// The settings of a collective that is fused into a kernel (MC2). The vendor does not publish their bytes, so they
// take their room in the tiling data and stay zero.
#pragma once

#include "host.h"
#include "structs.h"

namespace AscendC {

class Mc2CcTilingConfig {
 public:
  Mc2CcTilingConfig(const std::string &, uint32_t, const std::string &, uint32_t = 0, uint8_t = 0, uint8_t = 0,
                    uint8_t = 0) {}
  uint32_t GetTiling(tiling::Mc2InitTiling &settings) { return Blank(settings); }
  uint32_t GetTiling(tiling::Mc2CcTiling &settings) { return Blank(settings); }
#define TILEKIT_UNUSED_SETTER(Name) template <typename... Values> uint32_t Name(const Values &...) { return 0; }
  TILEKIT_UNUSED_SETTER(SetOpType)
  TILEKIT_UNUSED_SETTER(SetGroupName)
  TILEKIT_UNUSED_SETTER(SetAlgConfig)
  TILEKIT_UNUSED_SETTER(SetReduceType)
  TILEKIT_UNUSED_SETTER(SetStepSize)
  TILEKIT_UNUSED_SETTER(SetSkipLocalRankCopy)
  TILEKIT_UNUSED_SETTER(SetSkipBufferWindowCopy)
  TILEKIT_UNUSED_SETTER(SetDebugMode)
  TILEKIT_UNUSED_SETTER(SetQueueNum)
  TILEKIT_UNUSED_SETTER(SetCommBlockNum)
  TILEKIT_UNUSED_SETTER(SetCommEngine)
#undef TILEKIT_UNUSED_SETTER

 private:
  template <typename Settings>
  static uint32_t Blank(Settings &settings) {
    TILEKIT_LOG(2, "Mc2CcTilingConfig", "tilekit leaves the collective's settings zero, so no device can use them.");
    settings = Settings();
    return 0;
  }
};

}  // namespace AscendC

using AscendC::tiling::Mc2CcTiling;
using AscendC::tiling::Mc2InitTiling;
