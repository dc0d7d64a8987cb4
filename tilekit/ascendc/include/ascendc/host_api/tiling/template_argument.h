#include "../../../tilekit/template_argument.h"
