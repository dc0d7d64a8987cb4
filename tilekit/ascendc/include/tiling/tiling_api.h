#include "../tilekit/matmul.h"
