"""`@deduped` tools in each framework: with its context argument, and as its schema shows them."""

from typing import Annotated

import pytest

from fetchcache import deduped
from tests.dedup.returns import RETURNS, TEXT, Page, returning

pytestmark = pytest.mark.usefixtures("session")


@pytest.fixture(params=["def", "async def"])
def tool(request):
    """Makes a deduped tool that takes a path after the given context arguments."""

    def make(**contexts):
        scope = {"page": Page(text=TEXT)}
        exec(f'{request.param} read({", ".join(contexts)}, path): "Read."; return page', scope)
        scope["read"].__annotations__ = {**contexts, "path": str, "return": Page}
        return deduped("read")(scope["read"])

    return make


CALLS = [{"path": "a"}, {"path": "a"}, {"path": "b"}, {"path": "a", "force": True}]


def check(schema, results):
    """Takes the tool's parameters and what `CALLS` gave."""
    assert list(schema["properties"]) == ["path", "force"]
    assert "full output" in schema["properties"]["force"]["description"]
    assert [TEXT in str(result) for result in results] == [True, False, True, True]
    assert "already returned in call #1" in str(results[1])


async def test_pydantic_ai(tool):
    pytest.importorskip("pydantic_ai")
    from pydantic_ai import Agent, RunContext
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    steps, schemas = [*(ToolCallPart("read", it) for it in CALLS), TextPart("done")], []

    def respond(messages, info):
        schemas.append(info.function_tools[0].parameters_json_schema)
        return ModelResponse([steps.pop(0)])

    agent = Agent(FunctionModel(respond), deps_type=object, tools=[tool(ctx=RunContext[object])])
    run = await agent.run("go", deps=object())
    check(schemas[0], [message.parts[0].content for message in run.all_messages()[2::2]])


@pytest.mark.parametrize("context", ["RunContextWrapper", "ToolContext"])
async def test_openai_agents(tool, context):
    agents = pytest.importorskip("agents")
    from agents import tool_context
    from agents.testing import ScriptedModel, assistant_message, function_call

    read = agents.function_tool(tool(ctx=getattr(tool_context, context)))
    steps = [[function_call("read", it, call_id=str(n))] for n, it in enumerate(CALLS)]
    model = ScriptedModel([*steps, [assistant_message("done")]])
    run = await agents.Runner.run(
        agents.Agent("a", model=model, tools=[read]), "go", context=object()
    )
    check(read.params_json_schema, [it["output"] for it in run.to_input_list() if "output" in it])


async def test_langchain(tool):
    pytest.importorskip("langchain")
    from langchain import tools
    from langchain.agents import create_agent
    from langchain.messages import AIMessage
    from langchain_core.runnables import RunnableConfig
    from langchain_core.utils.function_calling import convert_to_openai_tool
    from langgraph.store.base import BaseStore
    from langgraph.store.memory import InMemoryStore

    from tests.agents.langchain_model import results, scripted

    read = tools.tool(
        tool(
            runtime=tools.ToolRuntime,
            config=RunnableConfig,
            callbacks=object,
            state=Annotated[dict, tools.InjectedState],
            store=Annotated[BaseStore, tools.InjectedStore()],
            call_id=Annotated[str, tools.InjectedToolCallId],
        )
    )
    calls = [{"name": "read", "args": it, "id": str(n)} for n, it in enumerate(CALLS)]
    model = scripted(*(AIMessage("", tool_calls=[call]) for call in calls))
    state = await create_agent(model, [read], store=InMemoryStore()).ainvoke({"messages": "go"})
    check(convert_to_openai_tool(read)["function"]["parameters"], results(state["messages"]))


@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize("awaited", [True, False])
async def test_a_langchain_tool_keeps_its_artifact(verify, awaited, caplog):
    tools = pytest.importorskip("langchain.tools")
    artifacts = [object(), object()]
    made = iter(artifacts)

    def search():
        return TEXT, next(made)

    async def asearch():
        return search()

    tool = tools.tool("search", description="Search.", response_format="content_and_artifact")(
        deduped("search", verify=verify)(asearch if awaited else search)
    )
    call = {"type": "tool_call", "name": "search", "args": {}, "id": "1"}
    first, second = [await tool.ainvoke(call) for _ in range(2)]
    assert (first.content, [first.artifact, second.artifact]) == (TEXT, artifacts)
    assert second.content.startswith("# search: already returned" if verify else TEXT)
    assert caplog.text.count("has no artifact") == (not verify)


