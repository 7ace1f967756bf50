"""Versioned LLM prompts in your own SQLite or Postgres database."""

from typing import TYPE_CHECKING

from scenebook.errors import (
    BreakingChangeError,
    CallNotFoundError,
    ConflictError,
    ForbiddenError,
    InjectionError,
    MissingVariableError,
    ReplyError,
    ScenebookError,
    SceneDisabledError,
    SceneNotFoundError,
    StoreError,
    TemplateError,
)
from scenebook.lazy import lazy_exports

__all__ = [
    "AsyncPromptRepository",
    "BreakingChangeError",
    "Call",
    "CallData",
    "CallNotFoundError",
    "Change",
    "ChangeRequest",
    "ConflictError",
    "Effect",
    "ForbiddenError",
    "Health",
    "Impact",
    "InjectionError",
    "Injector",
    "KeepCalls",
    "MissingVariableError",
    "Plan",
    "Prompt",
    "PromptManager",
    "PromptRepository",
    "PromptTemplate",
    "Registry",
    "Rendered",
    "ReplyError",
    "Review",
    "SceneDisabledError",
    "SceneInfo",
    "SceneNotFoundError",
    "ScenebookError",
    "Snapshot",
    "StoreError",
    "TemplateError",
    "User",
    "Workspace",
    "configure_prompt_manager",
    "get_prompt_manager",
    "init_database",
    "metadata",
    "reset_prompt_manager",
]

# Loaded on first use, so that a process pays only for the parts it names.
_HOMES = {
    "AsyncPromptRepository": "store.repository",
    "Call": "features.calls.calls",
    "CallData": "runtime.buffer.keeping",
    "Change": "store.read.history",
    "ChangeRequest": "features.review.requests",
    "Effect": "store.changes.impact",
    "Health": "runtime.health",
    "Impact": "store.changes.impact",
    "Injector": "prompts.injection",
    "KeepCalls": "runtime.buffer.keeping",
    "Plan": "store.changes.seed_plan",
    "Prompt": "prompts.prompt",
    "PromptManager": "runtime.manager",
    "PromptRepository": "store.repository",
    "PromptTemplate": "store.schema.models",
    "Registry": "runtime.registry",
    "Rendered": "prompts.rendered",
    "Review": "features.approvals.review",
    "SceneInfo": "prompts.source",
    "Snapshot": "runtime.snapshot",
    "User": "features.review.users",
    "Workspace": "context.workspace",
    "configure_prompt_manager": "runtime.manager",
    "get_prompt_manager": "runtime.manager",
    "init_database": "store.setup",
    "metadata": "store.schema.models",
    "reset_prompt_manager": "runtime.manager",
}

if TYPE_CHECKING:
    from scenebook.context.workspace import Workspace
    from scenebook.features.approvals.review import Review
    from scenebook.features.calls.calls import Call
    from scenebook.features.review.requests import ChangeRequest
    from scenebook.features.review.users import User
    from scenebook.prompts.injection import Injector
    from scenebook.prompts.prompt import Prompt
    from scenebook.prompts.rendered import Rendered
    from scenebook.prompts.source import SceneInfo
    from scenebook.runtime.buffer.keeping import CallData, KeepCalls
    from scenebook.runtime.health import Health
    from scenebook.runtime.manager import (
        PromptManager,
        configure_prompt_manager,
        get_prompt_manager,
        reset_prompt_manager,
    )
    from scenebook.runtime.registry import Registry
    from scenebook.runtime.snapshot import Snapshot
    from scenebook.store.changes.impact import Effect, Impact
    from scenebook.store.changes.seed_plan import Plan
    from scenebook.store.read.history import Change
    from scenebook.store.repository import AsyncPromptRepository, PromptRepository
    from scenebook.store.schema.models import PromptTemplate, metadata
    from scenebook.store.setup import init_database
else:
    __getattr__, __dir__ = lazy_exports(globals(), _HOMES)
