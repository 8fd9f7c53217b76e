"""One process a job: a worker asks its warm parent to fork a child, and watches that child end."""
