// Accepting, rejecting and redrawing boxes. The browser keeps the decisions until a report shows them applied.

const STORAGE_KEY = `naopipe-${data.key}`;
const OUTCOMES = { accept: "accepted", redraw: "redrawn", reject: "rejected", undo: "undone" };
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const SMALLEST_SIDE = 2;

const keyOf = (card) => [card.id, card.seconds, card.noun].join();
const applied = new Map(data.applied.map((label) => [keyOf(label), label]));
const isReviewed = (card) => applied.has(keyOf(card));
const decisions = restore();
let isOnlyInMemory = false;

function restore() {
  try {
    const kept = JSON.parse(localStorage.getItem(STORAGE_KEY)) ?? [];
    const sizes = new Map(data.cards.map((card) => [keyOf(card), card.size]));
    const scaled = kept.map(([key, made]) => [key, rescale(made, sizes.get(key))]);
    return new Map(scaled.filter(([key, made]) => !isApplied(applied.get(key), made)));
  } catch {
    return new Map(); // some browsers give pages from disk no storage
  }
}

// The video may have been replaced by a copy of another size since the decision was made.
function rescale(made, size) {
  if (!made.box || !made.size || !size) return made;
  const box = made.box.map((corner, number) => +((corner * size[number % 2]) / made.size[number % 2]).toFixed(2));
  return { ...made, box, size };
}

function isApplied(label, { decision, box }) {
  return decision === "undo" ? !label : label?.step === OUTCOMES[decision] && `${label.box}` === `${box}`;
}

function decide(decision, box = null) {
  const card = gallery.current;
  if (decision === "undo" && (decisions.has(keyOf(card)) || !isReviewed(card))) decisions.delete(keyOf(card));
  else decisions.set(keyOf(card), { decision, box, size: box && card.size });
  try {
    localStorage.setItem(STORAGE_KEY, JSON.stringify([...decisions]));
  } catch {
    isOnlyInMemory = true;
  }
  gallery.redrawCurrent();
  if (decision !== "undo") gallery.select(gallery.position + 1);
  showCount();
}

function accept() {
  const made = decisions.get(keyOf(gallery.current));
  const box = made?.box ?? gallery.current.box;
  // To accept that there is no box is to reject any.
  decide(made?.box ? made.decision : box ? "accept" : "reject", box);
}

function save() {
  if (!decisions.size) return;
  const cells = (values, count) => values ?? Array(count).fill("");
  const rows = [...decisions].map(([key, { decision, box, size }]) => [key, decision, ...cells(box, 4), ...cells(size, 2)]);
  const file = new Blob([data.columns, ...rows].map((row) => `${row.join()}\n`), { type: "text/csv" });
  element("a", { href: URL.createObjectURL(file), download: "corrections.csv" }).click();
  isOnlyInMemory = false;
}

function showCount() {
  byId("save").textContent = `Save ${decisions.size} correction${decisions.size === 1 ? "" : "s"}`;
  byId("save").disabled = !decisions.size;
}

function fill(card) {
  const made = decisions.get(keyOf(card));
  const frame = frameElement(card, [[made?.box ?? card.box, made?.decision ?? (isReviewed(card) ? "accept" : "")]]);
  if (made) frame.append(element("b", { className: "badge" }, OUTCOMES[made.decision]));
  frame.onclick = () => editor.open(card);
  const facts = [card.id, data.nouns[card.noun], card.step, card.score?.toFixed(2)].filter(Boolean).join(" · ");
  const buttons = Object.values(ACTIONS).map(([name, onclick]) => element("button", { onclick }, name));
  return [
    frame,
    element("p", { className: "text", title: card.text }, card.text),
    element("p", { className: "quiet" }, facts),
    element("div", {}, ...buttons),
  ];
}

