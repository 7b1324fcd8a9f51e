# The same four heads, with MiniLM fine-tuned under them.
extends: spans_frozen.yaml
model_name_or_path: sentence-transformers/all-MiniLM-L6-v2
output_dir: runs/spans_tuned
freeze_encoder: false
per_device_train_batch_size: 8
learning_rate: 1e-4
num_train_epochs: 2

sweep:
  seeds: [1]
