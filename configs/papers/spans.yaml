# Hulburd and Gupta, "Exploring Neural Net Augmentation to BERT for Question Answering on SQUAD 2.0" (arXiv:1908.01767):
# the settings that its experiments share. A tenth of the training file is held out, to stop on and to tune the threshold;
# the official dev file is the test. It reads the Hub, or the official files under --data_dir; the splits are the same.
model_name_or_path: google-bert/bert-base-uncased
recipe: plain
output_dir: runs/spans

validation_fraction: 0.1
eval_strategy: steps
eval_steps: 1000
metric_for_best_model: loss
load_best_model_at_end: true
calibrate: true

# Not in the paper. The rate, length, stride and filter sizes are those of the authors' code; the rest are our guesses.
learning_rate: 5e-5
head_learning_rate: 5e-5
max_seq_length: 384
doc_stride: 128
num_train_epochs: 3
lr_scheduler_type: linear
warmup_steps: 0.1
weight_decay: 0.01
adam_epsilon: 1e-6
max_grad_norm: 1
early_stopping_patience: 3

tasks:
  squad:
    kind: span
    dataset_name: rajpurkar/squad_v2
    test_split: validation
    local:
      train_file: train-v2.0.json
      test_file: dev-v2.0.json
