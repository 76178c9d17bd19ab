# An assistant that finds restaurants. README.md has the command.
preset: agent-cpu
agent: {reply_tokens: 64}
environment: {source: tools.py:Restaurants, turns: 5, calls: 4}
user: {fields: [goal, wants, asks], measured_with: scripted_user.py:speak}
reward:
  functions: [rewards.py:Success, rewards.py:brevity]
  weights: [1, 0.5]
