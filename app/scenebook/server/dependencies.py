"""The Registry and the user, which a route asks for by annotating a parameter."""

from typing import Annotated

from fastapi import Depends, Request

from scenebook.features.review.changes import require_writer
from scenebook.features.review.users import User
from scenebook.runtime.registry import Registry
from scenebook.server.auth.gate import USER


async def _registry(request: Request) -> Registry:
    registry: Registry = request.app.state.registry
    return registry


def user_of(request: Request) -> User | None:
    """Return a request's user. There is none on an open path, or in a refused request."""
    return request.scope.get(USER)


async def _reader(request: Request) -> User:
    """Return the request's user, whom the gate has admitted."""
    user: User = request.scope[USER]
    return user


async def _writer(request: Request) -> User:
    """Return the request's user, or raise ForbiddenError for one who may only read."""
    user = await _reader(request)
    require_writer(user)
    return user


Prompts = Annotated[Registry, Depends(_registry)]
Reader = Annotated[User, Depends(_reader)]
Writer = Annotated[User, Depends(_writer)]  # an author or an editor
