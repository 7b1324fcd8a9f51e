extends: squad_whole_dev.yaml
model_name_or_path: FacebookAI/roberta-large
output_dir: runs/squad_linear_large
learning_rate: 2e-5
