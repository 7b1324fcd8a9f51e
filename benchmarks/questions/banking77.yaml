# 77 intents. A tenth of the training file is held out to choose the checkpoint; the test file chooses nothing.
model_name_or_path: sentence-transformers/all-MiniLM-L6-v2
num_train_epochs: 3

tasks:
  intent:
    train_file: banking77/train.csv
    text_columns: [text]
    label_column: category
    question: Is it about {label}?
