#include "tilekit/host.h"
#include "tilekit/slog.h"
