# Four support-desk tasks on one small encoder. README.md describes the data.
model_name_or_path: sentence-transformers/all-MiniLM-L6-v2
architecture: multi_head  # qa_head answers each task's question with one shared head
output_dir: runs/demo

num_train_epochs: 10
learning_rate: 1.0e-4
per_device_train_batch_size: 16

tasks:
  team:
    kind: classification
    train_file: tickets_train.csv
    validation_file: tickets_validation.csv
    test_file: new_tickets.csv
    text_columns: [text]
    label_column: team
    question: "Is this a ticket for the {label} team?"
  urgent:
    kind: binary
    train_file: tickets_train.csv
    validation_file: tickets_validation.csv
    test_file: new_tickets.csv
    text_columns: [text]
    label_column: urgent
    question: Is it urgent?
  frustration:
    kind: regression
    range: [0, 4]
    train_file: tickets_train.csv
    validation_file: tickets_validation.csv
    test_file: new_tickets.csv
    text_columns: [text]
    label_column: frustration
    question: How frustrated is the customer?
  duplicate:
    kind: binary
    train_file: duplicates_train.csv
    validation_file: duplicates_validation.csv
    text_columns: [first, second]
    label_column: duplicate
    question: Do both messages ask the same thing?
