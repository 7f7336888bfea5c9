# SSL-GMMVC against the amount of speech. Give it CMU ARCTIC as --corpus.
base:
  system: linear_baselines.converter.Baseline
  system.method: gmm
  protocol.utterances: 4
  protocol.fit_utterances: [10, 50, 300]
runs:
  - {name: full, system.components: [1, 2, 4]}
  - {name: diagonal components=2, system.covariance: diagonal, system.components: 2}
