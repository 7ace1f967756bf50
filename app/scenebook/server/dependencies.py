"""What a route can ask for, by annotating a parameter."""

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
    """None on the few paths that are open to all, and in a request that was turned away."""
    return request.scope.get(USER)


async def _reader(request: Request) -> User:
    user: User = request.scope[USER]
    return user


async def _writer(request: Request) -> User:
    require_writer(user := await _reader(request))
    return user


Prompts = Annotated[Registry, Depends(_registry)]
Reader = Annotated[User, Depends(_reader)]
Writer = Annotated[User, Depends(_writer)]  # an author or an editor
