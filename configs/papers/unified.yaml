# Yiorkadjis and Wang, "Unifying Different NLP Tasks with A Question-answering Model": the settings of section 5.3,
# and the multi-head model of Table 1. The unified_table*.yaml sweeps build on it.
#
# It reads the Hub, or the CS224N files under --data_dir. SST's splits are the same in both. The Hub's Quora
# (363,846 / 40,430) and STS (5,749 / 1,500) are GLUE's splits, not the paper's (141,506 / 20,215 and 6,040 / 863).
model_name_or_path: google-bert/bert-base-uncased
recipe: plain
long_texts: start
architecture: multi_head
output_dir: runs/unified

per_device_train_batch_size: 16
num_train_epochs: 10
learning_rate: 1e-5
head_learning_rate: 1e-5
lr_scheduler_type: constant
warmup_steps: 0
adam_beta1: 0.9
adam_beta2: 0.999
adam_epsilon: 1e-6
weight_decay: 0
head_dropout: 0.3
head_layers: 0
mixing: proportional
mixing_temperature: 1
calibrate: false  # the threshold stays 0.5

# Our guesses: the paper names no clipping, length or choice of epoch. It ran in fp32; add --bf16 false for that.
max_grad_norm: 0
max_seq_length: 512
eval_strategy: epoch
load_best_model_at_end: true
metric_for_best_model: overall

tasks:
  sentiment:
    kind: classification
    question: "Does it have the sentiment score of #{label}?"
    labels: [0, 1, 2, 3, 4]
    dataset_name: SetFit/sst5
    text_columns: [text]
    label_column: label
    local:
      train_file: ids-sst-train.csv
      validation_file: ids-sst-dev.csv
      text_columns: [sentence]
      label_column: sentiment
  paraphrase:
    kind: binary
    question: Is it a paraphrase?
    max_train_samples: 141506
    dataset_name: nyu-mll/glue
    dataset_config_name: qqp
    text_columns: [question1, question2]
    label_column: label
    local:
      train_file: quora-train.csv
      validation_file: quora-dev.csv
      text_columns: [sentence1, sentence2]
      label_column: is_duplicate
  similarity:
    kind: regression
    question: What is the similarity score?
    range: [0, 5]
    loss: l1
    bounded: true
    dataset_name: nyu-mll/glue
    dataset_config_name: stsb
    text_columns: [sentence1, sentence2]
    label_column: label
    local:
      train_file: sts-train.csv
      validation_file: sts-dev.csv
      label_column: similarity
