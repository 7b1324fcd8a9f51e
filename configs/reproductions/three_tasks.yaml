# The first paper's two multi-task models, on 20,000 Quora rows for 2 epochs, where it has 141,506 rows and 10.
extends: ../papers/unified.yaml
output_dir: runs/three_tasks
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

sweep:
  runs:
    multi_head: {architecture: multi_head}
    qa_head: {architecture: qa_head, question_layout: separate}
  published:
    multi_head: {sentiment_accuracy: 0.518, paraphrase_accuracy: 0.892, similarity_pearson: 0.858, overall: 0.756}
    qa_head: {sentiment_accuracy: 0.524, paraphrase_accuracy: 0.886, similarity_pearson: 0.853, overall: 0.754}
