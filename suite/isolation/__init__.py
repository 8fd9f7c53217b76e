"""Runs each job in a process of its own, so that a crash, a hang or a leak ends only that job.

Three processes take part:

- The *worker* wants the job done. It uses `launcher` to start the job, and `watch` to see it end.
- The *warm parent* (`server`) has already imported torch and the frameworks. It forks one child for each job.
- The *child* (`child`) does the job, and sends what it learns to the worker as it goes.

No process may outlive the one that started it, even after `kill -9`. So the warm parent and the child each
hold a *lifeline*: a pipe whose other end only the worker holds. When the worker closes that end or dies,
the kernel signals them.
"""
