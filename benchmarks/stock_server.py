"""The stock pipeline behind plain FastAPI, as tutorials write it.

python -m benchmarks.stock_server MODEL PORT [--blocking]
"""

import sys

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from transformers import pipeline


class Query(BaseModel):
    inputs: list[str]


def main() -> None:
    app, classify = FastAPI(), pipeline("text-classification", sys.argv[1])

    def in_a_thread(query: Query) -> dict[str, list[dict[str, str | float]]]:
        return {"records": classify(query.inputs)}

    async def in_the_loop(query: Query) -> dict[str, list[dict[str, str | float]]]:
        return {"records": classify(query.inputs)}

    app.post("/predict")(in_the_loop if "--blocking" in sys.argv else in_a_thread)
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[2]), log_level="warning")


if __name__ == "__main__":
    main()
