"""From shuffled samples to finished batches."""
