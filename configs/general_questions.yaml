# A question model for tasks that it has not seen: a broad mix, with several wordings of each question.
# docs/results.md has the layout of --data_dir, and the scores.
model_name_or_path: sentence-transformers/all-MiniLM-L6-v2
architecture: qa_head
zero_shot: true
answers_file: trivia/all.jsonl
output_dir: runs/general_questions
num_train_epochs: 1
learning_rate: 1e-4
max_seq_length: 64
max_questions: 32
max_eval_samples: 500

tasks:
  news:
    train_file: huffpost/train.csv
    text_columns: [text]
    label_column: label
    max_train_samples: 8000
    question: &about ["Is it about {label}?", "Is the topic {label}?", "Does this text concern {label}?", "{label}"]
  request:
    kind: multi_label
    train_file: nlupp/banking.jsonl
    text_columns: [text]
    label_column: intents
    question: *about
  emotion: &emotion
    kind: multi_label
    train_file: goemotions/train.tsv
    column_names: [text, labels, id]
    max_train_samples: 12000
    question: ["Does it express {label}?", "Does the writer feel {label}?", "Is the sentiment {label}?", "{label}"]
    labels: [
      admiration, amusement, anger, annoyance, approval, caring, confusion, curiosity, desire, disappointment,
      disapproval, disgust, embarrassment, excitement, fear, gratitude, grief, joy, love, nervousness, optimism,
      pride, realization, relief, remorse, sadness, surprise, neutral]
  polarity:
    <<: *emotion
    # The grouping of GoEmotions' authors, which teaches these two words as well.
    label_descriptions: {
      admiration: positive, amusement: positive, approval: positive, caring: positive, desire: positive,
      excitement: positive, gratitude: positive, joy: positive, love: positive, optimism: positive, pride: positive,
      relief: positive, anger: negative, annoyance: negative, disappointment: negative, disapproval: negative,
      disgust: negative, embarrassment: negative, fear: negative, grief: negative, nervousness: negative,
      remorse: negative, sadness: negative}
