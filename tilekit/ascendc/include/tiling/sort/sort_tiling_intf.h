#include "../../tilekit/helpers.h"
