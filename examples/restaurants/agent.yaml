# An assistant that finds restaurants. README.md has the command.
preset: agent-cpu
agent: {reply_tokens: 64, temperature: 0.7}
environment: {source: tools.py:Restaurants, turns: 5, calls: 4}
user: {function: logged_user.py:speak, measured_with: scripted_user.py:speak, fields: [goal, wants, asks]}
reward:
  functions: [rewards.py:Success, rewards.py:brevity]
  weights: [1, 0.5]
supervised: {epochs: 2}
reinforce: {min_steps: 24, max_steps: 24, batch_size: 8, episodes: 4, learning_rate: 1.5e-4, validations: 3}
overlap: {chunk_size: 8}
