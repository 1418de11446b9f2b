"""An environment of your own. Importing this file registers it as "Lock-v0"."""

import gymnasium

from turngym.envs import TextEnv, check


class Lock(TextEnv):
    """Find a digit in four tries; each miss says which way to go."""

    blocking = False
    tasks = tuple("123456789")

    def start(self, task):
        self.world = {"code": int(task), "low": 1, "high": 9}  # all that a snapshot must keep
        return "The lock opens to one digit from 1 to 9."

    def act(self, action):
        if action not in self.admissible():
            return self.Outcome("Say 'try' and a digit.", valid=False)
        guess, world = int(action[-1]), self.world
        if guess == world["code"]:
            return self.Outcome("The lock opens.", success=True)
        if guess < world["code"]:
            world["low"] = max(world["low"], guess + 1)
            return self.Outcome("Higher.")
        world["high"] = min(world["high"], guess - 1)
        return self.Outcome("Lower.")

    def admissible(self):
        return [f"try {digit}" for digit in range(1, 10)]

    def expert_action(self):
        return f"try {(self.world['low'] + self.world['high']) // 2}"


gymnasium.register("Lock-v0", Lock, kwargs={"max_turns": 4}, order_enforce=False, disable_env_checker=True)

if __name__ == "__main__":
    check(gymnasium.make("Lock-v0"))
    print("Lock-v0 conforms.")
