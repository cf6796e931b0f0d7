// A gallery that builds one page of cards at a time, so that its speed does not depend on their number.
// Text enters the page only as text nodes.

const PAGE_SIZE = 48;
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const filters = byId("filters").elements;

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function boxElement([x1, y1, x2, y2], [width, height], kind = "") {
  const node = element("div", { className: `box ${kind}` });
  const shares = { left: x1 / width, top: y1 / height, width: (x2 - x1) / width, height: (y2 - y1) / height };
  for (const [name, share] of Object.entries(shares)) node.style[name] = `${100 * share}%`;
  return node;
}

// `boxes` are pairs of a box, or null, and its kind.
function frameElement(card, boxes) {
  const pictures = [element("img", { src: card.picture, alt: `The last observed frame of ${card.id}` })];
  if (card.ahead) pictures.push(element("img", { loading: "lazy", src: card.ahead, alt: "", className: "ahead" }));
  const drawn = boxes.filter(([box]) => box).map(([box, kind]) => boxElement(box, card.size, kind));
  const node = element("div", { className: "frame" }, ...pictures, ...drawn);
  node.style.aspectRatio = card.size.join("/");
  return node;
}

// Offers the values that the cards have, and returns the test for the chosen one.
function choice(select, valueOf) {
  const counts = new Map();
  for (const card of data.cards) counts.set(valueOf(card), (counts.get(valueOf(card)) ?? 0) + 1);
  const options = [...counts.keys()].sort().map((value) => new Option(`${value} (${counts.get(value)})`, value));
  select.append(new Option("all", ""), ...options);
  return (card) => !select.value || valueOf(card) === select.value;
}

class Gallery {
  #page = null;

  // `fill` gives a card's content, and a card is shown if it passes all `tests`.
  constructor(fill, tests) {
    this.fill = fill;
    this.tests = tests;
    byId("filters").oninput = () => this.filter();
    byId("filters").onsubmit = (event) => event.preventDefault();
    byId("previous").onclick = () => this.select((this.#page - 1) * PAGE_SIZE);
    byId("next").onclick = () => this.select((this.#page + 1) * PAGE_SIZE);
    this.filter();
  }

  get current() {
    return this.cards[this.position];
  }

  filter() {
    this.cards = data.cards.filter((card) => this.tests.every((test) => test(card)));
    this.#page = null;
    this.select(0, { scroll: false });
  }

  select(position, { scroll = true } = {}) {
    this.position = Math.max(0, Math.min(position, this.cards.length - 1));
    const page = Math.floor(this.position / PAGE_SIZE);
    if (page !== this.#page) this.#turnTo(page);
    byId("gallery").querySelector(".current")?.classList.remove("current");
    this.#node?.classList.add("current");
    if (scroll) this.#node?.scrollIntoView({ block: "nearest" });
  }

  redrawCurrent() {
    this.#node.replaceChildren(...this.fill(this.current));
  }

  get #node() {
    return byId("gallery").children[this.position % PAGE_SIZE];
  }

  #turnTo(page) {
    this.#page = page;
    const first = page * PAGE_SIZE;
    const nodes = this.cards.slice(first, first + PAGE_SIZE).map((card, number) => {
      const node = element("article", { className: "card" }, ...this.fill(card));
      // Captured, so that a card is the current one by the time its buttons act.
      node.addEventListener("click", () => this.select(first + number, { scroll: false }), { capture: true });
      return node;
    });
    byId("gallery").replaceChildren(...nodes);
    const last = first + nodes.length;
    byId("position").value = last ? `${first + 1} to ${last} of ${this.cards.length}` : "No frame matches";
    byId("previous").disabled = page === 0;
    byId("next").disabled = last === this.cards.length;
  }
}
