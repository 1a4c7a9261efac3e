"""LangChain's fake model, made to call tools and to remember what it was sent."""

from langchain.messages import AIMessage, ToolMessage
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel


def results(messages):
    return [message.content for message in messages if isinstance(message, ToolMessage)]


class Recording(GenericFakeChatModel):
    sent: list

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *args, **options):
        self.sent.append(results(messages))
        return super()._generate(messages, *args, **options)


def scripted(*steps):
    """Each step is a tool's name, a message or an error. Then the model answers."""

    def reply(number, step):
        if isinstance(step, Exception):
            raise step
        call = {"name": step, "args": {"path": "a.py"}, "id": f"c{number}"}
        return AIMessage("", tool_calls=[call]) if isinstance(step, str) else step

    return Recording(messages=map(reply, range(99), [*steps, AIMessage("done")]), sent=[])
