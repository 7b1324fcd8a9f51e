# Table 3: extra Linear and ReLU layers in the head.
extends: unified_qa_head.yaml
output_dir: runs/unified_table3

sweep:
  grid:
    head_layers: [0, 1, 2]
  published:
    head_layers=0: {sentiment_accuracy: 0.524, paraphrase_accuracy: 0.886, similarity_pearson: 0.853, overall: 0.754}
    head_layers=1: {sentiment_accuracy: 0.519, paraphrase_accuracy: 0.888, similarity_pearson: 0.857, overall: 0.755}
    head_layers=2: {sentiment_accuracy: 0.510, paraphrase_accuracy: 0.884, similarity_pearson: 0.862, overall: 0.752}
