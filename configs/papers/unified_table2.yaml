# Table 2: the weight of SST's positive questions.
extends: unified_qa_head.yaml
output_dir: runs/unified_table2

sweep:
  grid:
    tasks.sentiment.positive_weight: [1, 2, 4]
  published:
    positive_weight=1: {sentiment_accuracy: 0.510, paraphrase_accuracy: 0.884, similarity_pearson: 0.862, overall: 0.752}
    positive_weight=2: {sentiment_accuracy: 0.516, paraphrase_accuracy: 0.886, similarity_pearson: 0.852, overall: 0.751}
    positive_weight=4: {sentiment_accuracy: 0.524, paraphrase_accuracy: 0.886, similarity_pearson: 0.853, overall: 0.754}
