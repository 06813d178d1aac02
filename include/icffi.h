// The one header that a kernel file includes.
#pragma once

#include "icffi/abi.h"
#include "icffi/arrays.h"
#include "icffi/bare.h"
#include "icffi/exports.h"
#include "icffi/generic.h"
#include "icffi/geometry.h"
#include "icffi/handle.h"
#include "icffi/kernel.h"
#include "icffi/launch.h"
#include "icffi/parameters.h"
#include "icffi/platform.h"
#include "icffi/portable.h"
#include "icffi/scratch.h"
#include "icffi/status.h"

#ifdef ICFFI_DEBUG
#include "icffi/index_report.h"
#endif
