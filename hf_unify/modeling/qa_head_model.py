"""One head for all tasks, each asked as questions."""

from collections.abc import Callable, Sequence
from typing import Any, Self, cast

import torch

from .base_model import longest_input
from .configuration import QAHeadConfig
from .encoder.encoding import Encode, Tokens, encode, without_dropout
from .encoder.packing import MASKED
from .encoder.precision import to_device
from .errors import UsageError
from .familiar import familiar_questions
from .heads.sentence import QUESTION_HEAD, QuestionScorer, SentenceHead
from .kinds.table import kind_of, sentence_kind_of
from .pipeline_access import ModelWithPipelines
from .questions import Question, pad_questions, stack_rows, stack_tokens, tokenize_questions, with_question
from .task import ResolvedTask, Task

_QUESTIONS_A_PASS = 256


class QAHeadModel(ModelWithPipelines):
    """Scores K questions for K labels with a single head.

    With `question_layout="separate"`, the paper's, `forward` takes a `[CLS] question [SEP] text [SEP]` row for each
    question, with a text's rows side by side. With `"shared"` it takes the texts alone, and adds the task's questions.
    """

    config_class = QAHeadConfig
    # Whether training treats its tasks as new questions, and so teaches the cosine that those are answered by.
    trains_zero_shot = False
    # Whether it has had no other training, so that nothing rests on the learnt score.
    is_only_zero_shot = False

    @classmethod
    def from_encoder(cls, *args: Any, **options: Any) -> Self:
        newest: dict[str, Any] = {"tells_new_questions": True, "always_adds_cosine": False}
        return super().from_encoder(*args, **newest | options)

    @property
    def shares_text(self) -> bool:  # type: ignore[override]
        return bool(self.config.question_layout == "shared")

    def resolve(self, task: Task) -> ResolvedTask:
        return super().resolve(with_question(task))

    def head_key(self, task: Task) -> str:
        return super().head_key(task) if kind_of(task).reads_tokens else QUESTION_HEAD

    def build_heads(self) -> None:
        config, size = self.config, self.encoder.config.hidden_size
        options = config.head_dropout, config.pooling, config.head_layers
        self.heads[QUESTION_HEAD] = (
            QuestionScorer(size, *options, config.cosine_centre, config.has_correction)
            if self.shares_text
            else SentenceHead(size, 1, *options)
        )
        self._questions: dict[tuple[str, int], tuple[Task, list[Question]]] = {}
        super().build_heads()

    @property
    def scorer(self) -> QuestionScorer:
        """The shared layout's head."""
        return cast(QuestionScorer, self.heads[QUESTION_HEAD])

    def add_correction(self, matrix: torch.Tensor) -> None:
        """(width, width). Only new questions go through it."""
        earlier = self.scorer.correction
        self.scorer.correction = (matrix if earlier is None else earlier + matrix).contiguous()
        self.config.has_correction = True

    def questions(self, task: Task, phrasing: int = 0) -> list[Question]:
        known = self._questions.get((task.name, phrasing))
        if known is None or known[0] is not task:
            known = self._questions[task.name, phrasing] = task, tokenize_questions(self.featurizer, task, phrasing)
        return known[1]

    def mark_trained(self, task: Task) -> None:
        super().mark_trained(task)
        if self.trains_zero_shot:
            return
        self.is_only_zero_shot = False
        if task.name in self.config.unseen_tasks:
            self.config.unseen_tasks = [name for name in self.config.unseen_tasks if name != task.name]

    def compared_tasks(self, task: Task) -> list[Task] | None:
        """The trained tasks, by which the task's questions may be familiar. None if they all count as such."""
        seen = {name: known for name, known in self.tasks.items() if name not in self.config.unseen_tasks}
        if not self.config.tells_new_questions or seen.get(task.name) is task:
            return None
        return [known for known in seen.values() if not kind_of(known).reads_tokens]

    def familiar(self, task: Task, reads_pairs: bool, encode: Callable[[Task], torch.Tensor]) -> torch.Tensor | None:
        """Marks the questions (labels,) that get the learnt score. None stands for all."""
        if (trained := self.compared_tasks(task)) is None:
            return None
        return to_device(familiar_questions(task, reads_pairs, trained, encode), self.device)

    def adds_cosine(self, task: Task, reads_pairs: bool) -> bool:
        """For a trained question. How like a text is to a label is a good start, but how like it is to "Is it urgent?"
        or, as a pair, to "entailment", is noise that the encoder would have to unlearn.
        """
        return bool(self.config.always_adds_cosine) or (kind_of(task).has_label_outputs and not reads_pairs)

    def prefixes(self, task: Task, phrasing: int = 0) -> list[list[int]] | list[None]:
        if self.shares_text or kind_of(task).reads_tokens:
            return [None]
        return [question.ids for question in self.questions(task, phrasing)]

    def _padded(self, questions: list[Question]) -> tuple[Tokens, torch.Tensor]:
        # The task's own length is for its texts.
        tokens, focus = pad_questions(self.featurizer, questions, min(512, longest_input(self.encoder.config)))
        return tokens.to(self.device), to_device(focus, self.device)

    def _asked(self, task: Task, phrasing: int, asked: Sequence[int] | None) -> list[Question]:
        questions = self.questions(task, phrasing)
        return questions if asked is None else [questions[label] for label in asked]

    def encode_questions(self, task: Task, phrasing: int = 0, asked: Sequence[int] | None = None) -> torch.Tensor:
        """Summaries (labels, 2, width) for the shared layout. They depend on no text, so a caller may keep them."""
        questions, summaries = self._asked(task, phrasing, asked), []
        for begin in range(0, len(questions), _QUESTIONS_A_PASS):
            tokens, focus = self._padded(questions[begin : begin + _QUESTIONS_A_PASS])
            # The head tells like labels apart by small differences, which dropout would drown.
            with without_dropout(self.encoder):
                summaries.append(encode(self.encoder, tokens, "summary", focus))
        return torch.cat(summaries)

    def scores_by_question(self, task: Task) -> bool:
        # Side by side, a text's questions can compete in a softmax, which learns many labels far better.
        return not self.shares_text or (kind_of(task).has_label_outputs and task.positive_weight is not None)

    def score(
        self, task: Task, features: torch.Tensor, mask: torch.Tensor | None = None, **question_inputs: Any
    ) -> torch.Tensor:
        if kind_of(task).reads_tokens:
            return super().score(task, features, mask)
        if self.shares_text:
            questions, asked = question_inputs.get("question_features"), question_inputs.get("asked")
            if questions is None:
                questions = self.encode_questions(task, question_inputs.get("phrasing", 0), asked)
            familiar = question_inputs.get("familiar")
            reads_pairs = question_inputs.get("reads_pairs", kind_of(task).takes_pairs)
            if "familiar" not in question_inputs and (self.trains_zero_shot or not self.training):
                familiar = self.familiar(task, reads_pairs, self.encode_questions)
            if familiar is not None and asked is not None:
                familiar = familiar[to_device(asked, self.device)]
            with torch.autocast(features.device.type, enabled=False):
                logits = self.scorer(
                    features.to(self.dtype), questions.to(self.dtype), self.adds_cosine(task, reads_pairs), familiar
                )
            if asked is None:
                return logits
            unasked = logits.new_full((len(logits), sentence_kind_of(task).width), MASKED)
            return unasked.index_copy(1, to_device(asked, self.device), logits)
        width = sentence_kind_of(task).width
        if features.shape[0] % width:
            raise UsageError(f"Task {task.name!r} asks {width} questions of each text, but got {len(features)} rows.")
        return super().score(task, features).view(-1, width)

    def logits(self, task: Task, tokens: Tokens, encode: Encode = encode, **question_inputs: Any) -> torch.Tensor:
        """`phrasing` picks the wording. `asked` lists the labels to ask about; the others get a logit of no weight."""
        if not self.shares_text or kind_of(task).reads_tokens:
            return super().logits(task, tokens, encode)
        if self.training and kind_of(task).has_label_outputs and not self.trains_zero_shot:
            return self.score(task, encode(self.encoder, tokens, "summary"), **question_inputs)
        asked = question_inputs.get("asked")
        question_tokens, focus = self._padded(self._asked(task, question_inputs.get("phrasing", 0), asked))
        both = stack_tokens(tokens, question_tokens, self.featurizer.pad_id)
        summaries = encode(self.encoder, both, "summary", stack_rows(tokens.attention_mask, focus))
        count = tokens.input_ids.shape[0]
        return self.score(task, summaries[:count], question_features=summaries[count:], asked=asked)

    def logits_without_task(self, tokens: Tokens) -> Any:
        if self.shares_text:
            return super().logits_without_task(tokens)
        head: Any = self.heads[QUESTION_HEAD]
        return head(encode(self.encoder, tokens, head.reads))
