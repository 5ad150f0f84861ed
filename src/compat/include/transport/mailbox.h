// Deprecated; see comm/mapped/mailbox.h.
#pragma once

#include "comm/mapped/mailbox.h"