class Editor {
  constructor() {
    const canvas = byId("canvas");
    canvas.onpointerdown = (down) => {
      const [x, y] = this.#pointAt(down);
      canvas.setPointerCapture(down.pointerId);
      canvas.onpointermove = (move) => {
        const [u, v] = this.#pointAt(move);
        this.#draw([Math.min(x, u), Math.min(y, v), Math.max(x, u), Math.max(y, v)]);
      };
    };
    canvas.onlostpointercapture = () => (canvas.onpointermove = null);
    byId("keep").onclick = () => this.#keep();
    byId("cancel").onclick = () => byId("editor").close();
    byId("editor").onkeydown = (event) => this.#press(event);
  }

  open(card) {
    byId("ahead").checked = false;
    const [width, height] = (this.size = card.size);
    this.frame = frameElement(card, []);
    byId("canvas").replaceChildren(this.frame);
    byId("editor").querySelector("h3").textContent = `${card.text} (${data.nouns[card.noun]})`;
    this.#draw([0.4 * width, 0.4 * height, 0.6 * width, 0.6 * height]);
    this.#draw(decisions.get(keyOf(card))?.box ?? card.box ?? this.box);
    byId("editor").showModal();
  }

  #pointAt({ clientX, clientY }) {
    const { left, top, width, height } = this.frame.getBoundingClientRect();
    return [((clientX - left) / width) * this.size[0], ((clientY - top) / height) * this.size[1]];
  }

  // A box too small to be meant, such as a click's, leaves the last one standing.
  #draw(corners) {
    const box = corners.map((corner, number) => Math.round(Math.max(0, Math.min(corner, this.size[number % 2]))));
    if (Math.min(box[2] - box[0], box[3] - box[1]) < SMALLEST_SIDE) return;
    this.box = box;
    this.frame.querySelector(".box")?.remove();
    this.frame.append(boxElement(box, this.size, "redraw"));
  }

  #press(event) {
    if (event.key in ARROWS) {
      const [dx, dy] = ARROWS[event.key].map((sign) => sign * Math.ceil(this.size[0] / 200));
      const shifts = event.shiftKey ? [0, 0, dx, dy] : [dx, dy, dx, dy];
      this.#draw(this.box.map((corner, number) => corner + shifts[number]));
    } else if (event.key === "Enter" && event.target !== byId("cancel")) this.#keep();
    else return;
    event.preventDefault();
    event.stopPropagation();
  }

  #keep() {
    byId("editor").close();
    decide("redraw", this.box);
  }
}

const editor = new Editor();
const ACTIONS = {
  a: ["Accept", accept],
  r: ["Reject", () => decide("reject")],
  d: ["Redraw", () => editor.open(gallery.current)],
  u: ["Undo", () => decide("undo")],
};
const gallery = new Gallery(fill, [
  choice(filters.step, (card) => card.step),
  choice(filters.noun, (card) => data.nouns[card.noun]),
  (card) => !filters.lowest.value || (card.score !== null && card.score >= filters.lowest.valueAsNumber),
  (card) => !filters.highest.value || (card.score !== null && card.score <= filters.highest.valueAsNumber),
]);

document.onkeydown = (event) => {
  const key = event.key.toLowerCase();
  if (event.target.matches("#filters *") || event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === "f") byId("ahead").checked = !byId("ahead").checked;
  else if (byId("editor").open) return;
  else if (key === "s") save();
  else if (key === "arrowleft" || key === "arrowright") gallery.select(gallery.position + ARROWS[event.key][0]);
  else if (key in ACTIONS && gallery.current) ACTIONS[key][1]();
  else return;
  event.preventDefault();
};
// A list that kept the focus would take the next A or R for the start of an option's name.
for (const select of [filters.step, filters.noun]) {
  select.onpointerdown = () => (select.onchange = () => select.blur());
  select.onblur = () => (select.onchange = null);
}
window.onbeforeunload = (event) => (isOnlyInMemory ? event.preventDefault() : undefined);
byId("save").onclick = save;
byId("gallery").classList.add("editable");
showCount();
