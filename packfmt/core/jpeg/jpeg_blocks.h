// Decoding a rectangle of a JPEG's MCUs into one plane for each component.
#pragma once

#include "jpeg/planes.h"
#include "jpeg/seek_table.h"

// Call this once for new memory, and then `prepare_huffman` for each image.
void prepare_streams(Streams *streams);

// Fails if the scan is damaged or the table is not this image's, as far as the decoded part shows it.
bool decode_blocks(const Kernels *kernels, Streams *streams, const Jpeg *jpeg, const SeekTable *table, Rectangle mcus,
                   const Plane *planes);
