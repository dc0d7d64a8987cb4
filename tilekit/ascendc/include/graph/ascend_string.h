#include "../tilekit/host.h"
