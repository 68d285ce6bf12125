# /// script
# dependencies = ["openai"]
# ///
"""Usage: ask.py URL QUESTION"""

import sys

from openai import OpenAI

url, question = sys.argv[1:]
client = OpenAI(base_url=f"{url}/v1", api_key="unused")
messages = [{"role": "user", "content": question}]
for chunk in client.chat.completions.create(model="shop_assistant", messages=messages, stream=True):
    print(chunk.choices[0].delta.content or "", end="", flush=True)
print()
