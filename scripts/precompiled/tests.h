#include <gmock/gmock.h>

#include "scripts/precompiled/base.h"
