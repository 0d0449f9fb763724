"""Embeds texts with LangChain's clients, and prints the vectors. It runs in LangChain's own environment."""

import asyncio
import json
import sys

import tiktoken
from langchain_openai import AzureOpenAIEmbeddings, OpenAIEmbeddings

url, key, model = sys.argv[1:]
TEXTS = ["tide", "kelp bed"]

# By default LangChain sends tokens, and downloads a vocabulary for that. This one has a token for each byte.
ranks = {bytes([byte]): byte for byte in range(256)}
bytewise = tiktoken.Encoding("bytes", pat_str=r"(?s).", mergeable_ranks=ranks, special_tokens={})
tiktoken.get_encoding = lambda name: bytewise

plain = {"base_url": f"{url}/openai/v1", "api_key": key, "model": model}
azure = {"azure_endpoint": url, "api_key": key, "azure_deployment": model, "api_version": "2024-10-21"}
vectors = {
    "tokens": OpenAIEmbeddings(**plain).embed_documents(TEXTS),
    "texts": OpenAIEmbeddings(**plain, check_embedding_ctx_length=False).embed_documents(TEXTS),
    "asynchronous": asyncio.run(OpenAIEmbeddings(**plain).aembed_documents(TEXTS)),
    "azure": AzureOpenAIEmbeddings(**azure, model=model).embed_documents(TEXTS),
}
print(json.dumps(vectors))
