#include "../tilekit/slog.h"
