#include "../../tilekit/builder.h"
