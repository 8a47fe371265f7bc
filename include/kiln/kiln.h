// All of kiln.
#pragma once

#include "kiln/compile.h"
#include "kiln/dtype.h"
#include "kiln/error.h"
#include "kiln/module.h"
#include "kiln/program.h"
#include "kiln/view.h"
