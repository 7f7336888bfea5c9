const data = JSON.parse(document.getElementById("data").textContent);
const FIELDS = ["system", "seed", "trial", "speakers", "said", "heard", "guessed", "output", "source", "reference"];
const PER_PAGE = 20;
const rows = data.rows.map(cells => ({
  ...Object.fromEntries(FIELDS.map((field, at) => [field, data.values[cells[at]]])),
  scores: cells.at(-1),
}));
const byId = id => document.getElementById(id);
const columns = [
  { title: "System", of: row => row.system },
  ...data.metrics.map((metric, at) => ({ ...metric, of: row => row.scores[at] })),
  { title: "File", of: row => row.output[0] },
];
let sorted = null, descending = false, start = 0, shown = [];

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const label = row => row.system + (row.seed === null ? "" : `, seed ${row.seed}`);
const line = (title, pieces) =>
  element("p", {}, element("small", {}, title, " "), ...pieces.map((piece, at) => at % 2 ? element("mark", {}, piece) : piece));

function player(title, [name, key]) {
  const [sound, picture] = data.clips[key] ?? [".mp3", ".jpg"].map(suffix => `${data.folder}/${key}${suffix}`);
  const caption = element("figcaption", {}, title, element("small", {}, name));
  const figure = element("figure", {}, caption, element("img", { src: picture, alt: "Mel spectrogram" }));
  const missing = element("p", { className: "error" }, `This clip needs the folder ${data.folder} beside the page.`);
  figure.append(element("audio", { src: sound, controls: true, onerror: () => figure.replaceChildren(caption, missing) }));
  return figure;
}

/** The conversion, then what it was made from, then what the other systems made of the same. */
function players(row) {
  const others = rows.filter(other => other.trial === row.trial && other !== row && other.system !== "source");
  return element("div", { className: "clips" },
    player(label(row), row.output),
    ...(row.system === "source" ? [] : [player("source", row.source)]),
    player("reference", row.reference),
    ...others.map(other => player(label(other), other.output)));
}

function entry(row) {
  const more = element("div", {}, element("small", {}, `${row.source[0]} → ${row.reference[0]}`));
  if (row.said) more.append(line(row.guessed ? "Heard in the source" : "Said", row.said));
  if (row.said && row.said.length + row.heard.length > 2) more.append(line("Heard", row.heard));
  const button = element("button", { ariaLabel: `Listen to ${row.output[0]}`, ariaExpanded: false }, "▶");
  button.onclick = () => {
    const open = more.querySelector(".clips");
    open ? open.remove() : more.appendChild(players(row)).querySelector("audio").play().catch(() => {});
    Object.assign(button, { ariaExpanded: !open, textContent: open ? "▶" : "✕" });
  };
  return element("tbody", {},
    element("tr", { className: "scores" },
      element("th", { scope: "row" }, button, label(row)),
      ...row.scores.map((score, at) => element("td", {}, score?.toFixed(data.metrics[at].digits) ?? "")),
      element("td", { className: "files" }, row.output[0], element("small", {}, row.speakers))),
    element("tr", { className: "more" }, element("td", { colSpan: columns.length }, more)));
}

function show(from) {
  start = from;
  const page = shown.slice(start, start + PER_PAGE);
  byId("conversions").replaceChildren(byId("conversions").tHead, ...page.map(entry));
  byId("count").textContent = page.length ? `${start + 1} to ${start + page.length} of ${shown.length}` : "Nothing matches";
  byId("previous").disabled = start === 0;
  byId("next").disabled = start + PER_PAGE >= shown.length;
}

function choose() {
  const system = byId("system").value, wanted = byId("search").value.trim().toLowerCase();
  const text = row => [row.speakers, row.output[0], row.source[0], row.reference[0], row.said?.join(""), row.heard?.join("")];
  shown = rows.filter(row => (!system || row.system === system) && (!wanted || text(row).join("\n").toLowerCase().includes(wanted)));
  if (sorted) {
    const order = (a, b) => (a === null) - (b === null) || ((a > b) - (a < b)) * (descending ? -1 : 1);
    shown.sort((a, b) => order(sorted.of(a), sorted.of(b)));
  }
  show(0);
}

const headings = columns.map(column => {
  const heading = element("th", { scope: "col", className: column.title === "File" ? "files" : "" });
  const onclick = () => {
    descending = sorted === column ? !descending : column.better === "lower";
    sorted = column;
    for (const other of headings) other.ariaSort = other !== heading ? null : descending ? "descending" : "ascending";
    choose();
  };
  heading.append(element("button", { onclick }, column.title));
  return heading;
});
byId("conversions").createTHead().append(element("tr", {}, ...headings));
byId("system").oninput = byId("search").oninput = choose;
byId("previous").onclick = () => show(start - PER_PAGE);
byId("next").onclick = () => show(start + PER_PAGE);
document.addEventListener("play", event => {
  for (const audio of document.querySelectorAll("audio")) if (audio !== event.target) audio.pause();
}, true);
choose();
