# Table 1: each task alone, a head for each, and the question head. The published figures are those on dev.
extends: unified.yaml
output_dir: runs/unified_table1

sweep:
  runs:
    sst: {only_tasks: [sentiment]}
    quora: {only_tasks: [paraphrase]}
    sts: {only_tasks: [similarity]}
    multi_head: {architecture: multi_head}
    qa_head: {architecture: qa_head, question_layout: separate}
  published:
    sst: {sentiment_accuracy: 0.510}
    quora: {paraphrase_accuracy: 0.887}
    sts: {similarity_pearson: 0.865}
    multi_head: {sentiment_accuracy: 0.518, paraphrase_accuracy: 0.892, similarity_pearson: 0.858, overall: 0.756}
    qa_head: {sentiment_accuracy: 0.524, paraphrase_accuracy: 0.886, similarity_pearson: 0.853, overall: 0.754}
