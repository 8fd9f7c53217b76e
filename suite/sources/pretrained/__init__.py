"""Turns an `hf:` target and its raw data into a subject. Every module here runs in a child.

download      from a name on the hub to a folder on disk
checkpoint    from that folder to a model and its processor
samples       reads --data, and splits it into calibration samples and judged samples
built_in      the samples that are used where there is no --data
inputs        from a raw sample to the model's inputs, at one fixed size
task          what a task is, and how its answers are counted
tasks         which task a model has. `labels`, `embeddings`, `detections` and `transcripts` hold them
subject       the model under test, with its task
target        the two entry points, which put these steps together
"""
