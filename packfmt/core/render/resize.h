// From a job's view to its place: copied, or resized in the way that its pixels need.
#pragma once

#include "render/job.h"

// Starts as zeros, and serves one job after another.
typedef struct {
    FilterCache across, down;
    Scratch rows;
} Resizer;

// The view must not be empty.
Status resize(Resizer *resizer, const Job *job);

void free_resizer(Resizer *resizer);
