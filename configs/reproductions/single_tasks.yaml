# The first paper's single-task models for SST and STS, with its settings, stopped after 3 of its 10 epochs.
extends: ../papers/unified.yaml
output_dir: runs/single_tasks
num_train_epochs: 3

sweep:
  runs:
    sst: {only_tasks: [sentiment]}
    sts: {only_tasks: [similarity]}
  published:
    sst: {sentiment_accuracy: 0.510}
    sts: {similarity_pearson: 0.865}
