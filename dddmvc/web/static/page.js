// The page: a result is offered only while it matches the files and settings that are shown.

import { Box } from "./box.js";
import { ask } from "./client.js";
import { figure } from "./picture.js";

const $ = (selector) => document.querySelector(selector);
const form = $("#settings");
const limit = Number(document.body.dataset.limit);
const boxes = ["source", "reference", "blend"].map((id) => new Box($(`#${id}`), limit, refresh));
const [source, reference] = boxes;
const stem = (file) => file.name.replace(/\.[^.]*$/, "");
let running = null;
let converted = null;

/** The settings and files as they stand. An empty field is left to the model. */
function choices() {
  const filled = [...new FormData(form)].filter(([, value]) => value !== "");
  const files = Object.fromEntries(boxes.map((box) => [box.element.id, box.files]));
  return { settings: Object.fromEntries(filled), files };
}

function same(a, b) {
  const parts = ({ settings, files }) => [JSON.stringify(settings), ...Object.entries(files).flat(2)];
  const [ours, theirs] = [parts(a), parts(b)];
  return ours.length === theirs.length && ours.every((part, i) => part === theirs[i]);
}

function refresh() {
  for (const output of form.querySelectorAll("output")) output.value = output.nextElementSibling.value;
  const current = converted && same(converted, choices());
  $("#result").hidden = !converted;
  $("#stale").hidden = current;
  $("#result a").hidden = !current;
}

/** Whether each of the boxes has a file. The first that has none says so. */
async function filled(...needed) {
  await Promise.all(boxes.map((box) => box.finishRecording()));
  const empty = needed.find((box) => !box.files.length);
  empty?.complain(`Choose or record a ${empty.element.id} first.`);
  empty?.element.scrollIntoView({ block: "nearest" });
  return !empty;
}

function showRunning(on) {
  $("#running").hidden = !on;
  $("#save-voice").disabled = on;
}

function showStage({ stage, done }) {
  $("#stage").textContent = `${stage}…`;
  if (done) $("progress").value = done;
  else $("progress").removeAttribute("value");
}

const note = (text) => $("#notes").append(`${text}\n`);
const showOutcome = () => $("#outcome").scrollIntoView({ block: "start" });

/** Replaces any request in progress. Gives the result's address and pictures, or nothing on failure. */
async function run(kind, { settings, files }) {
  running?.abort();
  const mine = (running = new AbortController());
  const pictures = [];
  $("#error").textContent = $("#notes").textContent = "";
  showRunning(true);
  showStage({ stage: "Waiting for the server" });
  showOutcome();
  try {
    const parts = await ask(kind, settings, files, mine.signal, (event) => {
      if (event.stage) showStage(event);
      if (event.warning) note(event.warning);
      if (event.picture) pictures.push(event.picture);
    });
    return { url: URL.createObjectURL(new Blob(parts, { type: "application/octet-stream" })), pictures };
  } catch (error) {
    if (!mine.signal.aborted) $("#error").textContent = error.message;
  } finally {
    if (running === mine) showRunning(false);
  }
}

async function convert(event) {
  event.preventDefault();
  if (!(await filled(source, reference))) return;
  const [player, link] = [$("#result audio"), $("#result a")];
  player.pause();
  URL.revokeObjectURL(player.src);
  converted = null;
  refresh();
  const asked = choices();
  const result = await run("convert", asked);
  if (result) {
    link.href = player.src = result.url;
    link.download = `${stem(asked.files.source[0])}-as-${stem(asked.files.reference[0])}.${asked.settings.format}`;
    link.textContent = `Download ${link.download}`;
    $("#pictures").replaceChildren(...result.pictures.map(figure));
    converted = asked;
    refresh();
  }
  showOutcome();
}

async function saveVoice() {
  if (!(await filled(reference))) return;
  const { files } = reference;
  const result = await run("voice", { settings: { adapt: form.adapt.checked }, files: { reference: files } });
  if (result) {
    const download = `${stem(files[0])}.voice`;
    Object.assign(document.createElement("a"), { href: result.url, download }).click();
    note(`Downloaded ${download}. Give it as the reference next time.`);
  }
  showOutcome();
}

form.onsubmit = convert;
form.oninput = refresh;
form.addEventListener("invalid", () => ($("details").open = true), true);
$("#save-voice").onclick = saveVoice;
$("#cancel").onclick = () => {
  running.abort();
  note("Cancelled.");
};
// Otherwise the browser leaves the page to open a dropped file.
window.ondragover = window.ondrop = (event) => event.preventDefault();
refresh();
