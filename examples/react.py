"""A few-shot ReAct agent (Yao et al., 2023) for the household tasks.

turngym eval --split valid --tasks 6 --agent examples/react.py:ReAct --model HuggingFaceTB/SmolLM2-135M-Instruct \
    --set agent.prompt=examples/observation.jinja --set agent.reply_tokens=48 --set env.max_turns=15
"""

import re

from turngym.agents import ModelAgent

SYSTEM = "You do household tasks. Answer each observation with one line of Thought and one line of Action."
EXAMPLE = [
    (
        "You see a desk 1, a drawer 1, and a shelf 1.\n\nYour task is to: put some pen on shelf.",
        "Thought: I need a pen, and pens are often on desks.\nAction: go to desk 1",
    ),
    (
        "You arrive at desk 1. On the desk 1, you see a book 1, and a pen 2.",
        "Thought: Here is a pen.\nAction: take pen 2 from desk 1",
    ),
    ("You pick up the pen 2 from the desk 1.", "Thought: It belongs on the shelf.\nAction: go to shelf 1"),
    (
        "You arrive at shelf 1. On the shelf 1, you see nothing.",
        "Thought: I can put it down here.\nAction: move pen 2 to shelf 1",
    ),
]


class ReAct(ModelAgent):
    def messages(self):
        messages = [{"role": "system", "content": SYSTEM}]
        for observation, reply in EXAMPLE:
            messages += [{"role": "user", "content": observation}, {"role": "assistant", "content": reply}]
        return messages + self.history

    def parse(self, reply):
        action = re.search(r"^Action:(.*)", reply, re.MULTILINE)
        return action[1].strip() if action else ""

    def reply_for(self, action):
        return f"Action: {action}"
