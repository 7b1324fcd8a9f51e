# SQuAD 2.0's whole dev file, from RoBERTa-base. Pass --data_dir with the folder of the SQuAD files. It needs a GPU.
extends: ../papers/spans.yaml
model_name_or_path: FacebookAI/roberta-base
output_dir: runs/squad_linear
num_train_epochs: 2
per_device_train_batch_size: 64

# Whole articles are held out, and tune the threshold. The last weights are kept.
validation_fraction: 0.04
group_column: title
eval_strategy: "no"
eval_steps: null
metric_for_best_model: null
load_best_model_at_end: false
early_stopping_patience: null

tasks:
  squad:
    local: {train_file: train-roundtrip.json, test_file: dev-v2.0.json}
