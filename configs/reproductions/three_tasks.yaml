# The first paper's two multi-task models, on 20,000 Quora rows for 2 epochs, where it has 141,506 rows and 10.
extends: ../cs224n_recommended.yaml
output_dir: runs/three_tasks

sweep:
  runs:
    multi_head: {architecture: multi_head, question_layout: null}
    qa_head: {architecture: qa_head, question_layout: separate}
  published:
    multi_head: {sentiment_accuracy: 0.518, paraphrase_accuracy: 0.892, similarity_pearson: 0.858, overall: 0.756}
    qa_head: {sentiment_accuracy: 0.524, paraphrase_accuracy: 0.886, similarity_pearson: 0.853, overall: 0.754}
