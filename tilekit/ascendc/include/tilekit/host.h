// What every vendor-named header brings in. tilekit's own implementation of the interface; it holds no CANN code.
#pragma once

#include "log.h"
#include "serve.h"
#include "tiling_def.h"
