"""Read a model's reply: reasoning in <think>…</think>, then <action>…</action>."""

THINK, END_THINK = "<think>", "</think>"
ACTION, END_ACTION = "<action>", "</action>"


def strip_reasoning(text: str) -> str:
    """The text outside <think>…</think>. An unclosed <think> hides all that follows it."""
    position = 0
    first_close = text.find(END_THINK)
    # Some chat templates end the prompt with <think>, so the reply holds only the closing tag.
    if first_close >= 0 and text.find(THINK, 0, first_close) < 0:
        position = first_close + len(END_THINK)
    visible = []
    while (start := text.find(THINK, position)) >= 0:
        visible.append(text[position:start])
        end = text.find(END_THINK, start)
        position = len(text) if end < 0 else end + len(END_THINK)
    return "".join(visible) + text[position:]


def extract_action(text: str) -> str:
    """The first <action>…</action> outside reasoning or, failing that, all the visible text."""
    visible = strip_reasoning(text)
    start = visible.find(ACTION)
    end = visible.find(END_ACTION, start) if start >= 0 else -1
    if end < 0:
        return visible.strip()
    # The opening tag nearest the close: prose may mention <action> before using it.
    return visible[visible.rfind(ACTION, start, end) + len(ACTION) : end].strip()
