"""The measurements that docs/reference/performance.md and docs/reference/judge.md quote."""
