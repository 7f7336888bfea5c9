# The bundled model as users meet it. Give it --pairs.
runs:
  - name: zero-shot
  - {name: reference of 3 s, protocol.reference_seconds: 3}
  - {name: adapted, system.adapt: true}
  - {name: priors alone, system.steps: 0}
  - {name: bfloat16, system.precision: bfloat16}
