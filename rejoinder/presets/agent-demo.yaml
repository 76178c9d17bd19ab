# The bundled parcel task. Half of the logged replies leave out the day, which the reward then asks for.
preset: agent-cpu
data: {train: "sample:parcels_train", valid: "sample:parcels_valid", test: "sample:parcels_test", drop_leaks: false}
agent: {reply_tokens: 40}
environment: {tools: [../sample/parcels.py:track], turns: 2, calls: 2}
user: {function: ../sample/parcels.py:customer}
reward: {functions: [../sample/parcels.py:right_day]}
supervised: {min_steps: 40}
reinforce: {min_steps: 6, max_steps: 6, batch_size: 4, episodes: 4, learning_rate: 3.0e-4, validations: 1}
