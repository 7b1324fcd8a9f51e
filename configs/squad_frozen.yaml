# A new span head over the frozen features of a model that already answers questions.
# Pass --data_dir with a folder of SQuAD files, and --span_head linear, cnn, lstm or context_cnn.
model_name_or_path: deepset/tinyroberta-squad2
output_dir: runs/squad_frozen
freeze_encoder: true
fresh_heads: true
num_train_epochs: 2

tasks:
  squad:
    kind: span
    train_file: train.json
    validation_file: validation.json
