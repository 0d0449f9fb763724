"""A four-turn conversation with the OpenAI Agents SDK. It runs in that SDK's own environment."""

import asyncio
import sys

import agents
from agents.memory import OpenAIResponsesCompactionSession


@agents.function_tool
def tide(harbour: str) -> str:
    """Tells the state of the tide."""
    return f"Low water at {harbour}."


async def converse(deployment, memory):
    agents.set_tracing_disabled(True)
    if memory == "chat":
        agents.set_default_openai_api("chat_completions")
    agent = agents.Agent(name="Pilot", instructions="Answer in one line.", tools=[tide], model=deployment)
    session = agents.SQLiteSession("voyage")
    if memory == "compacted":
        session = OpenAIResponsesCompactionSession(
            "voyage", session, model=deployment, should_trigger_compaction=lambda _: False
        )
    previous = None
    for turn in range(4):
        state = {"previous_response_id": previous} if memory == "stored" else {"session": session}
        if turn % 2:
            result = agents.Runner.run_streamed(agent, f"Question {turn}?", **state)
            async for _ in result.stream_events():
                pass
        else:
            result = await agents.Runner.run(agent, f"Question {turn}?", **state)
        previous = result.last_response_id
        print(result.final_output)
        if memory == "compacted" and turn == 1:
            await session.run_compaction({"force": True})


asyncio.run(converse(*sys.argv[1:]))
