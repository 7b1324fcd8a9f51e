# Table 5: the learning rate.
extends: unified_qa_head.yaml
output_dir: runs/unified_table5

sweep:
  runs:
    5e-6: {learning_rate: 5e-6, head_learning_rate: 5e-6}
    1e-5: {learning_rate: 1e-5, head_learning_rate: 1e-5}
    2e-5: {learning_rate: 2e-5, head_learning_rate: 2e-5}
  published:
    5e-6: {sentiment_accuracy: 0.516, paraphrase_accuracy: 0.877, similarity_pearson: 0.838, overall: 0.744}
    1e-5: {sentiment_accuracy: 0.524, paraphrase_accuracy: 0.886, similarity_pearson: 0.853, overall: 0.754}
    2e-5: {sentiment_accuracy: 0.509, paraphrase_accuracy: 0.885, similarity_pearson: 0.834, overall: 0.743}
