import os

# Read when the frameworks are imported. Their models here are scripted, and nothing is sent.
os.environ.update(
    FASTMCP_CHECK_FOR_UPDATES="off",
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
)
