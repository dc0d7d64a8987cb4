// The library's structs as a kernel sees them, for plain tiling structs that host and kernel share.
#pragma once

#include "../tilekit/structs.h"

#define TILEKIT_EACH(Name, FIELDS) using AscendC::tiling::Name;
TILEKIT_LIBRARY_STRUCTS(TILEKIT_EACH)
#undef TILEKIT_EACH
using AscendC::tiling::Mc2CcTiling;
using AscendC::tiling::Mc2InitTiling;
