"""The routes."""

import logging
import secrets
import traceback
from collections.abc import Callable
from concurrent.futures import Executor
from importlib.metadata import version
from time import perf_counter
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic_core import to_json
from starlette.requests import ClientDisconnect

from ..inference.predictor import Predictor
from ..modeling.errors import UsageError
from ..modeling.kinds.base import Record
from ..modeling.kinds.table import kind_of
from .batcher import Batcher
from .bodies import read_query
from .jobs import Job, ask_jobs, predict_jobs
from .limits import Limits
from .monitoring import Metrics
from .schemas import AskQuery, PredictQuery, Query, Records, Refusal, TaskList, TaskSummary

logger = logging.getLogger(__name__)

type JobsOf[Q: Query] = Callable[[Predictor, Q, Limits], list[Job]]

_REFUSALS = {
    400: "The body is not JSON",
    401: "The API key is missing or wrong",
    408: "The body came too slowly",
    413: "The request is too large",
    422: "The model cannot answer this request",
    429: "The queue is full",
}
# As nginx counts a client that has hung up.
_CLIENT_GONE = 499


class Service:
    """Takes a request for answers from its body to its response."""

    def __init__(self, predictor: Predictor, model_thread: Executor, limits: Limits) -> None:
        self.predictor, self.limits, self.metrics = predictor, limits, Metrics()
        self.batcher, self.in_hand = Batcher(model_thread, self._count_batch), 0
        self.metrics.in_hand.set_function(lambda: self.in_hand)

    def _count_batch(self, rows: int) -> None:
        self.metrics.batch_inputs.observe(rows)
        self.metrics.cut_inputs.inc(self.predictor.answerer.cut_rows.total())
        self.predictor.answerer.cut_rows.clear()

    async def respond[Q: Query](self, request: Request, schema: type[Q], jobs_of: JobsOf[Q]) -> Response:
        started, route = perf_counter(), request.scope["route"].path
        self.in_hand += 1
        try:
            response = _json(200, {"records": await self._records(request, schema, jobs_of)})
            self.metrics.seconds.labels(route).observe(perf_counter() - started)
        except HTTPException as refusal:
            response = _json(refusal.status_code, {"detail": refusal.detail}, refusal.headers)
        except UsageError as error:
            response = _json(422, {"detail": str(error).encode(errors="replace").decode()})
        except ClientDisconnect:
            response = Response(status_code=_CLIENT_GONE)
        except Exception as error:
            # Its message may quote a text.
            frames = "".join(traceback.format_tb(error.__traceback__))
            logger.error("A request failed with %s:\n%s", type(error).__name__, frames)
            response = _json(500, {"detail": f"The server failed with {type(error).__name__}. Its log says where."})
        finally:
            self.in_hand -= 1
        self.metrics.requests.labels(route, response.status_code).inc()
        return response

    async def _records[Q: Query](self, request: Request, schema: type[Q], jobs_of: JobsOf[Q]) -> list[Record]:
        if self.in_hand > (most := self.limits.max_queue):
            message = f"The server has {most:,} requests in hand, which is its limit. Try again shortly."
            raise HTTPException(429, message, {"Retry-After": "1"})
        records: list[Record] = []
        # One job at a time, so that other requests get their turn between those of a large one.
        for job in jobs_of(self.predictor, await read_query(request, schema, self.limits.max_bytes), self.limits):
            if records and await request.is_disconnected():
                raise ClientDisconnect
            records += await self.batcher.records(job)
        return records


def _json(status: int, content: dict[str, Any], headers: Any = None) -> Response:
    return Response(to_json(content), status, headers, "application/json")


def _documented(schema: type[Query]) -> dict[str, Any]:
    """What the OpenAPI page needs to know of a route that reads its own body."""
    body = {"required": True, "content": {"application/json": {"schema": schema.model_json_schema()}}}
    refusals = {status: {"model": Refusal, "description": text} for status, text in _REFUSALS.items()}
    return {"response_model": Records, "responses": refusals, "openapi_extra": {"requestBody": body}}


def _key_check(api_key: str, metrics: Metrics) -> Any:
    async def check(
        request: Request, given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
    ) -> None:
        if given is None or not secrets.compare_digest(given.credentials.encode(), api_key.encode()):
            metrics.requests.labels(request.scope["route"].path, 401).inc()
            message = "The API key is missing or wrong. Send it in the header `Authorization: Bearer KEY`."
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})

    return Depends(check)


def build_app(predictor: Predictor, model_thread: Executor, limits: Limits, api_key: str | None = None) -> FastAPI:
    """`model_thread` has one worker, on which all of the model's work is done."""
    app = FastAPI(title="hf_unify", version=version("hf_unify"), redoc_url=None)
    service, model = Service(predictor, model_thread, limits), predictor.model
    guards = [_key_check(api_key, service.metrics)] if api_key else []
    can_ask = predictor.asker.can_ask

    @app.post("/predict", dependencies=guards, **_documented(PredictQuery))
    async def predict(request: Request) -> Response:
        """A record for each input, from one of the model's tasks."""
        return await service.respond(request, PredictQuery, predict_jobs)

    @app.post("/ask", dependencies=guards, include_in_schema=can_ask, **_documented(AskQuery))
    async def ask(request: Request) -> Response:
        """Answers a question that the model need not have been trained on."""
        return await service.respond(request, AskQuery, ask_jobs)

    @app.get("/tasks", dependencies=guards)
    async def tasks() -> TaskList:
        """The trained tasks, with what each reads and can answer."""
        summaries = [
            TaskSummary(
                name=name,
                kind=task.kind,
                input_columns=kind_of(task).input_columns,
                labels=task.labels,
                range=task.range,
            )
            for name, task in model.trained_tasks.items()
        ]
        return TaskList(tasks=summaries, ask=can_ask)

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answers once the model is loaded, however busy that is. It needs no key."""
        return {"status": "ok"}

    @app.get("/metrics", dependencies=guards, response_class=Response)
    async def metrics() -> Response:
        """In Prometheus's text format."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return app
