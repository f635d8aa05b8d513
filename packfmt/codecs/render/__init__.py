"""From stored images to the pixels of a batch: the plan, the core's path and the reference path."""
