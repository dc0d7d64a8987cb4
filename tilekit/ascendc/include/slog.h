#include "tilekit/slog.h"
