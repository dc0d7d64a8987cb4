#include "../tilekit/prototype.h"
