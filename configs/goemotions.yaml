# 28 emotions, any number to a comment (Demszky et al. 2020). Pass --data_dir with the folder of its TSV files.
model_name_or_path: sentence-transformers/all-MiniLM-L6-v2
output_dir: runs/goemotions

kind: multi_label
train_file: train.tsv
validation_file: dev.tsv
column_names: [text, labels, id]
max_train_samples: 10000
labels: [
  admiration, amusement, anger, annoyance, approval, caring, confusion, curiosity, desire, disappointment,
  disapproval, disgust, embarrassment, excitement, fear, gratitude, grief, joy, love, nervousness, optimism,
  pride, realization, relief, remorse, sadness, surprise, neutral]
