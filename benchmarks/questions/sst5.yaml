# Five grades of sentiment, asked as the paper asks them. The last epoch is scored, so the dev file chooses nothing.
model_name_or_path: sentence-transformers/all-MiniLM-L6-v2
architecture: qa_head
num_train_epochs: 2
eval_strategy: "no"
save_strategy: "no"

tasks:
  sentiment:
    train_file: cs224n/ids-sst-train.csv
    validation_file: cs224n/ids-sst-dev.csv
    text_columns: [sentence]
    label_column: sentiment
    question: "Does it have the sentiment score of #{label}?"
