// The version of these headers, for C and C++. The build reads it from here.
#ifndef KILN_VERSION_H
#define KILN_VERSION_H

// NOLINTBEGIN(modernize-macro-to-enum): they are for #if
#define KILN_VERSION_MAJOR 0
#define KILN_VERSION_MINOR 2
#define KILN_VERSION_PATCH 0
// NOLINTEND(modernize-macro-to-enum)

#define KILN_VERSION "0.2.0"

#endif
