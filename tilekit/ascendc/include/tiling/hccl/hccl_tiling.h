#include "../../tilekit/mc2.h"
