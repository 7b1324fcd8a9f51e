"""The server's Prometheus metrics. No label's value comes from a request."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("hf_unify_requests", "Requests for answers", ["route", "status"], registry=registry)
        self.seconds = Histogram(
            "hf_unify_request_seconds", "The time of each answered request", ["route"], registry=registry
        )
        self.in_hand = Gauge("hf_unify_requests_in_hand", "Requests that wait or run", registry=registry)
        self.batch_inputs = Histogram(
            "hf_unify_batch_inputs", "The inputs of each batch", buckets=[2**n for n in range(10)], registry=registry
        )
        self.cut_inputs = Counter("hf_unify_cut_inputs", "Inputs of which only a part was read", registry=registry)
