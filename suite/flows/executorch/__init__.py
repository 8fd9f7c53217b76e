"""The ExecuTorch flows. Runs in the warm parent (imports) and in the child."""
