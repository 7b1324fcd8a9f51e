extends: three_tasks_roberta.yaml
model_name_or_path: FacebookAI/roberta-large
output_dir: runs/three_tasks_roberta_large
num_train_epochs: 3
learning_rate: 2e-5
