// How the teams of teams.cpp are formed. Choosing is kept apart from writing, which only obeys.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "gpu/choose/job.h"

namespace kiln::gpu {

// Loops are named by their position in a stage, and listed with the fastest last.
struct NestLayout {
  const passes::Nest* nest;
  std::vector<int> parallel;  // of its own
  std::vector<int> reduced;
  int width = 1;  // of a run
  // If the rows of this access start anywhere, runs start where it is aligned, and the points at
  // either end go one by one.
  std::optional<Touch> aligned = {};
  bool runs_along_reduction = false;
  int sharers = 1;                             // the threads that work on one result
  const passes::Stage* shared_scan = nullptr;  // if those work on a running total
  bool is_serial = false;  // whether its reduced loops had to stay with one thread
};

struct TeamLayout {
  bool is_by_columns = false;  // whether runs lie along the last of `shared`
  std::vector<int> shared;
  int width = 1;
  int peeled_width = 1;  // for nests that align their rows
  int team = 1;
  int threads = kWorkgroup;
  std::vector<NestLayout> nests;
};

// One layout or, where dynamic sizes matter, one for each kind of call.
std::vector<std::pair<Job, TeamLayout>> choose_team_layouts(const Job& job);

}  // namespace kiln::gpu
