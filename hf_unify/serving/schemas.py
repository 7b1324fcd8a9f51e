"""The bodies of requests and responses."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

Inputs = list[Any] | dict[str, Any] | str
Wording = Annotated[str, Field(max_length=1000)]


class Query(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, strict=True)

    inputs: Inputs = Field(
        description="A list of texts, of pairs, or of objects by column name.", examples=[["I was charged twice."]]
    )
    threshold: float | None = Field(None, description="In place of the model's own.", examples=[None])


class PredictQuery(Query):
    task: str | None = Field(None, max_length=256, description="Needed where the model has several.", examples=[None])
    top_k: int = Field(1, ge=1, le=100, description="The answers to list for a span task.")


class AskQuery(Query):
    question: Wording = Field(examples=["Is it about {label}?"])
    labels: list[Wording] | dict[Wording, Wording] | None = Field(
        None, max_length=1000, description="Names, or names mapped to descriptions.", examples=[["billing", "delivery"]]
    )
    kind: str | None = Field(None, max_length=64, description="multi_label picks any number.", examples=[None])
    range: list[float] | None = Field(
        None, min_length=2, max_length=2, description="A score's lowest and highest value.", examples=[None]
    )


class Records(BaseModel):
    records: list[dict[str, Any]] = Field(description="One for each input, in order, as `Predictor` gives them.")


class Refusal(BaseModel):
    detail: str


class TaskSummary(BaseModel):
    name: str
    kind: str
    input_columns: list[str]
    labels: list[str]
    range: list[float] | None


class TaskList(BaseModel):
    tasks: list[TaskSummary]
    ask: bool = Field(description="Whether the model answers POST /ask.")
