# How much freedom LinearVC's map needs. Give it --corpus.
base:
  system: linear_baselines.converter.Baseline
  protocol.reference_seconds: 160
  protocol.targets: 1
  protocol.utterances: 1
runs:
  - system.method: [linear, orthogonal, bias]
  - {name: factorised, system.method: factorised, system.rank: [4, 16, 100, 400]}
