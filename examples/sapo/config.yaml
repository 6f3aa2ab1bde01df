extends: quickstart
description: The quickstart with SAPO's loss.
algorithm:
  loss: sapo.py:sapo
  aggregation: sequence_mean
  args: {tau_positive: 1.0, tau_negative: 1.05}
train:
  updates_per_step: 2  # with one, every ratio is 1 and the gate has nothing to do
