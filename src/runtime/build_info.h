// How this program was built.
#pragma once

#include <string>

#include "core/attributes.h"

namespace synclab {

std::string version_line();
Attributes build_facts();

}  // namespace synclab
