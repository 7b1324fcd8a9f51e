# The second paper's tables: four heads, frozen and fine-tuned.
extends: spans.yaml
output_dir: runs/span_heads

sweep:
  runs:
    frozen linear: &frozen {freeze_encoder: true, per_device_train_batch_size: 32}
    frozen cnn: {<<: *frozen, span_head: cnn, head_options: &cnn {widths: [10, 6], residual: false}}
    frozen context_cnn:
      <<: *frozen
      span_head: context_cnn
      head_options: &context_cnn {generator_width: 5, filters: 4, filter_width: 6, residual: false}
    frozen lstm: {<<: *frozen, span_head: lstm, head_options: &lstm {units: 256, residual: false}}
    tuned linear: &tuned {per_device_train_batch_size: 4}
    tuned cnn: {<<: *tuned, span_head: cnn, head_options: *cnn}
    tuned context_cnn: {<<: *tuned, span_head: context_cnn, head_options: *context_cnn}
    tuned lstm: {<<: *tuned, span_head: lstm, head_options: *lstm}
  metrics: [predict_untuned_exact, predict_untuned_f1, predict_exact, predict_f1, predict_HasAns_f1, predict_NoAns_f1, loss]
  published:
    frozen linear:
      {predict_untuned_exact: 0.22, predict_untuned_f1: 3.89, predict_exact: 13.5, predict_f1: 15.2}
    frozen cnn:
      {predict_untuned_exact: 3.77, predict_untuned_f1: 8.86, predict_exact: 21.22, predict_f1: 26.3}
    frozen context_cnn:
      {predict_untuned_exact: 18.2, predict_untuned_f1: 25.4, predict_exact: 50.27, predict_f1: 51.79}
    frozen lstm:
      {predict_untuned_exact: 50.07, predict_untuned_f1: 50.72, predict_exact: 50.07, predict_f1: 50.72}
    tuned linear:
      {predict_untuned_exact: 3.28, predict_untuned_f1: 7.51, predict_exact: 50.07, predict_f1: 50.07,
       predict_HasAns_f1: 0.05, predict_NoAns_f1: 99.95}
    tuned cnn:
      {predict_untuned_exact: 0.68, predict_untuned_f1: 0.68, predict_exact: 17.48, predict_f1: 17.48,
       predict_HasAns_f1: 34.67, predict_NoAns_f1: 0.35}
    tuned context_cnn:
      {predict_untuned_exact: 42.99, predict_untuned_f1: 47.87, predict_exact: 66.67, predict_f1: 70.09,
       predict_HasAns_f1: 64.85, predict_NoAns_f1: 75.32}
    tuned lstm:
      {predict_untuned_exact: 50.02, predict_untuned_f1: 50.02, predict_exact: 50.01, predict_f1: 50.1,
       predict_HasAns_f1: 0.198, predict_NoAns_f1: 99.86}
