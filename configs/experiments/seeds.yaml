# The bundled model under two seeds, for a pairs file too short to score once. Give it --pairs.
runs:
  - {name: zero-shot, seed: [0, 1]}
