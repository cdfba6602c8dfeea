"""Usage: model_client.py HUB_URL CALLS_JSON, with PAY_TOKEN in the environment.

Makes each call with the official SDK of its API, then prints what the SDKs returned or raised.
"""

import json
import os
import sys

import anthropic
import openai


def chat(client, request):
    reply = client.chat.completions.create(**request)
    if request.get("stream"):
        return "".join(chunk.choices[0].delta.content or "" for chunk in reply)
    return reply.choices[0].message.content


def responses(client, request):
    reply = client.responses.create(**request)
    if request.get("stream"):
        return "".join(event.delta for event in reply if event.type == "response.output_text.delta")
    return reply.output_text


def messages(client, request):
    if request.pop("stream", False):
        with client.messages.stream(**request) as stream:
            return stream.get_final_text()
    return client.messages.create(**request).content[0].text


def embeddings(client, request):
    return [len(item.embedding) for item in client.embeddings.create(**request).data]


def models(client, request):
    return [model.id for model in ([client.models.retrieve(request["model"])] if request else client.models.list())]


APIS = {
    "chat": (openai, chat),
    "responses": (openai, responses),
    "embeddings": (openai, embeddings),
    "openai-models": (openai, models),
    "messages": (anthropic, messages),
    "anthropic-models": (anthropic, models),
}


def make(hub_url, api, request, token, timeout_seconds):
    sdk, action = APIS[api]
    options = {"api_key": token or os.environ["PAY_TOKEN"], **({"timeout": timeout_seconds} if timeout_seconds else {})}
    if sdk is openai:
        client = openai.OpenAI(base_url=f"{hub_url}/llm/v1", **options)
    else:
        client = anthropic.Anthropic(base_url=f"{hub_url}/llm", **options)
    try:
        return action(client, request)
    except sdk.APIStatusError as error:
        fields = error.body if sdk is openai else error.body["error"]
        return {"raised": type(error).__name__, "status": error.status_code, **fields}


if __name__ == "__main__":
    print(json.dumps([make(sys.argv[1], *call) for call in json.loads(sys.argv[2])]))
