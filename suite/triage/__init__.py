"""Turns a run's failures into a few minimal, verified bug reports. No module here imports torch.

`pipeline` takes the failures through these steps:

1. `failures` finds each failing pair's case again, and `locate` reduces its graph to a culprit.
2. `group` joins the failures that `identity` shows to be one fault. Each group becomes a `Finding`.
3. `investigate` has `examine` run experiments on a finding's reduced model, and `rules` judge them.
   Among the experiments, `leave_out` drops parts of the lowering, and `nearest` varies the model.
4. `merge` splits the findings that hold several faults, and joins those that one fix would close.
5. `confirm` looks for a workaround, and writes and verifies a repro script.
6. `draft` writes the issue, and `index` writes README.md and findings.json.

`stored` recognises the failures of earlier findings, and `recheck` runs their scripts again.
"""
