# The second paper's four heads on frozen BERT-base. Pass --data_dir with SQuAD 2.0's dev set split by article.
extends: ../papers/spans.yaml
output_dir: runs/spans_frozen
freeze_encoder: true
per_device_train_batch_size: 32
data_seed: 42  # one held-out split, so that the encoder runs once for all seeds

# A fifteenth of the paper's questions makes few steps, so the heads take a higher rate and are scored after each epoch.
head_learning_rate: 1e-3
eval_strategy: epoch
eval_steps: null

tasks:
  squad:
    local: {train_file: train.json, test_file: validation.json}

sweep:
  seeds: [1, 2, 3]
  runs:
    linear: {span_head: linear}
    cnn: {span_head: cnn, head_options: {residual: false}}
    context_cnn: {span_head: context_cnn, head_options: {residual: false}}
    lstm: {span_head: lstm, head_options: {residual: false}}
  metrics: [predict_untuned_exact, predict_untuned_f1, predict_exact, predict_f1, predict_HasAns_f1, predict_NoAns_f1, loss]
