# A question model for tasks that it has not seen: a broad mix, with several wordings of each question.
# docs/results.md has the layout of --data_dir, and the scores.
model_name_or_path: sentence-transformers/all-MiniLM-L6-v2
architecture: qa_head
output_dir: runs/general_questions
num_train_epochs: 2
learning_rate: 6e-5
max_seq_length: 96
max_questions: 40
max_train_samples: 2000
max_eval_samples: 500

tasks:
  article:
    kind: classification
    train_file: squad2/by_article/train.json
    text_columns: [question]
    label_column: title
    max_train_samples: 3000
    question: &about ["Is it about {label}?", "Is the topic {label}?", "Does this text concern {label}?", "{label}"]
  intent:
    train_file: banking77/train.csv
    text_columns: [text]
    label_column: category
    question: *about
  emotion:
    kind: multi_label
    train_file: goemotions/train.tsv
    column_names: [text, labels, id]
    question: ["Does it express {label}?", "Does the writer feel {label}?", "Is the emotion {label}?"]
    labels: [
      admiration, amusement, anger, annoyance, approval, caring, confusion, curiosity, desire, disappointment,
      disapproval, disgust, embarrassment, excitement, fear, gratitude, grief, joy, love, nervousness, optimism,
      pride, realization, relief, remorse, sadness, surprise, neutral]
  grade:
    train_file: cs224n/ids-sst-train.csv
    text_columns: [sentence]
    label_column: sentiment
    labels: {0: very negative, 1: negative, 2: neutral, 3: positive, 4: very positive}
    question: ["Is the sentiment {label}?", "Is this review {label}?", "Is the tone {label}?"]
  liked:
    kind: binary
    train_file: glue/SST-2/train.tsv
    question: ["Is it positive?", "Did the writer like it?", "Is this praise?"]
  paraphrase:
    train_file: cs224n/quora-train.csv
    text_columns: [sentence1, sentence2]
    label_column: is_duplicate
    question: ["Is it a paraphrase?", "Do both ask the same thing?", "Do they mean the same?"]
  similarity:
    train_file: cs224n/sts-train.csv
    text_columns: [sentence1, sentence2]
    label_column: similarity
    question: ["What is the similarity score?", "How alike are they in meaning?"]
  entailment:
    kind: binary
    train_file: glue/RTE/train.tsv
    text_columns: [sentence1, sentence2]
    labels: [not_entailment, entailment]
    max_train_samples: 1000
    question: ["Does the second follow from the first?", "Does the first text imply the second?"]
