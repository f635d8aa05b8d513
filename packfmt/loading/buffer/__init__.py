"""From the disk to shuffled samples in memory."""
