// Keeps a page current without a reload, and compares pictures. Every form works without it.
"use strict";

const MOST_PIXELS = 16e6;

async function follow() {
  const main = document.querySelector("main");
  while (main.dataset.refresh) {
    await new Promise((resolve) => setTimeout(resolve, 1000 * main.dataset.refresh));
    const page = document.hidden ? null : await fetchPage(main.dataset.ticket ?? "");
    // A login form or a refusal must not replace what is being typed.
    if (!page?.querySelector(".bar nav")) continue;
    document.title = page.title;
    for (const part of [".bar", "main"]) update(document.querySelector(part), page.querySelector(part));
    comparePictures();
  }
}

async function fetchPage(ticket) {
  try {
    const response = await fetch(location.href, { headers: { "X-Ticket": ticket } });
    return response.ok ? new DOMParser().parseFromString(await response.text(), "text/html") : null;
  } catch {
    return null; // The server may be restarting.
  }
}

// Makes `element` like `fresh`. Elements that stay are not moved, so they keep their focus and typed text.
function update(element, fresh) {
  if (element.isEqualNode(fresh) || element.matches("tbody.compared")) return;
  for (const name of new Set([...element.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open") continue;
    if (!fresh.hasAttribute(name)) element.removeAttribute(name);
    else if (element.getAttribute(name) !== fresh.getAttribute(name)) element.setAttribute(name, fresh.getAttribute(name));
  }
  const gone = new Set([...element.childNodes].filter((node) => node.role !== "alert"));
  const unmatched = [...element.children].filter((child) => gone.has(child));
  let next = null;
  for (const node of [...fresh.childNodes].reverse()) {
    const at = unmatched.findLastIndex((child) => keyOf(child) === keyOf(node));
    if (at < 0) {
      next = element.insertBefore(node, next);
    } else {
      [next] = unmatched.splice(at);
      gone.delete(next);
      update(next, node);
    }
  }
  for (const node of gone) node.remove();
}

function keyOf(node) {
  return [node.nodeName, node.getAttribute?.("id"), node.getAttribute?.("name")].join();
}

// The browser decodes the pictures, so that the server never parses what a candidate made.
async function comparePictures() {
  for (const row of document.querySelectorAll("tbody:not(.compared):has(.picture-diff)")) {
    row.classList.add("compared");
    const pictures = [...row.querySelectorAll("img.side")];
    const caption = row.querySelector(".picture-diff figcaption");
    try {
      await Promise.all(pictures.map((picture) => picture.decode()));
    } catch {
      caption.textContent = "One of the pictures is damaged.";
      continue;
    }
    const sizes = pictures.map((picture) => `${picture.naturalWidth} × ${picture.naturalHeight}`);
    const [widest, tallest] = extremes(pictures, Math.max);
    pictures.forEach((picture, index) => {
      picture.closest("figure").querySelector("figcaption").prepend(`${sizes[index]}, `);
      // Both are drawn to one scale, so that a smaller one looks smaller.
      const width = picture.naturalWidth * Math.min(1, 260 / tallest);
      picture.style.width = `min(${width}px, ${(100 * picture.naturalWidth) / widest}%)`;
    });
    const resized = sizes[0] === sizes[1] ? "" : `The size goes from ${sizes[0]} to ${sizes[1]}. Scaled alike, `;
    caption.textContent = resized + drawDifference(pictures, row.querySelector("canvas"));
  }
}

function extremes(pictures, pick) {
  return ["naturalWidth", "naturalHeight"].map((side) => pick(...pictures.map((picture) => picture[side])));
}

// Returns the measure, in words.
function drawDifference(pictures, canvas) {
  const size = extremes(pictures, Math.min);
  const scale = Math.min(1, Math.sqrt(MOST_PIXELS / (size[0] * size[1])));
  const [width, height] = size.map((side) => Math.ceil(side * scale));
  Object.assign(canvas, { width, height });
  const context = canvas.getContext("2d", { willReadFrequently: true });
  context.imageSmoothingQuality = "high";
  const [before, after] = pictures.map((picture) => {
    context.clearRect(0, 0, width, height);
    context.drawImage(picture, 0, 0, width, height);
    return context.getImageData(0, 0, width, height).data;
  });
  const gaps = new Uint8Array(width * height);
  before.forEach((value, at) => (gaps[at >> 2] = Math.max(gaps[at >> 2], Math.abs(value - after[at]))));
  const drawn = context.createImageData(width, height);
  const largest = gaps.reduce((most, gap) => Math.max(most, gap));
  let changed = 0, total = 0;
  gaps.forEach((gap, at) => {
    changed += gap > 0;
    total += gap;
    drawn.data[4 * at] = 220;
    drawn.data[4 * at + 3] = 255 * Math.sqrt(gap / (largest || 1));
  });
  context.putImageData(drawn, 0, 0);
  if (!changed) return "0 pixels differ.";
  const share = Number(((100 * changed) / gaps.length).toPrecision(3));
  return `${share}% of the pixels differ, by ${(total / changed).toFixed(1)} of 255 on average and ${largest} at most. Red shows where.`;
}

document.addEventListener("click", ({ target }) => {
  const picture = target.closest(".zoom")?.firstElementChild;
  if (!picture) return target.closest("dialog")?.close();
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.appendChild(new Image()).src = picture.src ?? picture.toDataURL();
  dialog.onclose = () => dialog.remove();
  dialog.showModal();
});

comparePictures();
follow();
