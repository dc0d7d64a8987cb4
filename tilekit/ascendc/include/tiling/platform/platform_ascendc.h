#include "../../tilekit/host.h"
