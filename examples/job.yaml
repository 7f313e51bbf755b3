# allot submit examples/job.yaml --follow
name: resumable-example
command: [python3, resumable.py]
workdir: .          # this file's folder
gpus: 2
min_runtime: 30m    # protected for this long
grace: 1m           # time to save a checkpoint
env:
  STEPS: 5
