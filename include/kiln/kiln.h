// All of kiln.
#pragma once

#include "kiln/builder.h"
#include "kiln/check.h"
#include "kiln/compile.h"
#include "kiln/control.h"
#include "kiln/device.h"
#include "kiln/dtype.h"
#include "kiln/error.h"
#include "kiln/library.h"
#include "kiln/module.h"
#include "kiln/ops.h"
#include "kiln/program.h"
#include "kiln/schedule.h"
#include "kiln/serving.h"
#include "kiln/tune.h"
#include "kiln/version.h"
#include "kiln/view.h"
