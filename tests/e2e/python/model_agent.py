"""Usage: model_agent.py HUB_URL MODEL QUESTION, with PAY_TOKEN in the environment.

Asks an agent of the OpenAI Agents SDK on each of its two APIs, whole and streamed, and prints the answers.
"""

import asyncio
import json
import os
import sys

from agents import Agent, ModelSettings, OpenAIChatCompletionsModel, OpenAIResponsesModel, Runner, set_tracing_disabled
from openai import AsyncOpenAI


async def main(hub_url, model, question):
    set_tracing_disabled(True)
    client = AsyncOpenAI(base_url=f"{hub_url}/llm/v1", api_key=os.environ["PAY_TOKEN"])
    answers = []
    for api in (OpenAIResponsesModel, OpenAIChatCompletionsModel):
        agent = Agent(name="Guide", model=api(model, client), model_settings=ModelSettings(max_tokens=3))
        answers.append((await Runner.run(agent, question)).final_output)
        streamed = Runner.run_streamed(agent, question)
        async for _ in streamed.stream_events():
            pass
        answers.append(streamed.final_output)
    print(json.dumps(answers))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
