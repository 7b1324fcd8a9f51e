# The first paper's Tables 2 and 3 at a reduced size: MiniLM, 3,000 training rows of each task, 2 epochs.
extends: ../papers/unified_qa_head.yaml
model_name_or_path: sentence-transformers/all-MiniLM-L6-v2
output_dir: runs/ablations
num_train_epochs: 2
learning_rate: 1e-4
head_learning_rate: 1e-4
lr_scheduler_type: linear
warmup_steps: 0.06
max_train_samples: 3000
max_eval_samples: 3000

tasks:
  paraphrase: {max_train_samples: 3000}

sweep:
  seeds: [1, 2]
  runs:
    weight 1: {tasks.sentiment.positive_weight: 1}
    weight 2: {tasks.sentiment.positive_weight: 2}
    weight 4, no extra layer: {}
    1 extra layer: {head_layers: 1}
    2 extra layers: {head_layers: 2}
  published:
    weight 1: {sentiment_accuracy: 0.510, paraphrase_accuracy: 0.884, similarity_pearson: 0.862, overall: 0.752}
    weight 2: {sentiment_accuracy: 0.516, paraphrase_accuracy: 0.886, similarity_pearson: 0.852, overall: 0.751}
    weight 4, no extra layer: {sentiment_accuracy: 0.524, paraphrase_accuracy: 0.886, similarity_pearson: 0.853, overall: 0.754}
    1 extra layer: {sentiment_accuracy: 0.519, paraphrase_accuracy: 0.888, similarity_pearson: 0.857, overall: 0.755}
    2 extra layers: {sentiment_accuracy: 0.510, paraphrase_accuracy: 0.884, similarity_pearson: 0.862, overall: 0.752}
