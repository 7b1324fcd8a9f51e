# The contextualized CNN on the encoder that squad_whole_dev_cpu.yaml has trained, frozen.
extends: squad_whole_dev_cpu.yaml
model_name_or_path: runs/squad_linear_cpu
output_dir: runs/squad_context_cnn_cpu
span_head: context_cnn
fresh_heads: true
freeze_encoder: true
progressive_freezing: false
max_train_samples: 2400
num_train_epochs: 2
