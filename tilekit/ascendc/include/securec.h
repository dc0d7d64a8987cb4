#include "tilekit/standard.h"
