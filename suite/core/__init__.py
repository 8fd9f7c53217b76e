"""What every layer uses: errors, files, the `@case` decorator, and facts of this machine and of torch."""