def test_a_pair_outside_langchain_is_stubbed_whole():
    pytest.importorskip("langchain.tools")
    pair = deduped("pair")(lambda: (TEXT, 1))
    assert pair() == (TEXT, 1)
    assert pair().startswith("# pair: already returned")


def test_a_value_that_langchain_injects_is_still_part_of_the_key():
    tools = pytest.importorskip("langchain.tools")

    @deduped("inbox", verify=False)
    def inbox(
        user: Annotated[str, tools.InjectedToolArg],
        folder: Annotated[str, tools.InjectedState("folder")],
    ):
        return user + folder

    assert [inbox("a", "1"), inbox("b", "1"), inbox("a", "2")] == ["a1", "b1", "a2"]


async def test_llama_index(tool):
    pytest.importorskip("llama_index.core")
    from llama_index.core.agent.workflow import FunctionAgent, ToolCallResult
    from llama_index.core.base.llms.types import ChatMessage, ToolCallBlock
    from llama_index.core.llms.mock import MockFunctionCallingLLM
    from llama_index.core.tools import FunctionTool
    from llama_index.core.workflow import Context

    steps = [
        ChatMessage(
            role="assistant",
            blocks=[ToolCallBlock(tool_call_id=str(n), tool_name="read", tool_kwargs=it)],
        )
        for n, it in enumerate(CALLS)
    ]
    steps.append(ChatMessage(role="assistant", content="done"))
    model = MockFunctionCallingLLM(response_generator=lambda *args, **options: steps.pop(0))
    read = FunctionTool.from_defaults(tool(ctx=Context))
    run = FunctionAgent(tools=[read], llm=model, streaming=False).run("go")
    events = [event async for event in run.stream_events() if isinstance(event, ToolCallResult)]
    await run
    check(read.metadata.get_parameters_dict(), [event.tool_output.content for event in events])


async def test_google_adk(tool):
    pytest.importorskip("google.adk")
    from google.adk.agents import Agent
    from google.adk.models import BaseLlm, LlmResponse
    from google.adk.runners import InMemoryRunner
    from google.adk.tools import ToolContext
    from google.genai.types import Content, Part

    steps = [*(Part.from_function_call(name="read", args=it) for it in CALLS), Part(text="done")]
    declared = []

    class Scripted(BaseLlm):
        async def generate_content_async(self, llm_request, stream=False):
            declared.extend(llm_request.config.tools[0].function_declarations)
            yield LlmResponse(content=Content(role="model", parts=[steps.pop(0)]))

    agent = Agent(
        name="a", model=Scripted(model="scripted"), tools=[tool(tool_context=ToolContext)]
    )
    events = await InMemoryRunner(agent).run_debug("go", quiet=True)
    results = [it.response for event in events for it in event.get_function_responses()]
    check(declared[0].parameters_json_schema, results)


async def test_fastmcp(tool):
    fastmcp = pytest.importorskip("fastmcp")
    server = fastmcp.FastMCP("test", tools=[tool(ctx=fastmcp.Context)])
    async with fastmcp.Client(server) as client:
        results = [(await client.call_tool("read", it)).content[0].text for it in CALLS]
        check((await client.list_tools())[0].input_schema, results)


async def test_any_return_type_admits_the_stub_in_fastmcp(session):
    fastmcp = pytest.importorskip("fastmcp")
    from fastmcp.tools import ToolResult
    from mcp.types import CallToolResult

    own = ToolResult(content=TEXT)
    for declared, value in [
        *RETURNS,
        (ToolResult, own),
        (CallToolResult, CallToolResult(content=own.content)),
    ]:
        session.forget_calls()
        server = fastmcp.FastMCP("test", tools=[returning(declared, value)])
        async with fastmcp.Client(server) as client:
            first, second = [(await client.call_tool("tool")).content[0].text for _ in range(2)]
        assert TEXT in first, declared
        assert second.startswith("# tool: already returned"), declared


async def test_fastmcp_takes_a_class_with_hints_without_verify():
    fastmcp = pytest.importorskip("fastmcp")

    class Table:
        rows: int = 3

        def __str__(self):
            return TEXT

    server = fastmcp.FastMCP("test", tools=[returning(Table, Table(), verify=False)])
    async with fastmcp.Client(server) as client:
        first, second = [(await client.call_tool("tool")).content[0].text for _ in range(2)]
    assert TEXT in first
    assert second.startswith("# tool: already returned in call #1")
