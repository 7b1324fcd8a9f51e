# SST, Quora and STS in one small encoder. Pass --data_dir with the folder of the CS224N files.
model_name_or_path: sentence-transformers/all-MiniLM-L6-v2
output_dir: runs/cs224n_minilm
num_train_epochs: 3
mixing_temperature: 2  # STS, the smallest task, needs more steps than its size would give it
max_seq_length: 128

tasks:
  sentiment:
    kind: classification
    train_file: ids-sst-train.csv
    validation_file: ids-sst-dev.csv
    text_columns: [sentence]
    label_column: sentiment
    question: "Does it have the sentiment score of #{label}?"
  paraphrase:
    kind: binary
    train_file: quora-train.csv
    validation_file: quora-dev.csv
    text_columns: [sentence1, sentence2]
    label_column: is_duplicate
    question: Is it a paraphrase?
    max_train_samples: 20000
  similarity:
    kind: regression
    range: [0, 5]
    train_file: sts-train.csv
    validation_file: sts-dev.csv
    text_columns: [sentence1, sentence2]
    label_column: similarity
    question: What is the similarity score?
