"""Three agents that run the built-in packs. They use nothing but scenebook's public API."""

from scenebook.agents.cleaning import QuestionCleaner
from scenebook.agents.conversation import ConversationFlow
from scenebook.agents.navigator import Navigator
from scenebook.agents.react import ReactAgent
from scenebook.agents.runs import AgentError, Run, Step

__all__ = [
    "AgentError",
    "ConversationFlow",
    "Navigator",
    "QuestionCleaner",
    "ReactAgent",
    "Run",
    "Step",
]
