# SST, Quora and STS with one question head, for accuracy. Pass --data_dir with the folder of the CS224N files.
extends: cs224n_minilm.yaml
model_name_or_path: FacebookAI/roberta-base
architecture: qa_head
output_dir: runs/cs224n_recommended
mixing_temperature: 1

tasks:
  paraphrase: {max_train_samples: 3000}
