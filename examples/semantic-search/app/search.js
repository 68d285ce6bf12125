const form = document.querySelector("form");
const status = document.querySelector("[role=status]");
const answers = document.querySelector("ol");
let latest;

async function search(question) {
  // The gateway routes this relative address by application.json, so the page holds no backend's key.
  const reply = await fetch("api/search", {
    method: "POST",
    headers: {"content-type": "application/json"},
    body: JSON.stringify(question),
  });
  const body = await reply.json();
  if (!reply.ok) throw new Error(body.error.error);
  return body;
}

function card({title, text, score}) {
  const item = document.querySelector("template").content.cloneNode(true);
  item.querySelector("h2").textContent = title;
  item.querySelector("p").textContent = text;
  Object.assign(item.querySelector("meter"), {value: score, title: `Similarity ${score.toFixed(2)}`});
  return item;
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  status.textContent = "Searching…";
  const request = (latest = search(form.question.value));
  const [passages, message] = await request.then(
    (found) => [found, ""],
    (error) => [[], `The search failed. ${error.message}`],
  );
  if (request !== latest) return;
  answers.replaceChildren(...passages.map(card));
  status.textContent = message;
});

for (const sample of document.querySelectorAll("nav button")) {
  sample.addEventListener("click", () => {
    form.question.value = sample.textContent;
    form.requestSubmit();
  });
}
