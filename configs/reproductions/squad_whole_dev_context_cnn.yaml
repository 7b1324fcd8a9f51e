# The contextualized CNN on the encoder that squad_whole_dev.yaml has trained, frozen.
extends: squad_whole_dev.yaml
model_name_or_path: runs/squad_linear
output_dir: runs/squad_context_cnn
span_head: context_cnn
fresh_heads: true
freeze_encoder: true
cache_features: false  # one epoch reads each window once
num_train_epochs: 1
head_learning_rate: 1e-3
