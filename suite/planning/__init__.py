"""From the options of a run to the pairs that it selects. Runs in the controller."""
