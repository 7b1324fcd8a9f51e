"""Reading a request's body. FastAPI's own reading has no limits, and its refusals repeat the whole input."""

import asyncio
import json

from fastapi import HTTPException, Request
from pydantic import ValidationError

from ..modeling.errors import first_line, suggestion
from .limits import BODY_SECONDS
from .schemas import Query


async def read_query[Q: Query](request: Request, schema: type[Q], max_bytes: int) -> Q:
    try:
        async with asyncio.timeout(BODY_SECONDS):
            body = await _body(request, max_bytes)
    except TimeoutError:
        raise HTTPException(408, f"The body did not arrive within {BODY_SECONDS} seconds. Send it again.") from None
    try:
        # Unlike pydantic's parser, this takes half an emoji, as in a text that was cut short.
        fields = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"The body is not JSON in UTF-8: {first_line(error)}.") from None
    if not isinstance(fields, dict):
        raise HTTPException(422, 'The body must be a JSON object, such as {"inputs": ["A text."]}.')
    if (unknown := next((key for key in fields if key not in schema.model_fields), None)) is not None:
        raise HTTPException(422, f"Unknown key {unknown[:80]!r}. {suggestion(unknown[:80], schema.model_fields)}")
    try:
        return schema.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise HTTPException(422, f"{first['loc'][0]}: {first['msg']}.") from None


async def _body(request: Request, max_bytes: int) -> bytearray:
    body, stated = bytearray(), int(request.headers.get("content-length", 0))
    if stated <= max_bytes:
        async for chunk in request.stream():
            body += chunk
            if len(body) > max_bytes:
                break
    if max(stated, len(body)) > max_bytes:
        raise HTTPException(413, f"The body is over the limit of {max_bytes:,} bytes. Send the inputs in parts.")
    return body
