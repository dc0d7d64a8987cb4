#include "../../tilekit/tmp_sizes.h"
