# As three_tasks_roberta.yaml, at a size for a CPU. The encoder was fine-tuned on SNLI and MultiNLI, and never on Quora.
extends: three_tasks_roberta.yaml
model_name_or_path: cross-encoder/nli-deberta-v3-xsmall
output_dir: runs/three_tasks_cpu
question_layout: shared
num_train_epochs: 2
learning_rate: 1e-4
head_learning_rate: 2e-4
save_steps: 200
