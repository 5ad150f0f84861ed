// For the sources that stand on the transport and the recorder.
#include "core/text.h"
#include "core/units.h"
#include "network/topology.h"
#include "record/recorder.h"
#include "scripts/precompiled/standard.h"
#include "comm/control.h"
