#include "../../tilekit/matmul.h"
