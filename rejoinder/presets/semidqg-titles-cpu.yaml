# For labels that are the titles of pages, in dialogues that keep to one topic. It was tuned on Wizard of Wikipedia.
preset: semidqg-cpu
input: {source_tokens: 80, message_tokens: null, opening_as_context: true, response_tokens: 40, query_tokens: 16}
try_base_forms: true
reinforce: {reward: {opening_bonus: 2, dialogue_bonus: 8}}
