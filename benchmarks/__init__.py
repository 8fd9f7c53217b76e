"""Measurements that docs/performance.md and docs/judge.md quote."""
