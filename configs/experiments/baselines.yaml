# The three baselines at their defaults, with 2.7 minutes of each speaker. Give it --corpus.
base:
  system: linear_baselines.converter.Baseline
  protocol.reference_seconds: 162
  protocol.source_seconds: 162
  protocol.targets: 1
  protocol.utterances: 5
runs:
  - system.method: [linear, gmm, knn]
