# As squad_whole_dev.yaml, at a size for a CPU. The encoder was fine-tuned on SNLI and MultiNLI, and never on SQuAD.
extends: squad_whole_dev.yaml
model_name_or_path: cross-encoder/nli-deberta-v3-xsmall
output_dir: runs/squad_linear_cpu
max_train_samples: 12000
max_eval_samples: 1200
num_train_epochs: 1
per_device_train_batch_size: 16
learning_rate: 1e-4
head_learning_rate: 1e-3
progressive_freezing: true
save_strategy: steps
save_steps: 100
