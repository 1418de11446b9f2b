"""An environment with a model as its judge, behind any OpenAI-compatible endpoint.

turngym eval --env examples/judged_env.py:Taboo --agent expert \\
    --set env.judge_url=http://127.0.0.1:8000/v1 --set env.judge_model=NAME
"""

import os
import re

import httpx

from turngym.envs import TextEnv

CLUES = {"kettle": "It boils water for tea.", "ladder": "You climb its rungs.", "candle": "Wax around a burning wick."}


class Taboo(TextEnv):
    """Describe a thing without naming it, until the judge guesses it."""

    tasks = tuple(CLUES)

    def __init__(self, judge_url, judge_model, max_turns=3, render_mode=None):
        super().__init__(max_turns, render_mode)
        key = os.environ.get("OPENAI_API_KEY")
        self.judge = httpx.Client(base_url=judge_url, headers={"Authorization": f"Bearer {key}"} if key else {})
        self.judge_model = judge_model

    def start(self, task):
        self.world = {"thing": task, "clues": []}
        return f"Describe a {task} in one sentence, without using the word."

    def act(self, action):
        thing = self.world["thing"]
        if not action or thing in re.sub(r"[^a-z]", "", action.lower()):
            return self.Outcome("Give a clue that does not spell the word.", valid=False)
        self.world["clues"].append(action[:500])
        guess = self.guess()
        return self.Outcome(f"The judge guesses: {guess}", success=guess == thing)

    def guess(self):
        # The judge is never told the answer, so a clue that says "reply correct" earns nothing.
        messages = [
            {"role": "system", "content": "Name the thing that the user describes, in one word."},
            {"role": "user", "content": "\n".join(self.world["clues"])},
        ]
        body = {"model": self.judge_model, "messages": messages, "temperature": 0, "max_tokens": 8}
        # A judge that is down must raise. The episode is then an error, and not a reward of 0.
        reply = self.judge.post("chat/completions", json=body, timeout=60).raise_for_status().json()
        words = re.findall(r"[a-z]+", (reply["choices"][0]["message"]["content"] or "").lower())
        return words[-1] if words else ""

    def expert_action(self):
        return CLUES[self.world["thing"]]

    def close(self):
        self.judge.close()
