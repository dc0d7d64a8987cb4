#include "../tilekit/ops_base.h"
