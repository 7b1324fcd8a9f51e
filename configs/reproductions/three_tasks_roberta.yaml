# SST, all of Quora and STS with one question head on RoBERTa-base. Pass --data_dir with the folder of the CS224N files.
# It needs a GPU.
extends: ../cs224n_recommended.yaml
model_name_or_path: FacebookAI/roberta-base
output_dir: runs/three_tasks_roberta
num_train_epochs: 4
per_device_train_batch_size: 64
learning_rate: 4e-5
head_dropout: 0.1
save_steps: 2000

tasks:
  paraphrase: {max_train_samples: null}
