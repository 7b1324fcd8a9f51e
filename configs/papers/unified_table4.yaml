# Table 4: weight decay.
extends: unified_qa_head.yaml
output_dir: runs/unified_table4

sweep:
  grid:
    weight_decay: [0, 0.001, 0.01]
  published:
    weight_decay=0: {sentiment_accuracy: 0.524, paraphrase_accuracy: 0.886, similarity_pearson: 0.853, overall: 0.754}
    weight_decay=0.001: {sentiment_accuracy: 0.511, paraphrase_accuracy: 0.887, similarity_pearson: 0.852, overall: 0.750}
    weight_decay=0.01: {sentiment_accuracy: 0.496, paraphrase_accuracy: 0.884, similarity_pearson: 0.849, overall: 0.743}
