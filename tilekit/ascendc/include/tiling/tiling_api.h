#include "../tilekit/matmul.h"
#include "../tilekit/mc2.h"
