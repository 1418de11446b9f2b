"""Question answering over a retriever."""
