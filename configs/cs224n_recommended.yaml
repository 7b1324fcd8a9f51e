# SST, Quora and STS with one question head on BERT-base. Pass --data_dir with the folder of the CS224N files.
extends: papers/unified_qa_head.yaml
output_dir: runs/cs224n_recommended
num_train_epochs: 2

# So short a run takes a higher rate that falls to zero, and keeps its last weights. Larger batches save time.
per_device_train_batch_size: 32
learning_rate: 5e-5
head_learning_rate: 5e-5
lr_scheduler_type: linear
warmup_steps: 0.06
max_grad_norm: 1
eval_strategy: "no"
load_best_model_at_end: false
save_strategy: steps
save_steps: 400

tasks:
  paraphrase: {max_train_samples: 20000}
