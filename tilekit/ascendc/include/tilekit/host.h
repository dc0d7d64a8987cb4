// What every vendor-named header brings in. tilekit's own implementation of the interface; it holds no CANN code.
#pragma once

#include "log.h"
#include "program.h"
#include "serve.h"
#include "tiling_def.h"

// Sources count on these whichever header they include. One that has the names for itself is built bare.
#ifndef TILEKIT_BARE
#include "ops_log.h"
#include "structs.h"

namespace AscendC {
constexpr uint32_t ONE_BLK_SIZE = 32, DEFAULT_C0_SIZE = 32, BLOCK_CUBE = 16, ONE_REPEAT_BYTE_SIZE = 256;
constexpr uint32_t DEFAULT_BLK_NUM = 8, DEFAULT_BLK_STRIDE = 1, DEFAULT_REPEAT_STRIDE = 8, MAX_REPEAT_TIMES = 255;
}  // namespace AscendC
#endif
namespace AscendC {}
namespace matmul_tiling {}
