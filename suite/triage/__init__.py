"""From a run's failures to a few minimal, verified bug reports. Only `child` imports torch."""
