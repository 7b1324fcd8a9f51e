# The paper's question-answering model: one sequence for each question.
extends: unified.yaml
architecture: qa_head
question_layout: separate
output_dir: runs/unified_qa_head
