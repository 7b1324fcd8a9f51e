# The paper's question-answering model: one sequence for each question. A yes among SST's five has the paper's
# weight of 4, which is the default.
extends: unified.yaml
architecture: qa_head
question_layout: separate
output_dir: runs/unified_qa_head
