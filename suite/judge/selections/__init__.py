"""Judges outputs whose rows a top-k, a sort or an NMS has picked and put in order.

Where two scores nearly tie, either order is right, and a box at a threshold may be kept or dropped. So the
model is run many times with noise on those scores alone, which shows the choices that are open. If the
backend made only such choices, the reference is rebuilt from the same rows in the same order. The judge then
compares row with row, to its usual bounds, so a wrong row stays wrong.

This package works on NumPy arrays. `suite.sources.decisions` runs the models. Its words:

answer       the outputs of one call
alternative  an answer of the float model with noise on the scores
sample       an answer that is known to be right at the precision: a trial's, or the simulation's
table        outputs whose rows move together, such as boxes and their labels. Each output is a section of it
group        the rows of a table that one selection picks, such as one image's in a batch
pool         every row that a group has in some alternative, with the orders that they come in
"""
