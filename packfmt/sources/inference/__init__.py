"""From columns and values to fields: types, stacks, classes and images."""
